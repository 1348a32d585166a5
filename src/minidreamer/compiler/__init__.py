"""Trace a function once, fuse it into kernels, and replay those."""

from minidreamer.autograd.device import DeviceError
from minidreamer.compiler.backend import Program
from minidreamer.compiler.jit import Compiled, jit

__all__ = ["Compiled", "DeviceError", "Program", "jit"]
