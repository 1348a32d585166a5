"""Telling from samples whether a large array is a picture or a table, and how to scale it."""

import math
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from minidreamer.envs.images import HELD, Contrast, Pixels, resized
from minidreamer.envs.limits import MOST_READINGS
from minidreamer.envs.spaces import Floats

# How an array with the shape of an image is read: as numbers, or as pixels on one of two scales.
type Treatment = Literal["table", "bounds"] | Contrast

_SIDE, _MOST_KEPT = 64, 2**16  # of each sample that is kept: its side, and its entries
_LEAST_LIKENESS = 0.25  # the correlation of neighbours in a picture
_LEAST_USE = 0.25  # of its bounds, for a channel to be scaled by them
_DIM_BYTES = 16  # Bytes that span fewer levels are a mask or codes.


def by_declaration(space: spaces.Box) -> Treatment:
    """For want of samples."""
    return "bounds" if Pixels(space, _SIDE).is_bounded else "table"


class Survey:
    """Of one array of an observation. No choice rests on a single frame."""

    def __init__(self, space: spaces.Box) -> None:
        self._space, self._pixels = space, Pixels(space, _SIDE)
        self._frames: list[Floats] = []
        self._likeness: list[float] = []
        self._is_bytes = space.dtype == np.uint8
        could_be_numbers = math.prod(space.shape) <= MOST_READINGS
        self._may_be_table = could_be_numbers and not self._is_bytes and self._pixels.axes[3] != 3

    def add(self, value: Any) -> None:
        image = self._pixels.planes(value)
        side = min(_SIDE, math.isqrt(_MOST_KEPT // self._pixels.channels) or 1)
        self._frames.append(resized(image, *np.minimum(image.shape[:2], side).tolist()).copy())
        if self._may_be_table and (variance := image.var((0, 1), dtype=np.float64).mean()):
            steps = (np.square(np.diff(image, axis=axis), dtype=float).mean() for axis in (0, 1))
            self._likeness.append(1 - max(steps) / (2 * variance))

    def treatment(self, must_be_image: bool) -> Treatment:
        if not self._frames:
            return by_declaration(self._space)
        # Resizing and convolutions take for granted that neighbours are alike.
        if self._likeness and np.median(self._likeness) < _LEAST_LIKENESS and not must_be_image:
            return "table"
        pixels, frames = self._pixels, np.stack(self._frames)
        frames = frames.reshape(len(frames), -1, pixels.channels)
        if not (extent := float(frames.max()) - float(frames.min())):
            level = float(frames.max())
            unknown = Contrast([level] * pixels.channels, [abs(level) or 1.0] * pixels.channels)
            return "bounds" if self._is_bytes or 0 < pixels.span <= 1 else unknown
        if self._is_bytes and extent >= _DIM_BYTES:
            return "bounds"
        whole = _range_of(frames.reshape(len(frames), -1))
        ranges = [_range_of(channel) or whole for channel in np.moveaxis(frames, 2, 0)]
        low, high = np.array(ranges).T
        slack = 0.02 * pixels.span
        fits = low.min() >= pixels.low - slack and high.max() <= pixels.high + slack
        if pixels.is_bounded and fits and (high - low).min() >= _LEAST_USE * pixels.span:
            return "bounds"
        return Contrast(((low + high) / 2).tolist(), ((high - low) / 2 / HELD).tolist())


def _range_of(frames: Floats) -> tuple[float, float] | None:
    """[N, pixels] -> the least and the greatest value of most frames, if they differ.

    Pixels that never change, such as the sky of a depth camera, tell nothing and do not count.
    """
    changing = frames.max(0) > frames.min(0)
    for values in (frames[:, changing], frames) if changing.any() else (frames,):
        for share in (0.1, 0):
            low = float(np.quantile(values.min(1), share, method="higher"))
            high = float(np.quantile(values.max(1), 1 - share, method="lower"))
            if low < high:
                return low, high
    return None
