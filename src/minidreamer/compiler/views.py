"""Buffers, and strided windows onto them. Offsets and strides count elements."""

import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple


@dataclass(eq=False, slots=True)
class Buffer:
    size: int
    variable: Any = None  # the variable whose storage this is
    constant: Any = None  # the array that fills it


class View(NamedTuple):
    buffer: Buffer
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @staticmethod
    def whole(shape: tuple[int, ...], variable: Any = None, constant: Any = None) -> View:
        return View(Buffer(math.prod(shape), variable, constant), shape, _dense_strides(shape))

    def transpose(self, order: tuple[int, ...]) -> View:
        shape, strides = (tuple(xs[axis] for axis in order) for xs in (self.shape, self.strides))
        return View(self.buffer, shape, strides, self.offset)

    def broadcast(self, shape: tuple[int, ...]) -> View:
        strides = [0 if n == 1 else s for n, s in zip(self.shape, self.strides, strict=True)]
        return View(self.buffer, shape, (*[0] * (len(shape) - len(strides)), *strides), self.offset)

    def slice(self, axis: int, picked: range) -> View:
        shape, strides = list(self.shape), list(self.strides)
        offset = self.offset + picked.start * strides[axis]
        shape[axis], strides[axis] = len(picked), strides[axis] * picked.step
        return View(self.buffer, tuple(shape), tuple(strides), offset)

    def windows(self, axis: int, size: int, step: int) -> View:
        shape, strides = list(self.shape), list(self.strides)
        shape[axis : axis + 1] = (shape[axis] - size) // step + 1, size
        strides.insert(axis, strides[axis] * step)
        return View(self.buffer, tuple(shape), tuple(strides), self.offset)

    def reshape(self, shape: tuple[int, ...]) -> View | None:
        """The same elements in another shape, or None if that takes a copy."""
        strides = _reshaped_strides(self.shape, self.strides, shape)
        return None if strides is None else View(self.buffer, shape, strides, self.offset)


@functools.lru_cache(4096)
def _dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@functools.lru_cache(4096)
def _reshaped_strides(
    old_shape: tuple[int, ...], old_strides: tuple[int, ...], shape: tuple[int, ...]
) -> tuple[int, ...] | None:
    runs, (run_strides,) = merge_axes(old_shape, (old_strides,))
    remaining = list(zip(runs, run_strides, strict=True))
    strides, left, stride = [], 1, 1
    for size in reversed(shape):
        if left == 1 and size > 1:
            left, stride = remaining.pop()
        if left % size:
            return None
        strides.append(stride)
        left, stride = left // size, stride * size
    return tuple(reversed(strides))


@functools.lru_cache(4096)
def merge_axes(
    shape: tuple[int, ...], strides: tuple[tuple[int, ...], ...]
) -> tuple[tuple[int, ...], tuple[tuple[int, ...], ...]]:
    """Drop axes of size 1, and merge neighbours that all `strides` walk as if they were one."""
    sizes: list[int] = []
    kept: list[int] = []
    for axis, size in enumerate(shape):
        if size == 1:
            continue
        if kept and all(s[kept[-1]] == s[axis] * size for s in strides):
            sizes[-1], kept[-1] = sizes[-1] * size, axis
        else:
            sizes.append(size)
            kept.append(axis)
    return tuple(sizes), tuple(tuple(s[axis] for axis in kept) for s in strides)
