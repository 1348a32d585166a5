"""Trace a function once, fuse it into kernels, and replay those."""

from minidreamer.compiler.backend import DeviceError, Program
from minidreamer.compiler.jit import Compiled, jit

__all__ = ["Compiled", "DeviceError", "Program", "jit"]
