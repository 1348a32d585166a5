"""cuBLAS on the host: C functions with the prototypes of cublas_api.h, and its argument checks."""

import ctypes
from ctypes import CFUNCTYPE, POINTER, c_float, c_int, c_longlong, c_size_t, c_void_p

import fake_cupy
import numpy as np

INVALID_VALUE = 7
FLOATS = POINTER(c_float)
handles = {}
tf32 = False  # whether to drop the bits that tensor cores drop


def c_function(*types):
    """A pointer with no argument types, as `ctypes.CDLL` gives. An exception is a failure."""

    def wrap(function):
        def guarded(*arguments):
            try:
                function(*arguments)
            except Exception as error:
                print(f"{function.__name__}: {error!r}")
                return INVALID_VALUE
            return 0

        return ctypes.cast(CFUNCTYPE(c_int, *types)(guarded), CFUNCTYPE(c_int))

    return wrap


@c_function(POINTER(c_void_p))
def cublasCreate_v2(handle):
    handle[0] = 2**41 + len(handles)
    handles[handle[0]] = {}


@c_function(c_void_p, c_void_p)
def cublasSetStream_v2(handle, stream):
    handles[handle].update(stream=fake_cupy.streams[stream], workspace=None)


@c_function(c_void_p, c_void_p, c_size_t)
def cublasSetWorkspace_v2(handle, workspace, size):
    handles[handle].update(workspace=workspace)


@c_function(c_void_p, c_int)
def cublasSetMathMode(handle, mode):
    assert mode == 3


@c_function(c_void_p, *[c_int] * 5, FLOATS, FLOATS, c_int, FLOATS, c_int, FLOATS, FLOATS, c_int)
def cublasSgemm_v2(handle, transa, transb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc):
    _gemm(handle, transa, transb, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, c, ldc, 0, 1)


def _gemm(handle, transa, transb, m, n, k, alpha, a, lda, sa, b, ldb, sb, beta, c, ldc, sc, count):
    assert handles[handle]["workspace"], "cuBLAS would allocate during the capture"
    assert {transa, transb} <= {0, 1} and (alpha[0], beta[0]) == (1, 0)
    a = _matrices(a, count, sa, lda, *((k, m) if transa else (m, k)))
    b = _matrices(b, count, sb, ldb, *((n, k) if transb else (k, n)))
    c = _matrices(c, count, sc, ldc, m, n)

    def work():
        assert not np.shares_memory(c, a) and not np.shares_memory(c, b)
        x, y = ((z.view(np.int32) & -8192).view(np.float32) if tf32 else z for z in (a, b))
        with np.errstate(all="ignore"):
            c[...] = (x.mT if transa else x) @ (y.mT if transb else y)

    handles[handle]["stream"].submit(work)


_BATCH = [FLOATS, c_int, c_longlong]
cublasSgemmStridedBatched = c_function(
    c_void_p, *[c_int] * 5, FLOATS, *_BATCH, *_BATCH, FLOATS, *_BATCH, c_int
)(_gemm)


def _matrices(pointer, count, stride, leading, rows, columns):
    """Column-major, as cuBLAS has them."""
    assert leading >= rows > 0 and columns > 0 and stride >= 0
    first = np.ctypeslib.as_array(pointer, (1,))
    shape, strides = (count, rows, columns), (4 * stride, 4, 4 * leading)
    return np.lib.stride_tricks.as_strided(first, shape, strides)
