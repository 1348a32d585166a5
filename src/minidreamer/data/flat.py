"""One `.npz` or `.hdf5` file with all steps end to end, under our names or D4RL's."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.lib.npyio import NpzFile

from minidreamer.data.episodes import Dataset
from minidreamer.data.rows import Rows

_NAMES = {
    "observations": ("observations", "observation", "obs", "states"),
    "actions": ("actions", "action", "acts"),
    "rewards": ("rewards", "reward", "rews"),
    "terminated": ("terminated", "terminals", "terminations", "terminal", "dones", "done"),
    "truncated": ("truncated", "timeouts", "truncations"),
    "next": ("next_observations", "next_obs", "next_states"),
    "starts": ("episode_starts",),
}


@contextmanager
def _opened(path: Path) -> Iterator[Mapping[str, Any]]:
    with path.open("rb") as file:
        if path.suffix.lower() == ".npz":
            yield NpzFile(file, allow_pickle=False)
        else:
            import pyfive

            yield pyfive.File(file)


def _keys(stored: Mapping[str, Any]) -> dict[str, str]:
    """The name in the file of each array that it has."""
    folded = {key.lower(): key for key in stored}
    keys = {role: folded[x] for role, names in _NAMES.items() for x in names[::-1] if x in folded}
    for role in {"observations", "actions"} - keys.keys():
        raise ValueError(f"it has no array {role!r}, only {', '.join(stored) or 'nothing'}")
    return keys


def has_rewards(path: Path) -> bool:
    with _opened(path) as stored:
        return "rewards" in _keys(stored)


def read_flat(path: Path) -> Dataset:
    with _opened(path) as stored:
        arrays = {role: _numbers(key, stored[key]) for role, key in _keys(stored).items()}
    observations, actions = arrays.pop("observations"), np.atleast_1d(arrays.pop("actions"))
    count, following, notes = len(actions), arrays.pop("next", None), []
    if observations.shape[:1] not in ((count,), (count + 1,)) or not count:
        raise ValueError(f"observations has shape {observations.shape}, for {count:,} actions")
    if "terminated" in arrays and not arrays["terminated"].ndim:  # one episode of ours
        arrays["terminated"] = (np.arange(count) == count - 1) & bool(arrays["terminated"])
    for role, array in arrays.items():
        if array.shape not in ((count,), (count, 1)):
            raise ValueError(f"{role} has shape {array.shape}, not one entry for each of {count:,}")
    terminated, truncated, starts = (
        arrays.get(role, np.zeros(count)).ravel() != 0
        for role in ("terminated", "truncated", "starts")
    )
    rewards = np.float64(arrays["rewards"]).ravel() if "rewards" in arrays else None
    if observations.ndim == 1:
        observations = observations[:, None]
    if actions.ndim == 1 and actions.dtype.kind == "f":
        actions = actions[:, None]
    ends = terminated | truncated | np.append(starts[1:], True)
    if following is not None:
        following = following.reshape(observations[:count].shape)
        # Where the next row is not what came next, an episode ended with no flag.
        ends[:-1] |= (following[:-1] != observations[1:count]).reshape(count - 1, -1).any(1)
        closed, last = ends, following[ends]
    else:
        closed = (np.arange(count) == count - 1) & (len(observations) > count)
        last = observations[count:]
    terminal, follows = terminated & ~closed, ~ends | closed
    if terminal.any():
        notes.append(
            "it has no next_observations, so each ending, with its reward, is a step early"
        )
        if rewards is not None:
            rewards[:-1] += np.where(terminal[1:], rewards[1:], 0)
    at = np.flatnonzero(closed) + 1  # Each last observation becomes a row of its own.
    rows = Rows(
        np.insert(observations[:count], at, last, 0),
        np.insert(actions, at, 0, 0),
        None if rewards is None else np.insert(rewards, at, 0),
        np.insert(terminal, at, terminated[closed]),
    )
    if missing := sum(np.count_nonzero(~np.isfinite(x)) for x in rows[:3] if x is not None):
        notes.append(f"it is cut wherever a value is not finite: {missing:,} in all")
    dataset = rows.dataset(str(path), np.insert(follows, at, False)[:-1], notes)
    space = dataset.action_space
    if isinstance(space, spaces.Box) and np.allclose([-space.low, space.high], 1, atol=0.01):
        return dataset._replace(action_space=spaces.Box(-1, 1, space.shape))
    return dataset


def _numbers(key: str, stored: Any) -> Any:
    array = np.asarray(stored[()] if stored.shape == () else stored[:])
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{key} holds {array.dtype}, not numbers")
    with np.errstate(over="ignore"):
        return array.astype(
            {"f": np.float32, "b": np.uint8}.get(array.dtype.kind, array.dtype), copy=False
        )
