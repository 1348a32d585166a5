"""Observations of any supported space as one vector of readings, and back."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from minidreamer.envs.images import Pixels, is_image
from minidreamer.envs.spaces import (
    Choices,
    Floats,
    Leaf,
    Space,
    all_finite,
    assemble,
    is_text,
    leaves,
)
from minidreamer.errors import UserError


class _Numbers:
    """An array whose entries are readings as they are."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self.size = math.prod(shape)

    def encode(self, value: Any) -> Floats:
        return np.array(value, np.float32).reshape(self.size)

    def decode(self, readings: Floats) -> Floats:
        return readings.reshape(len(readings), *self.shape)


def _coder(leaf: Leaf) -> _Numbers | Choices:
    space, name = leaf.space, leaf.name("observation")
    match space:
        case spaces.Box() | spaces.MultiBinary():
            return _Numbers(space.shape)
        case spaces.Discrete():
            return Choices(space.n, space.start)
        case spaces.MultiDiscrete():
            return Choices(space.nvec, space.start)
    raise UserError(
        f"{name} is a {type(space).__name__} space of shape {space.shape}, which is not "
        "supported. Wrap the environment so that it gives a Box of fixed shape there."
    )


def _select(selection: str, size: int) -> NDArray[np.intp]:
    if selection == "all":
        return np.arange(size)
    chosen: list[int] = []
    for part in selection.split(","):
        start, _, stop = part.partition(":")
        span = range(int(start), int(stop or int(start) + 1))
        if not span or span.stop > size:
            raise UserError(
                f"env.readings asks for {part}, but the readings other than pixels are 0:{size}. "
                "Change it, or use --set env.readings=all"
            )
        chosen += span
    return np.unique(chosen)


def _encode(parts: Sequence[tuple[Leaf, _Numbers | Choices | Pixels]], observation: Any) -> Floats:
    """The parts side by side on their last axis."""
    arrays = []
    for leaf, coder in parts:
        try:
            arrays.append(coder.encode(leaf.pick(observation)))
        except (ValueError, TypeError, LookupError) as error:
            name = leaf.name("observation")
            raise UserError(f"{name} does not fit {leaf.space}: {error!r}") from error
    if len(arrays) == 1:
        return arrays[0]
    return np.concatenate(arrays, -1) if arrays else np.empty(0, np.float32)


class Observations:
    """Leaves are laid end to end in the space's order, discrete ones one-hot, text left out.

    Images come last, resized to squares of `side` and stacked along their channels as one `image`.
    """

    def __init__(self, space: Space, selection: str = "all", side: int = 64) -> None:
        self.space = space
        self.parts: list[tuple[Leaf, _Numbers | Choices]] = []
        self.images: list[tuple[Leaf, Pixels]] = []
        for leaf in leaves(space):
            if is_image(leaf.space):
                self.images.append((leaf, Pixels(leaf.space, leaf.name("observation"), side)))
            elif not is_text(leaf.space):
                self.parts.append((leaf, _coder(leaf)))
        self._ends = np.cumsum([0] + [coder.size for _, coder in self.parts])[1:]
        self._numbers = int(self._ends.max(initial=0))
        if not (self._numbers or self.images):
            raise UserError(f"The observation space {space} holds no numbers to learn from.")
        self.chosen = _select(selection, self._numbers)
        self.size = len(self.chosen) + sum(coder.size for _, coder in self.images)
        channels = sum(coder.channels for _, coder in self.images)
        self.image = (side, side, channels) if channels else ()

    def encode(self, observation: Any) -> Floats:
        """One observation -> [size], a fresh array."""
        numbers = _encode(self.parts, observation)[self.chosen]
        return np.append(numbers, _encode(self.images, observation)) if self.image else numbers

    def encode_finite(self, observation: Any) -> Floats:
        readings = self.encode(observation)
        if not all_finite(readings):
            raise UserError(self.fault(readings))
        return readings

    def decode(self, readings: Floats) -> Any:
        """[N, size] -> float arrays [N, ...] nested like the space; NaN for what is left out."""
        full = np.full((len(readings), self._numbers), np.nan, np.float32)
        full[:, self.chosen], pixels = np.hsplit(readings, [len(self.chosen)])
        decoded, channel = {}, 0
        for leaf, image in self.images:
            channels = pixels.reshape(-1, *self.image)[..., channel : channel + image.channels]
            decoded[leaf.keys], channel = image.decode(channels), channel + image.channels
        for (leaf, coder), block in zip(self.parts, np.hsplit(full, self._ends), strict=False):
            decoded[leaf.keys] = coder.decode(block).astype(np.float32)
            if isinstance(coder, Choices) and np.isnan(block).any():
                decoded[leaf.keys].fill(np.nan)
        return assemble(self.space, (decoded.get(leaf.keys) for leaf in leaves(self.space)))

    def fault(self, readings: Floats) -> str:
        """Say which of `readings` [size] is not finite."""
        bad = np.isfinite(readings).argmin()
        index = self.chosen[bad]
        leaf, _ = self.parts[np.searchsorted(self._ends, index, side="right")]
        return f"{leaf.name('observation')} holds {readings[bad]} (reading {index})"

    def describe(self) -> list[str]:
        """How each part of an observation is used."""
        lines = []
        for (leaf, coder), end in zip(self.parts, self._ends, strict=True):
            start = end - coder.size
            used = np.count_nonzero((start <= self.chosen) & (self.chosen < end))
            how = "one-hot" if isinstance(coder, Choices) else "as numbers"
            lines.append(
                f"{leaf.name('observation')}: {type(leaf.space).__name__} of shape {coder.shape}, "
                f"{how}, readings {start}:{end}, {used} used"
            )
        return lines + self.notes()

    def notes(self) -> list[str]:
        texts = (leaf for leaf in leaves(self.space) if is_text(leaf.space))
        notes = [f"{leaf.name('observation')} is an {x.describe()}" for leaf, x in self.images]
        return notes + [f"{leaf.name('observation')} is text and is left out" for leaf in texts]
