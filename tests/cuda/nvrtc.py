"""NVIDIA's compiler, from the nvidia-cuda-nvrtc wheel. It needs no GPU and no driver."""

import ctypes
import functools
import os
from ctypes import byref, c_char_p, c_size_t, c_void_p
from importlib import metadata

import pytest

from minidreamer.compiler.cuda.source import OPTIONS


@functools.cache
def library():
    try:
        files = metadata.files("nvidia-cuda-nvrtc")
    except metadata.PackageNotFoundError:
        if "CI" in os.environ:
            raise
        pytest.skip("needs nvidia-cuda-nvrtc")
    builtins, compiler = (
        next(file.locate() for file in files if file.name.startswith(name))
        for name in ("libnvrtc-builtins.so", "libnvrtc.so")
    )
    ctypes.CDLL(builtins)  # the compiler asks for it by name
    return ctypes.CDLL(compiler)


def compile_source(source, architecture, *options):
    """Build machine code with the options that CuPy passes. Returns the PTX and the log."""
    nvrtc, program = library(), c_void_p()
    assert not nvrtc.nvrtcCreateProgram(byref(program), source.encode(), None, 0, None, None)
    flags = [x.encode() for x in (*OPTIONS, "-ftz=true", f"-arch={architecture}", *options)]
    status = nvrtc.nvrtcCompileProgram(program, len(flags), (c_char_p * len(flags))(*flags))

    def read(what):
        size = c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, byref(size))
        text = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, text)
        return text.value.decode()

    log, ptx = read("ProgramLog"), "" if status else read("PTX")
    nvrtc.nvrtcDestroyProgram(byref(program))
    assert not status, log
    return ptx, log
