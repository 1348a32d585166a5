"""A run's replay as logged episodes, for another run to learn from."""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from minidreamer.common.errors import UserError
from minidreamer.config import Config, Table
from minidreamer.data import Dataset, Episode, read_logged
from minidreamer.envs import Interface
from minidreamer.envs.spaces import assemble, leaves
from minidreamer.training import checkpoint
from minidreamer.training.checkpoint import Arrays
from minidreamer.training.run import Run

_MOST_VALUES = 2**26  # readings, where a sample will do


def run_at(path: str) -> Run | None:
    run = Run(Path(path))
    return run if path and run.config_path.is_file() else None


def storage_settings(run: Run) -> Table:
    """What its replay lacks, the readings left out and the steps of a repeat, stays left out."""
    return {"env": run.config().env.model_dump(include={"readings", "action_repeat"})}


def read_log(config: Config, most: int | None = None) -> Dataset:
    """What `data.path` names, be it a log or a run: all of it, or a sample of `most` episodes."""
    if run := run_at(config.data.path):
        return stored_steps(run, config, _MOST_VALUES if most else sys.maxsize)
    return read_logged(config.data, most)


def newest_columns(run: Run, config: Config, values: int) -> tuple[Arrays, int]:
    """Its own newest steps [T, N, ...], of about so many readings, and how many of the N are real.

    The others are mirror images.
    """
    facts = run.latest_facts(config)
    chunks = list[Arrays]()
    with checkpoint.taking_in(run.replay_path):
        if not (spans := facts["replay"].get("chunks")):
            return {}, 0
        width = facts["streams"] * (1 + config.replay.mirror)
        rows = values // Interface.from_json(facts["interface"]).spec.readings // width + 1
        oldest = max(spans[-1][1] - rows * width, facts["rehearsed"][0])
        for start, stop in spans:
            if stop > oldest:
                saved = checkpoint.read(run.chunk_path(start, stop), lambda x: x != "steps/latent")
                chunks.append(
                    {k: x[max(oldest - start, 0) :] for k, x in saved.groups["steps"].items()}
                )
        columns = {}
        for name in list(chunks[0]) if chunks else ():
            column = np.concatenate([chunk.pop(name) for chunk in chunks])
            columns[name] = column.reshape(len(column) // width, width, *column.shape[1:])
    return columns, facts["streams"]


def stored_steps(run: Run, config: Config, values: int = _MOST_VALUES) -> Dataset:
    """Its newest episodes, for a run with these settings."""
    stored = run.config()
    for key, value in storage_settings(run)["env"].items():
        if value not in ("all", wanted := getattr(config.env, key)):
            raise UserError(
                f"{run.name} stored its steps with env.{key} = {value!r}, not {wanted!r}."
            )
    columns, streams = newest_columns(run, stored, values)
    interface = Interface.from_json(run.latest_facts(stored)["interface"])
    episodes = {
        f"{run.name}, copy {stream}, episode {number}": episode
        for stream in range(streams if columns else 0)
        for number, episode in enumerate(
            _episodes({name: x[:, stream] for name, x in columns.items()}, stored, interface)
        )
    }
    if not episodes:
        raise UserError(f"{run.name} has stored no steps.")
    return Dataset(interface.observations.space, interface.actions.space, episodes)


def beginnings(dataset: Dataset, steps: int, longest: int) -> Dataset:
    """The beginnings of some episodes, of about so many actions in all."""
    kept, names = {}, list(dataset.episodes)
    for at in np.random.default_rng(0).permutation(len(names)):
        episode = dataset.episodes[names[at]]
        if (count := min(len(episode.actions), longest, steps)) > 0:
            is_ended = episode.terminated and count == len(episode.actions)
            parts = episode.observations[: count + 1], episode.actions[:count]
            kept[names[at]] = Episode(*parts, episode.rewards[:count], is_ended)
            steps -= count
    return dataset._replace(episodes=kept)


def _episodes(columns: Arrays, config: Config, interface: Interface) -> Iterator[Episode]:
    """Of one stream."""

    def action(row: int) -> Any:
        return interface.actions.decode(columns["action"][row, None])[0]

    repeat, first = config.env.action_repeat, columns["first"]
    for rows in np.split(np.arange(len(first)), np.flatnonzero(first)):
        if len(rows) > 1:
            acted = rows[1:].repeat(repeat)  # Each model step is spread over its repeats.
            yield Episode(
                _Lazy(partial(_observation, columns, interface), np.append(rows[0], acted)),
                _Lazy(action, acted),
                columns["reward"][acted].astype(float) / config.env.reward_scale / repeat,
                bool(columns["terminal"][rows[-1]]),
            )


def _observation(columns: Arrays, interface: Interface, row: int) -> Any:
    parts = [columns[name][row, None] for name in ("readings", "pixels") if name in columns]
    decoded, space = interface.observations.decode(np.hstack(parts)), interface.observations.space

    def values() -> Iterator[Any]:
        for leaf in leaves(space):
            if (column := leaf.pick(decoded)) is None:
                yield ""  # text
                continue
            value = np.where(np.isnan(column[0]), getattr(leaf.space, "start", 0), column[0])
            is_whole = not np.issubdtype(leaf.space.dtype, np.floating)
            yield (np.rint(value) if is_whole else value).astype(leaf.space.dtype)

    return assemble(space, values())


class _Lazy(Sequence[Any]):
    """Decoded images would take many times the replay's memory."""

    def __init__(self, make: Callable[[int], Any], rows: Any) -> None:
        self._make, self._rows = make, rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, at: Any) -> Any:
        rows = self._rows[at]
        return _Lazy(self._make, rows) if isinstance(at, slice) else self._make(rows)
