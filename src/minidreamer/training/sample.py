"""A few of a run's real steps, to start a model from and to check its spread on."""

from contextlib import suppress

import numpy as np

from minidreamer.common.spec import Steps
from minidreamer.config import Config
from minidreamer.data import HELD_OUT, VALIDATION, read_episodes
from minidreamer.envs import Interface
from minidreamer.plant import Record
from minidreamer.training import checkpoint
from minidreamer.training.fitting import record_of
from minidreamer.training.run import Run
from minidreamer.training.stored_steps import newest_columns

_MOST_STEPS, _MOST_VALUES, _MOST_EPISODES = 20_000, 2**24, 200


def sample_of(run: Run, config: Config, interface: Interface) -> Record | None:
    """Those that it did not train on if it has any, or else the newest. None if it kept none."""
    for name in (VALIDATION, HELD_OUT):
        if (path := run.path / name).is_dir():
            logged = read_episodes(path, _MOST_EPISODES).in_model_steps(config.env.action_repeat)
            return record_of(interface, logged.episodes.values())
    return newest_steps(run, config, interface)


def newest_steps(run: Run, config: Config, interface: Interface) -> Record | None:
    """Of its replay. A run that was passed on without that still predicts and controls."""
    with suppress(checkpoint.Unreadable):
        return _newest_steps(run, config, interface)
    return None


def _newest_steps(run: Run, config: Config, interface: Interface) -> Record | None:
    values = min(_MOST_STEPS * interface.spec.readings, _MOST_VALUES)
    columns, _ = newest_columns(run, config, values)
    if not columns:
        return None
    if "pixels" in columns:
        columns["readings"] = np.concatenate([columns["readings"], columns["pixels"]], -1)
    length, streams = columns["first"].shape
    by_time = (columns[key].reshape(length, streams, -1) for key in Steps._fields)
    readings, action, _, first, _ = (np.concatenate(x.swapaxes(0, 1)) for x in by_time)
    begun = first.reshape(streams, -1).cumsum(1).ravel() > 0
    first.reshape(streams, -1)[:, 0] = 1
    kept = begun if begun.mean() > 0.5 else slice(None)  # Episodes are whole, unless they are long.
    starts = np.flatnonzero(np.append(first[kept] > 0, True))
    record = Record(readings[kept], np.roll(action, -1, 0)[kept], np.diff(starts))
    return record if record.reach > 0 else None
