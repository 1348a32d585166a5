"""Matrix products. CuPy refuses cuBLAS calls while a graph is captured, so these use ctypes."""

import ctypes
import functools
import importlib
from collections.abc import Sequence
from ctypes import byref, c_float, c_int, c_longlong, c_size_t, c_void_p
from typing import Any

from minidreamer.autograd.device import DeviceError, load_cupy
from minidreamer.compiler.views import View

PLAIN, TRANSPOSED = 0, 1  # cublasOperation_t
TF32_MATH = 3  # cublasMath_t
WORKSPACE_BYTES = 32 * 2**20  # what NVIDIA recommends for Hopper

_HEAD = [c_void_p, *[c_int] * 5, c_void_p]  # handle, two operations, m, n, k, alpha
_MATRIX = [c_void_p, c_int]  # address, leading dimension
_BATCH = [*_MATRIX, c_longlong]  # and the stride between matrices
SIGNATURES: dict[str, Sequence[Any]] = {
    "cublasCreate_v2": [c_void_p],
    "cublasSetStream_v2": [c_void_p, c_void_p],
    "cublasSetWorkspace_v2": [c_void_p, c_void_p, c_size_t],
    "cublasSetMathMode": [c_void_p, c_int],
    "cublasSgemm_v2": [*_HEAD, *_MATRIX, *_MATRIX, c_void_p, *_MATRIX],
    "cublasSgemmStridedBatched": [*_HEAD, *_BATCH, *_BATCH, c_void_p, *_BATCH, c_int],
}


class Branch:
    """A stream with its own cuBLAS handle and workspace, so that it can run beside others."""

    def __init__(self) -> None:
        cupy = load_cupy()
        self.stream = cupy.cuda.Stream(non_blocking=True)
        self._event = cupy.cuda.Event(disable_timing=True)
        self._workspace = cupy.empty(WORKSPACE_BYTES, "uint8")
        self._handle = c_void_p()
        _call("cublasCreate_v2", byref(self._handle))
        _call("cublasSetStream_v2", self._handle, self.stream.ptr)  # resets the workspace
        _call("cublasSetWorkspace_v2", self._handle, self._workspace.data.ptr, WORKSPACE_BYTES)
        _call("cublasSetMathMode", self._handle, TF32_MATH)

    def wait_for(self, other: Branch) -> None:
        self.stream.wait_event(other.stream.record(self._event))

    def multiply(self, views: Sequence[View], addresses: Sequence[int]) -> None:
        """x [M, G, K] @ w [G, K, N] -> out [M, G, N].

        cuBLAS counts down columns, so it sees each matrix transposed and computes wᵀ xᵀ = outᵀ.
        """
        x, w, out = views
        (rows, groups, depth), columns = x.shape, w.shape[2]
        x_op, x_leading = _orientation(x.shape[::2], x.strides[::2])
        w_op, w_leading = _orientation(w.shape[1:], w.strides[1:])
        _, out_leading = _orientation(out.shape[::2], out.strides[::2])
        head = (self._handle, w_op, x_op, columns, rows, depth, byref(c_float(1)))
        a = (addresses[1], w_leading, w.strides[0])
        b = (addresses[0], x_leading, x.strides[1])
        c = (addresses[2], out_leading, out.strides[1])
        if groups == 1:
            _call("cublasSgemm_v2", *head, *a[:2], *b[:2], byref(c_float(0)), *c[:2])
        else:
            _call("cublasSgemmStridedBatched", *head, *a, *b, byref(c_float(0)), *c, groups)


def _orientation(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, int]:
    """The operation and the leading dimension, which cuBLAS checks even on an axis of size 1."""
    (rows, columns), (row_stride, column_stride) = shape, strides
    if column_stride == 1 and (rows == 1 or row_stride >= columns):
        return PLAIN, max(row_stride, columns)
    return TRANSPOSED, max(column_stride, rows)


@functools.cache
def library() -> ctypes.CDLL:
    found = importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib("cublas")
    return ctypes.CDLL(found.abs_path)


def _call(name: str, *arguments: Any) -> None:
    function = getattr(library(), name)
    function.argtypes = SIGNATURES[name]
    if status := function(*arguments):
        raise DeviceError(
            f"{name} failed with cuBLAS status {status}. "
            "Check with `nvidia-smi` that the GPU has free memory, or use --device cpu."
        )
