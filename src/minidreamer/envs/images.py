"""Images of any size, layout and range as square pixels from 0 to 255, and back."""

import math
from typing import Any, NamedTuple, TypeGuard

import numpy as np
from gymnasium import spaces
from PIL import Image

from minidreamer.common.spec import BRIGHTEST
from minidreamer.envs.spaces import Floats, Space, shaped

_LEAST_SIDE = 32  # Smaller grids, such as MiniGrid's 7 x 7 codes, are readings.
MIDDLE = BRIGHTEST / 2
HELD = 2  # units on each side of the centre that a channel was seen to use: 2/3 of the levels


def is_image(space: Space) -> TypeGuard[spaces.Box]:
    """Whether it has the shape of one. What it holds may yet show it to be a table."""
    return isinstance(space, spaces.Box) and sum(side >= _LEAST_SIDE for side in space.shape) >= 2


class Contrast(NamedTuple):
    """A scale for each channel that has no ends: pixel = 127.5 · (1 + z / (1 + |z|)).

    Here z = (value − centre) / unit. Values far from the centre lose detail but keep their order.
    """

    centres: list[float]
    units: list[float]


class Pixels:
    """One image of an observation. Without a `contrast`, its bounds become 0 and 255.

    Height and width are the two neighbouring axes that hold the most. Those before them, such as
    stacked frames, and those after them all become channels.
    """

    def __init__(self, space: spaces.Box, side: int, contrast: Contrast | None = None) -> None:
        self.shape, self.side, self.contrast = space.shape, side, contrast
        self.low, self.high = float(space.low.min()), float(space.high.max())
        self.span = self.high - self.low
        at = int(np.argmax(np.multiply(self.shape[:-1], self.shape[1:])))
        before, after = math.prod(self.shape[:at]), math.prod(self.shape[at + 2 :])
        self.height, self.width = self.shape[at : at + 2]
        self.axes = (before, self.height, self.width, after)
        self.channels = before * after
        self.size = side * side * self.channels

    @property
    def is_bounded(self) -> bool:
        return 0 < self.span < 1e30  # Some environments write the largest float32 for "no bound".

    def planes(self, value: Any) -> Floats:
        """[*shape] -> [height, width, channels], in its own units. Raises `ValueError`."""
        image = shaped(np.asarray(value, np.float32), self.shape).reshape(self.axes)
        least, most = float(image.min()), float(image.max())
        if not math.isfinite(least + most):
            raise ValueError("a pixel is not finite")
        # Noise and stray pixels pass the bounds too, but not most of a picture, and not this far.
        floor, ceiling = self.low - self.span, self.high + self.span
        if (least < floor or most > ceiling) and np.mean((image < floor) | (image > ceiling)) > 0.5:
            raise ValueError(
                f"its pixels run from {least:.4g} to {most:.4g}, and its bounds from "
                f"{self.low:.4g} to {self.high:.4g}. Correct the Box, or scale the image"
            )
        return image.transpose(1, 2, 0, 3).reshape(self.height, self.width, self.channels)

    def encode(self, value: Any) -> Floats:
        """[*shape] -> [side, side, channels] of whole numbers."""
        image = self.planes(value)
        if self.contrast:
            centres, units = np.array(self.contrast, np.float32)
            z = (image - centres) / units
            scaled = (z / (1 + np.abs(z)) + 1) * np.float32(MIDDLE)
        else:
            scaled = (image - self.low) * np.float32(BRIGHTEST / self.span)
        return resized(scaled, self.side, self.side).round().clip(0, BRIGHTEST)

    def decode(self, pixels: Floats) -> Floats:
        """[N, side, side, channels] -> [N, *shape], in the space's own units."""
        images = np.stack([resized(each, self.height, self.width) for each in pixels])
        if self.contrast:
            centres, units = np.array(self.contrast, np.float32)
            squeezed = images.clip(0.5, BRIGHTEST - 0.5) / MIDDLE - 1
            values = centres + units * squeezed / (1 - np.abs(squeezed))
            # The ends of the scale stand for anything beyond, and some pictures pass their bounds.
            least, most = centres - HELD * units, centres + HELD * units
            values = values.clip(least.clip(max=self.low), most.clip(min=self.high))
        else:
            values = images.clip(0, BRIGHTEST) * np.float32(self.span / BRIGHTEST) + self.low
        before, height, width, after = self.axes
        values = values.reshape(-1, height, width, before, after).transpose(0, 3, 1, 2, 4)
        return np.asarray(values, np.float32).reshape(len(pixels), *self.shape)

    def describe(self) -> str:
        resizing = "" if self.height == self.width == self.side else "resized to "
        scaling = ", scaled by the values that it holds" if self.contrast else ""
        square = f"{self.side}×{self.side}×{self.channels}"
        return f"image of shape {self.shape}, {resizing}{square}{scaling}"


def resized(image: Floats, height: int, width: int) -> Floats:
    """[H, W, C] -> [height, width, C], bilinear, and averaging where it shrinks."""
    if image.shape[:2] == (height, width):
        return image
    planes = (Image.fromarray(image[..., channel]) for channel in range(image.shape[2]))
    scaled = [plane.resize((width, height), Image.Resampling.BILINEAR) for plane in planes]
    return np.stack([np.asarray(plane) for plane in scaled], -1)
