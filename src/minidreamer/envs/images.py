"""Images of any size, layout and range as square pixels from 0 to 255, and back."""

from typing import Any, TypeGuard

import numpy as np
from gymnasium import spaces
from PIL import Image

from minidreamer.envs.spaces import Floats, Space, all_finite
from minidreamer.errors import UserError
from minidreamer.spec import BRIGHTEST

_LEAST_SIDE = 32  # Smaller grids, such as MiniGrid's 7 x 7 codes, are readings.


def is_image(space: Space) -> TypeGuard[spaces.Box]:
    return isinstance(space, spaces.Box) and sum(side >= _LEAST_SIDE for side in space.shape) >= 2


class Pixels:
    """One image of an observation. The shorter of its outer axes holds the channels."""

    def __init__(self, space: spaces.Box, name: str, side: int) -> None:
        self.shape, self.side = space.shape, side
        self.low = float(space.low.min())
        self.span = float(space.high.max()) - self.low
        if len(self.shape) > 3:
            raise UserError(
                f"{name} is an image of shape {self.shape}, with more than three axes. "
                "Reshape it to height, width and channels with a wrapper."
            )
        if not 0 < self.span < 1e30:
            raise UserError(
                f"{name} is an image of shape {self.shape} without finite bounds. "
                "Give its Box the low and high of a pixel."
            )
        self.channels_first = len(self.shape) == 3 and self.shape[0] < self.shape[2]
        self.height, self.width, self.channels = self._channels_last(space.low).shape
        self.size = side * side * self.channels

    def encode(self, value: Any) -> Floats:
        """[*shape] -> [side, side, channels] of whole numbers."""
        image = self._channels_last(np.asarray(value, np.float32).reshape(self.shape))
        if not all_finite(image):
            raise ValueError("a pixel is not finite")
        scaled = (image - self.low) * np.float32(BRIGHTEST / self.span)
        return _resized(scaled, self.side, self.side).round().clip(0, BRIGHTEST)

    def decode(self, pixels: Floats) -> Floats:
        """[N, side, side, channels] -> [N, *shape], in the space's own units."""
        images = np.stack([_resized(each, self.height, self.width) for each in pixels])
        images = np.moveaxis(images, 3, 1) if self.channels_first else images
        scaled = images.clip(0, BRIGHTEST) * np.float32(self.span / BRIGHTEST) + self.low
        return np.asarray(scaled, np.float32).reshape(len(pixels), *self.shape)

    def describe(self) -> str:
        resized = "" if self.height == self.width == self.side else "resized to "
        return f"image of shape {self.shape}, {resized}{self.side}×{self.side}×{self.channels}"

    def _channels_last(self, image: Any) -> Any:
        return np.moveaxis(image, 0, 2) if self.channels_first else np.atleast_3d(image)


def _resized(image: Floats, height: int, width: int) -> Floats:
    """[H, W, C] -> [height, width, C], bilinear, and averaging where it shrinks."""
    if image.shape[:2] == (height, width):
        return image
    planes = (Image.fromarray(image[..., channel]) for channel in range(image.shape[2]))
    resized = [plane.resize((width, height), Image.Resampling.BILINEAR) for plane in planes]
    return np.stack([np.asarray(plane) for plane in resized], -1)
