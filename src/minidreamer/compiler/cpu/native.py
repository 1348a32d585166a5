"""Turn LLVM IR into loaded machine code, through a cache on disk."""

import contextlib
import functools
import hashlib
import os
import tempfile
import threading
from pathlib import Path

import llvmlite.binding as llvm
import platformdirs


def cache_folder() -> Path:
    return Path(os.environ.get("MINIDREAMER_CACHE") or platformdirs.user_cache_dir("minidreamer"))


class Host:
    """This machine's processor, or the older one that MINIDREAMER_CPU names as LLVM does."""

    def __init__(self) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        chosen, features = os.environ.get("MINIDREAMER_CPU"), llvm.get_host_cpu_features()
        name = chosen or llvm.get_host_cpu_name()
        flags = "" if chosen else features.flatten()
        if chosen:
            self.lanes = 8 if chosen in ("x86-64-v3", "sandybridge") else 4
        else:
            self.lanes = 16 if features.get("avx512f") else 8 if features.get("avx") else 4
        triple = llvm.get_process_triple()
        self.is_x86 = triple.startswith("x86_64")
        target = llvm.Target.from_triple(triple)
        self._machine = target.create_target_machine(name, flags, opt=2, jit=True)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), self._machine)
        self._identity = f"{llvm.llvm_version_info} {triple} {name} {flags}"
        self._addresses: dict[str, int] = {}
        self._lock = threading.Lock()

    def load(self, source: str) -> int:
        """The address of the function `@entry` of a module."""
        with self._lock:
            if source not in self._addresses:
                name = "k" + hashlib.sha256((self._identity + source).encode()).hexdigest()[:32]
                code = self._object_code(name, source.replace("@entry", f"@{name}"))
                self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
                self._engine.finalize_object()
                self._addresses[source] = self._engine.get_function_address(name)
            return self._addresses[source]

    def _object_code(self, name: str, source: str) -> bytes:
        path = cache_folder() / f"{name}.o"
        with contextlib.suppress(OSError):
            stored = path.read_bytes()
            if stored[:32] == hashlib.sha256(stored[32:]).digest():
                return stored[32:]
        code = self._compile(source)
        with contextlib.suppress(OSError):  # a full or read-only disk only costs time
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
                file.write(hashlib.sha256(code).digest() + code)
            Path(file.name).replace(path)
        return code

    def _compile(self, source: str) -> bytes:
        module = llvm.parse_assembly(source)
        module.triple, module.data_layout = self._machine.triple, str(self._machine.target_data)
        module.verify()
        # The code is already vectorised and unrolled, so a few cheap passes are enough.
        manager = llvm.create_new_module_pass_manager()
        manager.add_sroa_pass()
        manager.add_loop_rotate_pass()
        manager.add_simplify_cfg_pass()
        manager.run(module, llvm.create_pass_builder(self._machine, llvm.PipelineTuningOptions(1)))
        code: bytes = self._machine.emit_object(module)
        return code


@functools.cache
def host() -> Host:
    return Host()
