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
    facts = run.read("latest", config, lambda key: False).facts
    streams = (1 if facts.get("envs", {}).get("lends") else config.env.count) * (
        1 + config.replay.mirror
    )
    wanted = (
        min(_MOST_STEPS, _MOST_VALUES // interface.spec.readings) // streams * streams + streams
    )
    chunks, held = list[checkpoint.Arrays](), 0
    for start, stop in reversed(facts["replay"].get("chunks", [])):
        if held < wanted:
            saved = checkpoint.read(run.chunk_path(start, stop), lambda key: key != "steps/latent")
            chunks.insert(0, {key: x[held - wanted :] for key, x in saved.groups["steps"].items()})
            held += stop - start
    if not chunks:
        return None
    columns = {key: np.concatenate([chunk[key] for chunk in chunks]) for key in chunks[0]}
    if "pixels" in columns:
        columns["readings"] = np.hstack([columns["readings"], columns["pixels"]])
    by_time = (
        columns[key].reshape(len(columns[key]) // streams, streams, -1) for key in Steps._fields
    )
    readings, action, _, first, _ = (np.concatenate(x.swapaxes(0, 1)) for x in by_time)
    begun = first.reshape(streams, -1).cumsum(1).ravel() > 0
    first.reshape(streams, -1)[:, 0] = 1
    kept = begun if begun.mean() > 0.5 else slice(None)  # Episodes are whole, unless they are long.
    starts = np.flatnonzero(np.append(first[kept] > 0, True))
    record = Record(readings[kept], np.roll(action, -1, 0)[kept], np.diff(starts))
    return record if record.reach > 0 else None
