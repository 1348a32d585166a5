"""Walking nested Gymnasium spaces, and storing them as JSON."""

import math
import reprlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Env, spaces
from numpy.typing import NDArray

from minidreamer.envs.limits import require_small

type Space = spaces.Space[Any]
type Floats = NDArray[np.float32]

LARGEST = float(np.finfo(np.float32).max)  # The agent computes in float32.


class Leaf(NamedTuple):
    """A space that is no `Dict` or `Tuple`, with the keys that lead to it."""

    keys: tuple[Any, ...]
    space: Space

    def name(self, root: str) -> str:
        return root + "".join(f"[{key!r}]" for key in self.keys)

    def dotted(self, root: str) -> str:
        """Its name in a file."""
        return ".".join(map(str, (root, *self.keys)))

    def pick(self, value: Any) -> Any:
        for key in self.keys:
            value = value[key]
        return value


def leaves(space: Space, keys: tuple[Any, ...] = ()) -> Iterator[Leaf]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        children = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        for key, child in children:
            yield from leaves(child, (*keys, key))
    else:
        yield Leaf(keys, space)


def assemble(space: Space, values: Iterator[Any]) -> Any:
    """A value nested like `space`, from one value for each of its leaves."""
    if isinstance(space, spaces.Dict):
        return {key: assemble(child, values) for key, child in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(assemble(child, values) for child in space)
    return next(values)


def with_spaces(observation_space: Space, action_space: Space) -> Env[Any, Any]:
    """An environment that is never stepped."""
    env = Env[Any, Any]()
    env.observation_space, env.action_space = observation_space, action_space
    return env


def all_finite(array: Floats) -> bool:
    """Counting takes a third of the time of `.all()`, which shows in a policy's step."""
    return bool(np.count_nonzero(np.isfinite(array)) == array.size)


def shaped(array: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """`array` as `shape`, unless that would scramble its axes. Raises `ValueError`."""
    if array.shape == shape:
        return array
    given, declared = ([side for side in each if side != 1] for each in (array.shape, shape))
    is_flat = min(len(given), len(declared)) < 2
    if array.size != math.prod(shape) or not (is_flat or given == declared):
        raise ValueError(f"it has shape {array.shape}, and its space declares {shape}")
    return array.reshape(shape)


def is_text(space: Space) -> bool:
    return space.dtype is not None and space.dtype.kind == "U"


class Choices:
    """Integers of some shape as one one-hot block each."""

    def __init__(self, counts: Any, start: Any) -> None:
        self.shape = np.shape(counts)
        self.counts = np.ravel(counts).astype(np.int64)
        self.start = np.ravel(start).astype(np.int64)
        self._offsets = np.cumsum(self.counts) - self.counts
        self._blocks = [slice(o, o + n) for o, n in zip(self._offsets, self.counts, strict=True)]
        self.size = int(self.counts.sum())

    def encode(self, value: Any) -> Floats:
        """[*shape] -> [size]"""
        index = shaped(np.asarray(value, np.int64), self.shape).ravel() - self.start
        if ((index < 0) | (index >= self.counts)).any():
            raise ValueError(f"{value} is outside its space")
        one_hot = np.zeros(self.size, np.float32)
        one_hot[self._offsets + index] = 1
        return one_hot

    def decode(self, scores: Floats) -> NDArray[np.int64]:
        """[N, size] -> [N, *shape], the highest score of each block."""
        index = np.array([scores[:, block].argmax(1) for block in self._blocks]).T
        return np.reshape(index + self.start, (len(scores), *self.shape))


def _is_even(space: spaces.Box) -> bool:
    return all(bound.min() == bound.max() for bound in (space.low, space.high))


def to_json(space: Space) -> dict[str, Any]:
    match space:
        case spaces.Dict():
            return {"Dict": [[key, to_json(child)] for key, child in space.items()]}
        case spaces.Tuple():
            return {"Tuple": [to_json(child) for child in space]}
        case spaces.Box() if space.low.size > 1000 and _is_even(space):
            bounds = space.low.min().item(), space.high.max().item()
            return {"EvenBox": [*bounds, list(space.shape), str(space.dtype)]}
        case spaces.Box():
            return {"Box": [space.low.tolist(), space.high.tolist(), str(space.dtype)]}
        case spaces.Discrete():
            return {"Discrete": [int(space.n), int(space.start), str(space.dtype)]}
        case spaces.MultiDiscrete():
            return {"MultiDiscrete": [space.nvec.tolist(), space.start.tolist(), str(space.dtype)]}
        case spaces.MultiBinary():
            return {"MultiBinary": space.n}
    if not is_text(space):
        raise ValueError(f"a {type(space).__name__} space cannot be stored")
    return {"Text": None}


def from_json(stored: dict[str, Any]) -> Space:
    match stored:
        case {"Dict": children}:
            return spaces.Dict([(key, from_json(child)) for key, child in children])
        case {"Tuple": children}:
            return spaces.Tuple(map(from_json, children))
        case {"Box": [low, high, dtype]}:
            return spaces.Box(np.array(low, dtype), np.array(high, dtype), dtype=dtype)
        case {"EvenBox": [low, high, [*shape], dtype]}:
            require_small("An EvenBox", tuple(map(int, shape)))
            return spaces.Box(low, high, shape, dtype)
        case {"Discrete": [count, start, dtype]}:
            return spaces.Discrete(count, start=start, dtype=dtype)
        case {"MultiDiscrete": [counts, start, dtype]}:
            return spaces.MultiDiscrete(counts, dtype, start=start)
        case {"MultiBinary": shape}:
            return spaces.MultiBinary(shape)
        case {"Text": _}:
            return spaces.Text(1)
    raise ValueError(
        f"{reprlib.repr(stored)} is no space. Write one of Box: [low, high, dtype], Discrete: "
        "[n, start, dtype], MultiDiscrete, MultiBinary, Text, Dict or Tuple"
    )
