"""Action vectors, as `Spec` lays them out, to actions of any supported space and back."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from minidreamer.common.errors import UserError
from minidreamer.envs.spaces import Choices, Floats, Leaf, Space, all_finite, assemble, leaves


class Range:
    """Values in [-1, 1] stretched over the bounds of a `Box`."""

    def __init__(self, space: spaces.Box) -> None:
        self.shape = space.shape
        self.size = space.low.size
        self.whole = not np.issubdtype(space.low.dtype, np.floating)
        self.low = space.low.reshape(1, -1).astype(np.float64)
        self.high = space.high.reshape(1, -1).astype(np.float64)
        self.middle = (self.high + self.low) / 2
        self.half = (self.high - self.low) / 2

    def encode(self, value: Any) -> Floats:
        """[*shape] -> [size]"""
        offset = np.reshape(value, self.size) - self.middle
        return np.array(offset / np.where(self.half > 0, self.half, 1), np.float32).ravel()

    def decode(self, action: Floats) -> Any:
        """[N, size] -> [N, *shape]"""
        value = self.middle + self.half * action.astype(np.float64)
        value = np.minimum(np.maximum(value, self.low), self.high)
        return (np.rint(value) if self.whole else value).reshape(len(action), *self.shape)


def _coder(leaf: Leaf) -> Range | Choices:
    space, name = leaf.space, leaf.name("action")
    match space:
        # Some environments write the largest float32 for "no bound".
        case spaces.Box() if space.is_bounded() and np.abs([space.low, space.high]).max() < 1e30:
            return Range(space)
        case spaces.Box():
            raise UserError(
                f"{name} of shape {space.shape} has infinite bounds. "
                "Give its Box the finite low and high that the agent may use."
            )
        case spaces.Discrete():
            return Choices(space.n, space.start)
        case spaces.MultiDiscrete():
            return Choices(space.nvec, space.start)
        case spaces.MultiBinary():
            return Choices(np.full(space.shape, 2), 0)
    raise UserError(
        f"{name} is a {type(space).__name__} space of shape {space.shape}, which is not supported. "
        "Use Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of them."
    )


class Actions:
    """Continuous leaves come first in an action vector, then the one-hot blocks."""

    def __init__(self, space: Space) -> None:
        self.space = space
        coded = [(leaf, _coder(leaf)) for leaf in leaves(space)]
        self.continuous = sum(coder.size for _, coder in coded if isinstance(coder, Range))
        self.discrete: tuple[int, ...] = ()
        self.parts: list[tuple[Leaf, Range | Choices, slice]] = []
        filled = 0
        for leaf, coder in coded:
            if isinstance(coder, Range):
                start, filled = filled, filled + coder.size
            else:
                start = self.continuous + sum(self.discrete)
                self.discrete += tuple(coder.counts.tolist())
            self.parts.append((leaf, coder, slice(start, start + coder.size)))
        self.size = self.continuous + sum(self.discrete)
        if not self.size:
            raise UserError(f"The action space {space} is empty.")
        self._nested = bool(self.parts[0][0].keys)

    def decode(self, action: Floats) -> Sequence[Any]:
        """[N, size] -> N members of the space."""
        if not all_finite(action):
            raise UserError(
                "The agent's action is not finite, so it was not sent. "
                "If training has diverged, train again with lower learning rates."
            )
        columns: list[Any] = []
        for leaf, coder, block in self.parts:
            values = coder.decode(action[:, block]).astype(leaf.space.dtype)
            if not coder.shape and isinstance(coder, Range):
                columns.append([np.asarray(value) for value in values])  # A Box holds no scalars.
            else:
                columns.append(values)
        if self._nested:
            return [assemble(self.space, iter(row)) for row in zip(*columns, strict=True)]
        (only,) = columns
        return only  # type: ignore[no-any-return]

    def encode(self, action: Any) -> Floats:
        """A member of the space -> [size]."""
        vector = np.empty(self.size, np.float32)
        for leaf, coder, block in self.parts:
            try:
                vector[block] = coder.encode(leaf.pick(action))
            except (ValueError, TypeError, LookupError) as error:
                name = leaf.name("action")
                raise UserError(f"{name} does not fit {leaf.space}: {error!r}") from error
        return vector

    def random(self, count: int, rng: np.random.Generator, mask: Floats | None = None) -> Floats:
        """[count, size], uniform over the space, or over what `mask` [count, choices] allows."""
        values = rng.uniform(-1, 1, (count, self.continuous))
        if mask is None:
            picks = [rng.integers(n, size=count) for n in self.discrete]
        else:
            picks = [x.argmax(1) for x in self._blocks(mask + rng.random(mask.shape))]
        choices = [np.arange(n) == x[:, None] for n, x in zip(self.discrete, picks, strict=True)]
        return np.concatenate([values, *choices], axis=1, dtype=np.float32)

    def forbidden(self, action: Floats, mask: Floats) -> NDArray[np.bool_]:
        """Actions [N, size] and masks [N, choices] -> [N]."""
        blocks = zip(self._blocks(action[:, self.continuous :]), self._blocks(mask), strict=True)
        return np.asarray(np.any([flags.any(1) & ~(x * flags).any(1) for x, flags in blocks], 0))

    def _blocks(self, choices: NDArray[Any]) -> list[NDArray[Any]]:
        return np.hsplit(choices, np.cumsum(self.discrete)[:-1])

    def describe(self) -> list[str]:
        return [f"{leaf.name('action')}: {leaf.space}" for leaf, _, _ in self.parts]
