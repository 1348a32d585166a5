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

from minidreamer.common.errors import UserError

_WIDE_SUM = """define <16 x float> @sum(<16 x float> %x) {
%y = fadd <16 x float> %x, %x
ret <16 x float> %y
}"""


def cache_folder() -> Path:
    return Path(os.environ.get("MINIDREAMER_CACHE") or platformdirs.user_cache_dir("minidreamer"))


class Target:
    """A system and a processor to compile for, named as LLVM names them."""

    def __init__(self, triple: str, name: str, features: str = "") -> None:
        self.is_x86 = triple.startswith("x86_64")
        target = llvm.Target.from_triple(triple)
        self.machine = target.create_target_machine(name, features, opt=2, jit=True)
        self.identity = f"{llvm.llvm_version_info} {triple} {name} {features}"
        wide_sum = self.machine.emit_assembly(self.module(_WIDE_SUM))
        # On ARM a vector takes two of NEON's 32 registers, which makes them like AVX's 16.
        self.lanes = 16 if "zmm" in wide_sum else 8 if "ymm" in wide_sum or not self.is_x86 else 4
        self.unroll = 4 if self.is_x86 else 2  # of a product's loop; more would spill registers

    def module(self, source: str) -> llvm.ModuleRef:
        module = llvm.parse_assembly(source)
        module.triple, module.data_layout = self.machine.triple, str(self.machine.target_data)
        module.verify()
        # The code is already vectorised and unrolled, so a few cheap passes are enough.
        manager = llvm.create_new_module_pass_manager()
        manager.add_sroa_pass()
        manager.add_loop_rotate_pass()
        manager.add_simplify_cfg_pass()
        manager.run(module, llvm.create_pass_builder(self.machine, llvm.PipelineTuningOptions(1)))
        return module


def _own_target() -> Target:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple = llvm.get_process_triple()
    if not triple.startswith(("x86_64", "aarch64", "arm64")):
        raise UserError(f"minidreamer needs a 64-bit x86 or ARM processor, and this is {triple}.")
    if chosen := os.environ.get("MINIDREAMER_CPU"):
        # For a name that it does not know, LLVM warns, and without this flag ends the process.
        return Target(triple, chosen, "+64bit" if triple.startswith("x86_64") else "")
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # Not every ARM system lists them. The processor's name implies them.
        features = ""
    return Target(triple, llvm.get_host_cpu_name(), features)


class Host:
    """This machine's processor, or the older one that MINIDREAMER_CPU names."""

    def __init__(self) -> None:
        self.target = _own_target()
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), self.target.machine)
        self._addresses: dict[str, int] = {}
        self._lock = threading.Lock()

    def load(self, source: str) -> int:
        """The address of the function `@entry` of a module."""
        with self._lock:
            if source not in self._addresses:
                digest = hashlib.sha256((self.target.identity + source).encode())
                name = "k" + digest.hexdigest()[:32]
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
        code: bytes = self.target.machine.emit_object(self.target.module(source))
        with contextlib.suppress(OSError):  # a full or read-only disk only costs time
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
                file.write(hashlib.sha256(code).digest() + code)
            Path(file.name).replace(path)
        return code


@functools.cache
def host() -> Host:
    return Host()
