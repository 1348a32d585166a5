"""Rows end to end, as tables and flat arrays hold them, cut into episodes."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from minidreamer.data.episodes import Dataset, Episode
from minidreamer.envs.spaces import Space

_MOST_CHOICES = 256


class Rows(NamedTuple):
    """Action t is taken on seeing observation t, and earns reward t. NaN marks what is missing."""

    observations: Any  # [N, ...]
    actions: Any  # [N, ...]
    rewards: Any  # [N], or None
    terminal: Any = None  # [N], whether the episode ended on arriving at this observation

    def dataset(self, source: str, follows: Any, notes: list[str]) -> Dataset:
        """`follows` [N - 1] says whether row t + 1 comes of row t. Episodes are views of rows."""
        seen, whole = _is_whole(self.observations), _is_whole(self.actions)
        if self.rewards is not None:
            whole &= _is_whole(self.rewards)
        steps = follows & seen[:-1] & whole[:-1] & seen[1:]
        edges = np.flatnonzero(np.diff(steps, prepend=False, append=False)).reshape(-1, 2)
        if not len(edges):
            causes = "".join(f"; {note}" for note in notes)
            raise ValueError(f"no two whole rows of one episode follow each other{causes}")
        episodes = {
            f"{source}, piece {number}": Episode(
                self.observations[start : stop + 1],
                self.actions[start:stop],
                None if self.rewards is None else self.rewards[start:stop],
                self.terminal is not None and bool(self.terminal[stop]),
            )
            for number, (start, stop) in enumerate(edges.tolist(), 1)
        }
        found = _observation_space(self.observations), _action_space(self.actions, steps)
        return Dataset(
            *found, episodes, [f"{Path(source).name}: {note}" for note in notes], guessed=True
        )


def _is_whole(column: Any) -> Any:
    return np.isfinite(column).reshape(len(column), -1).all(1)


def _observation_space(observations: Any) -> Space:
    if observations.dtype == np.uint8:
        return spaces.Box(0, 255, observations.shape[1:], np.uint8)
    return spaces.Box(-np.inf, np.inf, observations.shape[1:], np.float32)


def _action_space(actions: Any, taken: Any) -> Space:
    """No more than what was logged."""
    actions = actions[:-1][taken]
    low, high = actions.min(0), actions.max(0)
    if (low == high).all():
        raise ValueError("its actions never change, so what they do cannot be learned")
    if actions.ndim == 1 and actions.dtype.kind in "iu" and int(high) - int(low) < _MOST_CHOICES:
        return spaces.Discrete(int(high) - int(low) + 1, start=int(low))
    return spaces.Box(np.array(low, np.float32), np.array(high, np.float32))
