"""Arrays on the host (NumPy) or on a GPU (CuPy). NumPy's functions dispatch to either."""

import functools
import importlib
from typing import Any

import numpy as np

from minidreamer.common.errors import UserError

INSTALL = "pip install '.[cuda]'"


class DeviceError(UserError):
    """The device that was asked for cannot be used. The message says what to do."""


@functools.cache
def load_cupy() -> Any:
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        raise DeviceError(
            f"The device 'cuda' needs CuPy: run {INSTALL}, or use --device cpu."
        ) from error
    try:
        cupy.cuda.runtime.getDeviceCount()  # raises if there is none
    except RuntimeError as error:
        raise DeviceError(f"{_why_no_gpu(cupy, error)}, or use --device cpu.") from error
    return cupy


def _why_no_gpu(cupy: Any, error: RuntimeError) -> str:
    """CUDA gives one error for a driver that is missing and for one that is old."""
    driver = cupy.cuda.runtime.driverGetVersion() // 1000
    needed = cupy.cuda.runtime.runtimeGetVersion() // 1000
    if not driver:
        return "This machine has no NVIDIA driver. Install one"
    if driver >= needed:
        return f"CuPy finds no GPU ({error}). Check `nvidia-smi` and CUDA_VISIBLE_DEVICES"
    cause = f"The NVIDIA driver is for CUDA {driver}, and CuPy needs {needed}. Update the driver"
    if driver < 12:
        return cause
    swap = f"pip uninstall cupy-cuda{needed}x && pip install 'cupy-cuda{driver}x[ctk]'"
    return f"{cause}, run `{swap}`"


def require_known(device: str) -> None:
    if device not in ("cpu", "cuda"):
        raise DeviceError(f"Unknown device {device!r}: use 'cpu' or 'cuda'.")


def device_of(array: Any) -> str:
    return "cuda" if hasattr(array, "__cuda_array_interface__") else "cpu"


def moved(array: Any, device: str) -> Any:
    """The array itself if it is on that device, or else a copy there."""
    if device_of(array) == device:
        return array
    require_known(device)
    return array.get() if device == "cpu" else load_cupy().asarray(array, order="C")


def together(arrays: list[Any]) -> list[Any]:
    """If any operand is on the GPU, the others follow it."""
    if all(device_of(array) == "cpu" for array in arrays):
        return arrays
    return [np.broadcast_to(moved(_unrepeated(x), "cuda"), x.shape) for x in arrays]


def _unrepeated(array: Any) -> Any:
    return array[tuple(slice(None if stride else 1) for stride in array.strides)]
