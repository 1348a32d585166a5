"""An episode in the environment's own terms, and the named arrays that store it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from minidreamer.envs.spaces import Space, assemble, is_text, leaves
from minidreamer.errors import UserError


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
        merged = {}
        for source, (observations, actions, rewards, terminated) in self.episodes.items():
            starts = np.arange(0, len(actions), repeat)
            for column in _columns("actions", self.action_space, actions).values():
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


def to_arrays(episode: Episode, observation_space: Space, action_space: Space) -> dict[str, Any]:
    """One array for each leaf of the spaces but text, with time as its first axis."""
    return {
        **_columns("observations", observation_space, episode.observations),
        **_columns("actions", action_space, episode.actions),
        "rewards": np.asarray(episode.rewards),
        "terminated": np.asarray(episode.terminated),
    }


def from_arrays(
    arrays: Mapping[str, Any], observation_space: Space, action_space: Space
) -> Episode:
    """Raises `ValueError` unless every array has the length and the shape that it must."""
    rewards = _checked(arrays, "rewards", None)
    if rewards.ndim != 1 or not len(rewards):
        raise ValueError(f"rewards has shape {rewards.shape}, not one number for each step")
    return Episode(
        _rows(arrays, "observations", observation_space, len(rewards) + 1),
        _rows(arrays, "actions", action_space, len(rewards)),
        rewards.astype(np.float64),
        bool(_checked(arrays, "terminated", ())),
    )


def _columns(root: str, space: Space, values: Sequence[Any]) -> dict[str, NDArray[Any]]:
    numeric = (leaf for leaf in leaves(space) if not is_text(leaf.space))
    return {leaf.dotted(root): np.array([*map(leaf.pick, values)]) for leaf in numeric}


def _rows(arrays: Mapping[str, Any], root: str, space: Space, count: int) -> Sequence[Any]:
    columns: list[Any] = []
    for leaf in leaves(space):
        if is_text(leaf.space):
            columns.append([""] * count)
            continue
        name = leaf.dotted(root)
        columns.append(column := _checked(arrays, name, (count, *(leaf.space.shape or ()))))
        if not _within(column, leaf.space, bounded=root == "actions"):
            raise ValueError(f"{name} holds values outside {leaf.space}")
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return [assemble(space, iter(row)) for row in zip(*columns, strict=True)]
    return columns[0]  # type: ignore[no-any-return]


def _checked(arrays: Mapping[str, Any], name: str, shape: tuple[int, ...] | None) -> NDArray[Any]:
    if name not in arrays:
        raise ValueError(f"it has no array {name!r}, only {', '.join(arrays) or 'nothing'}")
    array = np.asarray(arrays[name])
    if shape is not None and array.shape != shape:
        raise ValueError(
            f"{name} has shape {array.shape}, not {shape}. An episode of n rewards has n actions, "
            "n + 1 observations and one flag `terminated`"
        )
    if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise ValueError(f"{name} holds values that are not finite numbers")
    return array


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
