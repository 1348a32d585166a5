"""A run on a log with no rewards: it fits a plant, and stops when that gains no more."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from minidreamer.common.errors import UserError
from minidreamer.common.spec import Spec
from minidreamer.config import Config, resolve
from minidreamer.data import HELD_OUT, Dataset, Episode, read_episodes, store
from minidreamer.envs import Interface
from minidreamer.plant import Fit, Plant, Record
from minidreamer.plant.trial import Trial
from minidreamer.trained.coding import readings_of, vectors_of
from minidreamer.training import checkpoint
from minidreamer.training.checkpoint import Checkpoint
from minidreamer.training.run import Run, changes
from minidreamer.training.source import Check, Judgement, Source

MOST_COLUMNS, LEAST_STEPS = 512, 100
_MOST_HELD_OUT = 100_000  # steps
_RECORD = "record.safetensors"  # the run's own copy of what it trains on


def for_plant(config: Config) -> Config:
    """The settings, provided that none of them is meant for an agent."""
    applies = re.compile(r"(env|data)\..*|training\.(?!start_from|device).*")
    for key, *_ in changes(Config(), config, applies):
        raise UserError(
            f"{key} does not apply: with no rewards or no data.policy, a log trains a plant model, "
            "which sizes itself and learns on the CPU. Leave it out, with any preset or --from."
        )
    return resolve(config.table(), {"data": {"policy": False}})


def is_small(spec: Spec) -> bool:
    """Whether a plant model can take it."""
    return not (spec.image or spec.masked) and spec.readings + spec.actions <= MOST_COLUMNS


def record_of(interface: Interface, episodes: Iterable[Episode]) -> Record:
    episodes = list(episodes)
    lengths = np.array([len(episode.observations) for episode in episodes])
    readings = np.empty((lengths.sum(), interface.spec.readings), np.float32)
    actions = np.empty((lengths.sum(), interface.spec.actions), np.float32)
    for end, (observations, taken, *_) in zip(lengths.cumsum(), episodes, strict=True):
        start = end - len(observations)
        readings[start:end] = readings_of(interface, observations)
        actions[start : end - 1] = vectors_of(interface, taken)
        actions[end - 1] = actions[end - 2]  # It leads nowhere.
    return Record(readings, actions, lengths)


def stored_record(run: Path) -> Record:
    with checkpoint.taking_in(run / _RECORD):
        return Record(**checkpoint.read(run / _RECORD).groups["record"])


class Fitting(Source):
    """A step is an update. The log's tail is held out, and chooses nothing."""

    score_name = "validation error"

    def __init__(
        self, config: Config, interface: Interface, plant: Plant, record: Record, held_out: Dataset
    ) -> None:
        super().__init__(config, interface, Path(config.data.path).name)
        self._record, self._held_out = record, held_out
        episodes = held_out.in_model_steps(config.env.action_repeat).episodes.values()
        self._exam = plant.scaled(record_of(interface, episodes))
        self._fit = Fit(plant, record, config.training.seed)

    @classmethod
    def begun(cls, config: Config, interface: Interface, logged: Dataset) -> Fitting:
        spec, path = interface.spec, config.data.path
        if not is_small(spec):
            raise UserError(
                f"A log with no rewards can have up to {MOST_COLUMNS} readings and actions, and no "
                f"images or masks. {path} has {spec.readings + spec.actions:,}. Choose fewer, or "
                "log rewards."
            )
        repeat, steps = config.env.action_repeat, logged.steps
        if steps < LEAST_STEPS * repeat:
            raise UserError(f"{path} has {steps} whole steps. A model takes {LEAST_STEPS} or more.")
        kept, held_out = logged.split(min(config.data.held_out * steps, _MOST_HELD_OUT), repeat)
        record = record_of(interface, kept.in_model_steps(repeat).episodes.values())
        plant = Plant.begun(record, config.training.seed)
        return cls(config, interface, plant, record, held_out)

    @classmethod
    def resumed(cls, config: Config, run: Run, state: Checkpoint) -> Fitting:
        with checkpoint.taking_in(run.checkpoint_path("latest")):
            interface = Interface.from_json(state.facts["interface"])
            plant = Plant.from_weights(state.groups["learner"], config.training.seed)
        return cls(
            config, interface, plant, stored_record(run.path), read_episodes(run.path / HELD_OUT)
        )

    @property
    def steps(self) -> int:
        return self.updates

    @property
    def updates(self) -> int:
        return self._fit.progress.updates

    @property
    def metrics(self) -> dict[str, float]:
        return self._fit.metrics

    def describe(self) -> str:
        counts = f"{self._fit.parameter_count:,} parameters, {len(self._record):,} rows"
        return f"{counts} and {len(self._exam):,} held out. With no rewards, it learns no policy"

    def prepare(self, run: Run) -> None:
        store(self._held_out, run.path / HELD_OUT)
        if not (path := run.path / _RECORD).exists():
            arrays = {x: getattr(self._record, x) for x in ("readings", "actions", "lengths")}
            checkpoint.write(path, Checkpoint({"record": arrays}, {}))

    def advance(self) -> None:
        self._fit.update()
        self._note_if_done()

    def _note_if_done(self) -> None:
        """A number of steps is the user's to choose. Time only sets a bound."""
        self.is_exhausted = self._fit.is_done and not self.config.training.steps

    def judge(self, check: Check) -> Judgement:
        plant, error = self._fit.result(), self._fit.validation_error
        row = {f"{HELD_OUT}/{name}": x for name, x in Trial(plant, self._exam).summary().items()}
        self.tally.scores.clear()
        self.tally.scores.append(error)
        return Judgement(-error, {"validation/error": error} | row, plant.weights(), self.updates)

    def verdict(self, best: float) -> str:
        trial = Trial(self._fit.result(), self._exam)
        error, linear = trial.rms(trial.guess), trial.rms(trial.linear)
        return (
            f"In free runs on the held-out tail it errs by {error:.3g} deviations of the readings, "
            f"and a linear model by {linear:.3g}."
        )

    def state(self) -> Checkpoint:
        arrays, progress = self._fit.state()
        return Checkpoint(
            {"learner": self._fit.result().weights(), "fit": arrays}, {"fit": progress}
        )

    def load(self, state: Checkpoint) -> None:
        self._fit.load(state.groups["fit"], state.facts["fit"])
        self._note_if_done()
