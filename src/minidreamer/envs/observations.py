"""Observations of any supported space as one vector of readings, and back."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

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

_LEAST_IMAGE_SIDE = 32  # Smaller grids, such as MiniGrid's 7 x 7 codes, are readings.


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
        case spaces.Box() if sum(side >= _LEAST_IMAGE_SIDE for side in space.shape) >= 2:
            raise UserError(
                f"{name} is an image of shape {space.shape}, and images are not supported. "
                "Use the environment's state observations, or drop the image with a wrapper."
            )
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
            raise UserError(f"env.readings asks for {part}, but the readings are 0:{size}.")
        chosen += span
    return np.unique(chosen)


class Observations:
    """Leaves are laid end to end in the space's order, discrete ones one-hot, text left out."""

    def __init__(self, space: Space, selection: str = "all") -> None:
        self.space = space
        self._parts = [(leaf, _coder(leaf)) for leaf in leaves(space) if not is_text(leaf.space)]
        self._ends = np.cumsum([0] + [coder.size for _, coder in self._parts])[1:]
        if not self._ends.any():
            raise UserError(f"The observation space {space} holds no numbers to learn from.")
        self._chosen = _select(selection, int(self._ends[-1]))
        self.size = len(self._chosen)

    def encode(self, observation: Any) -> Floats:
        """One observation -> [size], a fresh array."""
        parts = []
        for leaf, coder in self._parts:
            try:
                parts.append(coder.encode(leaf.pick(observation)))
            except (ValueError, TypeError, LookupError) as error:
                name = leaf.name("observation")
                raise UserError(f"{name} does not fit {leaf.space}: {error!r}") from error
        return (parts[0] if len(parts) == 1 else np.concatenate(parts))[self._chosen]

    def encode_finite(self, observation: Any) -> Floats:
        readings = self.encode(observation)
        if not all_finite(readings):
            raise UserError(self.fault(readings))
        return readings

    def decode(self, readings: Floats) -> Any:
        """[N, size] -> float arrays [N, ...] nested like the space; NaN for what is left out."""
        full = np.full((len(readings), self._ends[-1]), np.nan, np.float32)
        full[:, self._chosen] = readings
        decoded = {}
        for (leaf, coder), block in zip(self._parts, np.hsplit(full, self._ends), strict=False):
            decoded[leaf.keys] = coder.decode(block).astype(np.float32)
            if isinstance(coder, Choices) and np.isnan(block).any():
                decoded[leaf.keys].fill(np.nan)
        return assemble(self.space, (decoded.get(leaf.keys) for leaf in leaves(self.space)))

    def fault(self, readings: Floats) -> str:
        """Say which of `readings` [size] is not finite."""
        bad = np.isfinite(readings).argmin()
        index = self._chosen[bad]
        leaf, _ = self._parts[np.searchsorted(self._ends, index, side="right")]
        return f"{leaf.name('observation')} holds {readings[bad]} (reading {index})"

    def describe(self) -> list[str]:
        """How each part of an observation is used."""
        lines = []
        for (leaf, coder), end in zip(self._parts, self._ends, strict=True):
            start = end - coder.size
            used = np.count_nonzero((start <= self._chosen) & (self._chosen < end))
            how = "one-hot" if isinstance(coder, Choices) else "as numbers"
            lines.append(
                f"{leaf.name('observation')}: {type(leaf.space).__name__} of shape {coder.shape}, "
                f"{how}, readings {start}:{end}, {used} used"
            )
        return lines + self.notes()

    def notes(self) -> list[str]:
        texts = (leaf for leaf in leaves(self.space) if is_text(leaf.space))
        return [f"{leaf.name('observation')} is text and is left out" for leaf in texts]
