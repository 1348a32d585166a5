"""An episode in the environment's own terms, and the named arrays that store it."""

import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from minidreamer.common.errors import UserError
from minidreamer.envs.spaces import LARGEST, Leaf, Space, assemble, is_text, leaves

_PIECE = 2**20  # entries of a column that are held at a time while it is written


class Episode(NamedTuple):
    """Action t leads from observation t to observation t + 1, and earns reward t."""

    observations: Sequence[Any]  # n + 1 members of the observation space
    actions: Sequence[Any]  # n members of the action space
    rewards: Any  # [n]
    terminated: bool  # False if it was only cut, as by a time limit


class Dataset(NamedTuple):
    observation_space: Space
    action_space: Space
    episodes: dict[str, Episode]  # by where each came from

    def in_model_steps(self, repeat: int) -> Self:
        """Take `repeat` steps as one, with their rewards summed. They must share their action."""
        if repeat == 1:
            return self
        merged = {}
        for source, (observations, actions, rewards, terminated) in self.episodes.items():
            starts = np.arange(0, len(actions), repeat)
            for leaf in leaves(self.action_space):
                column = np.array([*map(leaf.pick, actions)])
                if not np.array_equal(column, column[starts].repeat(repeat, 0)[: len(column)]):
                    raise UserError(
                        f"{source}: its actions are not held for {repeat} steps each, as "
                        "env.action_repeat says. Set env.action_repeat=1."
                    )
            merged[source] = Episode(
                [observations[t] for t in (*starts, -1)],
                actions[::repeat],
                np.add.reduceat(rewards, starts),
                terminated,
            )
        return self._replace(episodes=merged)


class Column(NamedTuple):
    """An array that is given in pieces along its first axis."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    pieces: Iterator[NDArray[Any]]


def to_columns(
    episode: Episode, observation_space: Space, action_space: Space
) -> dict[str, Column]:
    """One for each leaf of the spaces but text, with time first. Checked as by `from_arrays`."""
    own = {"rewards": np.asarray(episode.rewards), "terminated": np.asarray(episode.terminated)}
    count, columns = len(_rewards(own)), {}
    _checked(own, "terminated", ())
    for root, space, values, rows in (
        ("observations", observation_space, episode.observations, count + 1),
        ("actions", action_space, episode.actions, count),
    ):
        for leaf in (leaf for leaf in leaves(space) if not is_text(leaf.space)):
            name, shape = leaf.dotted(root), (rows, *(leaf.space.shape or ()))
            types = set()
            for piece in _pieces(leaf, values):
                _require_shape(name, (len(values), *piece.shape[1:]), shape)
                types.add(_column({name: piece}, root, leaf, len(piece)).dtype)
            _require_shape(name, (len(values), *shape[1:]), shape)
            columns[name] = Column(shape, np.result_type(*types), _pieces(leaf, values))
    return columns | {name: Column(x.shape, x.dtype, iter([x])) for name, x in own.items()}


def from_arrays(
    arrays: Mapping[str, Any], observation_space: Space, action_space: Space
) -> Episode:
    """Raises `ValueError` unless every array has the length and the shape that it must."""
    rewards = _rewards(arrays)
    return Episode(
        _rows(arrays, "observations", observation_space, len(rewards) + 1),
        _rows(arrays, "actions", action_space, len(rewards)),
        rewards.astype(np.float64),
        bool(_checked(arrays, "terminated", ())),
    )


def _pieces(leaf: Leaf, values: Sequence[Any]) -> Iterator[NDArray[Any]]:
    rows = max(_PIECE // max(math.prod(leaf.space.shape or ()), 1), 1)
    for start in range(0, len(values), rows):
        yield np.array([leaf.pick(values[t]) for t in range(start, min(start + rows, len(values)))])


def _rewards(arrays: Mapping[str, Any]) -> NDArray[Any]:
    rewards = _checked(arrays, "rewards", None)
    if rewards.ndim != 1 or not len(rewards):
        raise ValueError(f"rewards has shape {rewards.shape}, not one number for each step")
    return rewards


def _column(arrays: Mapping[str, Any], root: str, leaf: Leaf, count: int) -> NDArray[Any]:
    name = leaf.dotted(root)
    column = _checked(arrays, name, (count, *(leaf.space.shape or ())))
    if not _within(column, leaf.space, bounded=root == "actions"):
        raise ValueError(f"{name} holds values outside {textwrap.shorten(str(leaf.space), 200)}")
    return column


def _rows(arrays: Mapping[str, Any], root: str, space: Space, count: int) -> Sequence[Any]:
    columns: list[Any] = [
        [""] * count if is_text(leaf.space) else _column(arrays, root, leaf, count)
        for leaf in leaves(space)
    ]
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return [assemble(space, iter(row)) for row in zip(*columns, strict=True)]
    return columns[0]  # type: ignore[no-any-return]


def _checked(arrays: Mapping[str, Any], name: str, shape: tuple[int, ...] | None) -> NDArray[Any]:
    if name not in arrays:
        raise ValueError(f"it has no array {name!r}, only {', '.join(arrays) or 'nothing'}")
    array = np.asarray(arrays[name])
    if shape is not None:
        _require_shape(name, array.shape, shape)
    size = math.nan
    if array.dtype.kind in "biuf":  # Both extremes are NaN if any entry is, and take no copy.
        size = max(-float(array.min(initial=0)), float(array.max(initial=0)))
    if not math.isfinite(size):
        raise ValueError(f"{name} holds values that are not finite numbers")
    if size > LARGEST:
        raise ValueError(f"{name} holds a value of size {size:.3g}, which float32 cannot hold")
    return array


def _require_shape(name: str, shape: tuple[int, ...], expected: tuple[int, ...]) -> None:
    if shape != expected:
        raise ValueError(
            f"{name} has shape {shape}, not {expected}. An episode of n rewards has n actions, "
            "n + 1 observations and one flag `terminated`"
        )


def _within(column: NDArray[Any], space: Space, bounded: bool) -> bool:
    """Many environments observe values past their own bounds, so only actions are `bounded`."""
    match space:
        case spaces.Box() if bounded:
            slack = 1e-6 * (space.high.astype(float) - space.low)  # for another precision
            return bool(((space.low - slack <= column) & (column <= space.high + slack)).all())
        case spaces.Discrete():
            index, count = column - space.start, np.asarray(space.n)
        case spaces.MultiDiscrete():
            index, count = column - space.start, space.nvec
        case spaces.MultiBinary():
            index, count = column, np.asarray(2)
        case _:
            return True
    return bool(((index >= 0) & (index < count) & (index % 1 == 0)).all())
