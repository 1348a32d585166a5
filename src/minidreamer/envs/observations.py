"""Observations of any supported space as one vector of readings, and back."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from minidreamer.common.errors import UserError
from minidreamer.envs.images import Contrast, Pixels, is_image
from minidreamer.envs.limits import require_small
from minidreamer.envs.masks import Mask
from minidreamer.envs.spaces import (
    Choices,
    Floats,
    Leaf,
    Space,
    all_finite,
    assemble,
    is_text,
    leaves,
    shaped,
)
from minidreamer.envs.survey import Survey, Treatment, by_declaration


class _Numbers:
    """An array whose entries are readings as they are."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self.size = math.prod(shape)

    def encode(self, value: Any) -> Floats:
        return shaped(np.array(value, np.float32), self.shape).reshape(self.size)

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


def _misfit(leaf: Leaf, error: Exception) -> UserError:
    reason = f"it has no entry {error}" if isinstance(error, KeyError) else error
    return UserError(f"{leaf.name('observation')} does not fit its space: {reason}")


def _encode(parts: Sequence[tuple[Leaf, _Numbers | Choices | Pixels]], observation: Any) -> Floats:
    """The parts side by side on their last axis."""
    arrays = []
    for leaf, coder in parts:
        try:
            arrays.append(coder.encode(leaf.pick(observation)))
        except (ValueError, TypeError, LookupError) as error:
            raise _misfit(leaf, error) from error
    if len(arrays) == 1:
        return arrays[0]
    return np.concatenate(arrays, -1) if arrays else np.empty(0, np.float32)


def _grids(space: Space) -> list[tuple[Leaf, spaces.Box]]:
    return [(leaf, leaf.space) for leaf in leaves(space) if is_image(leaf.space)]


def surveyed(space: Space, samples: Iterable[Any], must_be_images: bool) -> list[Treatment]:
    """The `treatments` that these observations call for. With no images, none is looked at."""
    for leaf, box in _grids(space):
        require_small(leaf.name("observation"), box.shape)
    surveys = [(leaf, Survey(box)) for leaf, box in _grids(space)]
    for observation in samples if surveys else ():
        for leaf, survey in surveys:
            try:
                survey.add(leaf.pick(observation))
            except (ValueError, TypeError, LookupError) as error:
                raise _misfit(leaf, error) from error
    return [survey.treatment(must_be_images) for _, survey in surveys]


class Observations:
    """Leaves are laid end to end in the space's order, discrete ones one-hot, text left out.

    Images come last, resized to squares of `side` and stacked along their channels as one `image`.
    `treatments` has one entry for each leaf that is shaped like an image. An action mask of
    `mask_size` flags comes between the numbers and the images.
    """

    def __init__(
        self,
        space: Space,
        selection: str = "all",
        side: int = 64,
        treatments: Sequence[Treatment] | None = None,
        mask_size: int = 0,
    ) -> None:
        self.mask = Mask(mask_size, space) if mask_size else None
        self.space = space
        self.parts: list[tuple[Leaf, _Numbers | Choices]] = []
        self.images: list[tuple[Leaf, Pixels]] = []
        self.treatments = list(treatments or (by_declaration(box) for _, box in _grids(space)))
        by_keys = dict(zip((leaf.keys for leaf, _ in _grids(space)), self.treatments, strict=True))
        for leaf in leaves(space):
            if is_image(leaf.space) and (how := by_keys[leaf.keys]) != "table":
                contrast = how if isinstance(how, Contrast) else None
                self.images.append((leaf, Pixels(leaf.space, side, contrast)))
            elif not is_text(leaf.space):
                self.parts.append((leaf, coder := _coder(leaf)))
                require_small(leaf.name("observation"), (coder.size,))
        self._ends = np.cumsum([0] + [coder.size for _, coder in self.parts])[1:]
        self._numbers = int(self._ends.max(initial=0))
        if not (self._numbers or self.images):
            raise UserError(f"The observation space {space} holds no numbers to learn from.")
        self.chosen = _select(selection, self._numbers)
        self._pixels_start = len(self.chosen) + mask_size
        self.size = self._pixels_start + sum(coder.size for _, coder in self.images)
        channels = sum(coder.channels for _, coder in self.images)
        self.image = (side, side, channels) if channels else ()

    def encode(self, observation: Any, mask: Any = None) -> Floats:
        """One observation -> [size], a fresh array."""
        numbers = _encode(self.parts, observation)
        if len(self.chosen) < self._numbers:
            numbers = numbers[self.chosen]
        if self.mask:
            numbers = np.append(numbers, self.mask.encode(observation, mask))
        return np.append(numbers, _encode(self.images, observation)) if self.image else numbers

    def encode_finite(self, observation: Any, mask: Any = None) -> Floats:
        readings = self.encode(observation, mask)
        if not all_finite(readings):
            raise UserError(self.fault(readings))
        return readings

    def decode(self, readings: Floats) -> Any:
        """[N, size] -> float arrays [N, ...] nested like the space; NaN for what is left out."""
        full = np.full((len(readings), self._numbers), np.nan, np.float32)
        full[:, self.chosen], _, pixels = np.hsplit(
            readings, [len(self.chosen), self._pixels_start]
        )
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
        notes += [
            f"{leaf.name('observation')} of shape {coder.shape} is read as a table of numbers, "
            "since neighbouring entries are not alike; --set env.pixels=true makes it an image"
            for leaf, coder in self.parts
            if is_image(leaf.space)
        ]
        return notes + [f"{leaf.name('observation')} is text and is left out" for leaf in texts]
