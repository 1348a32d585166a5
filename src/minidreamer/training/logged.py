"""Learning from logged episodes: as a warm start, or with no simulator at all."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from minidreamer.common.errors import UserError
from minidreamer.common.spec import BRIGHTEST, Steps
from minidreamer.config import Config
from minidreamer.data import (
    HELD_OUT,
    VALIDATION,
    Dataset,
    Episode,
    read_episodes,
    store,
)
from minidreamer.envs import Env, Interface
from minidreamer.envs.contract import interface_of
from minidreamer.envs.origin import Origin
from minidreamer.envs.spaces import Floats, with_spaces
from minidreamer.trained import Agent
from minidreamer.training.checkpoint import Checkpoint
from minidreamer.training.fitting import Fitting
from minidreamer.training.progress import say, track
from minidreamer.training.run import Run
from minidreamer.training.source import AgentSource, Check, Judgement, Source
from minidreamer.training.starting import inherited_interface
from minidreamer.training.stored_steps import read_log
from minidreamer.training.trainer import Trainer

type _Row = tuple[Episode, int]  # an observation, by its number within its episode

SAMPLED_EPISODES, _SAMPLES = 8, 25  # of each
_WINDOWS = 128  # stretches of held-out episodes that judge the model
_WINDOW_ACTIONS = 10  # The first half is seen, and the second half is imagined.


def fitted_to(logged: Dataset, config: Config) -> Interface:
    samples = (
        observations[t]
        for observations, *_ in list(logged.episodes.values())[:SAMPLED_EPISODES]
        for t in np.unique(np.linspace(0, len(observations) - 1, _SAMPLES, dtype=int))
    )
    return Interface.fitted(spaces_of(logged), samples, config.env)


def spaces_of(dataset: Dataset) -> Env:
    return with_spaces(dataset.observation_space, dataset.action_space)


def read_for(config: Config, origin: Origin, most: int | None = None) -> Dataset:
    """The run's log. One that states no spaces takes those of the run's environment, if any."""
    logged = read_log(config, most)
    if logged.guessed and config.env.id:
        interface = interface_of(config.env, origin)
        return in_spaces_of(interface, logged, config)
    return logged


def in_spaces_of(interface: Interface, logged: Dataset, config: Config) -> Dataset:
    try:
        if logged.guessed:
            return logged.within(interface.observations.space, interface.actions.space)
        interface.require_fit(spaces_of(logged))
    except (UserError, ValueError) as error:
        raise UserError(
            f"{config.data.path} was not logged in the spaces of {config.env.id}.\n{error}"
        ) from None
    return logged


def logged_source(run: Run, config: Config, origin: Origin, state: Checkpoint | None) -> Source:
    if state and not config.data.policy:
        return Fitting.resumed(config, run, state)
    if state:
        interface = Interface.from_json(state.facts["interface"])
        return Logged(Trainer(config, interface, config.env.count), _stored_aside(run))
    logged = read_for(config, origin)
    interface = inherited_interface(config, fitted_to(logged, config))
    if not config.data.policy:
        _show_notes(logged)
        return Fitting.begun(config, interface, logged)
    logged, kept = _set_aside(logged, config)
    source = Logged(Trainer(config, interface, config.env.count), kept)
    fill(source.trainer, logged)
    return source


def _show_notes(logged: Dataset) -> None:
    for note in logged.notes:
        say(f"Note: {note}.")


class Logged(AgentSource):
    """With no simulator a step is an update.

    The `VALIDATION` episodes choose the best model. Those that are `HELD_OUT` choose nothing, so
    their error is fair to report.
    """

    score_name = "validation error"

    def __init__(self, trainer: Trainer, kept: dict[str, Dataset]) -> None:
        super().__init__(trainer, Path(trainer.config.data.path).name)
        self._kept = kept
        self._exams = {name: _Exam(dataset, trainer) for name, dataset in kept.items()}

    @property
    def steps(self) -> int:
        return self.updates

    def prepare(self, run: Run) -> None:
        for name, dataset in self._kept.items():
            store(dataset, run.path / name)

    def verdict(self, best: float) -> str:
        return f"The best evaluation had a validation error of {-best:.3f}."

    def advance(self) -> None:
        self.trainer.update()

    def judge(self, check: Check) -> Judgement:
        row: dict[str, float] = {}
        for name, exam in self._exams.items():
            row[f"{name}/error"], row[f"{name}/no_change_error"] = exam.errors()
        error = row[f"{VALIDATION if VALIDATION in self._exams else HELD_OUT}/error"]
        self.tally.scores.clear()
        self.tally.scores.append(error)
        return Judgement(-error, row, self.trainer.learner.weights(), self.updates)


class _Exam:
    """Fixed stretches of episodes, on which a model is judged again and again."""

    def __init__(self, dataset: Dataset, trainer: Trainer) -> None:
        self._learner = trainer.learner
        episodes = dataset.in_model_steps(trainer.config.env.action_repeat).episodes.values()
        rows = list(rows_of(episodes))
        ages = np.array([t for _, t in rows])
        size = min(_WINDOW_ACTIONS, int(ages.max()))
        ends = np.random.default_rng(0).permutation(np.flatnonzero(ages >= size))[:_WINDOWS]
        windows = [as_steps(rows[end - size : end + 1], trainer) for end in ends]
        self._windows = Steps(*map(np.stack, zip(*windows, strict=True)))
        spread = self._windows.readings.std((0, 1), dtype=np.float64)
        spread[trainer.interface.spec.numbers :] = BRIGHTEST
        self._weights = 1 / np.where(spread > 0, spread, np.inf)

    def errors(self) -> tuple[float, float]:
        """Of the model, and of assuming no change."""
        readings, actions = self._windows.readings, self._windows.action[:, 1:]
        seen = actions.shape[1] // 2
        model = self._learner.foresight
        future = model.predict(readings[:, : seen + 1].swapaxes(0, 1), actions.swapaxes(0, 1))
        predicted = model.decode(future.latents).swapaxes(0, 1)
        error, unchanged = (
            float(np.mean(abs(guess - readings[:, seen + 1 :]) * self._weights))
            for guess in (predicted, readings[:, seen, None])
        )
        return error, unchanged


def _set_aside(logged: Dataset, config: Config) -> tuple[Dataset, dict[str, Dataset]]:
    """What is trained on, and what is not: the same whatever the run's seed.

    Whole episodes are drawn, unless the log is mostly one record. Then it is its tail.
    """
    episodes, share, repeat = dict(logged.episodes), config.data.held_out, config.env.action_repeat
    lengths = [len(episode.actions) for episode in episodes.values()]
    if len(lengths) < 3 or max(lengths) > sum(lengths) / 2:
        rest, held_out = logged.split(share * sum(lengths), repeat)
        rest, validation = rest.split(share * sum(lengths) / 2, repeat)
        return rest, {HELD_OUT: held_out, VALIDATION: validation}
    sources, kept = np.random.default_rng(0).permutation(list(episodes)).tolist(), {}
    count = int(np.clip(round(share * len(sources)), 1, len(sources) - 2))
    choosing = sources[count:-1][: math.ceil(count / 2)]
    for name, taken in ((HELD_OUT, sources[:count]), (VALIDATION, choosing)):
        kept[name] = logged._replace(episodes={each: episodes.pop(each) for each in taken})
    return logged._replace(episodes=episodes), kept


def _stored_aside(run: Run) -> dict[str, Dataset]:
    """A run of version 0.1.0 has no validation episodes, and goes on choosing as it did."""
    names = [HELD_OUT] + [VALIDATION] * (run.path / VALIDATION).exists()
    return {name: read_episodes(run.path / name) for name in names}


def fill(trainer: Trainer, logged: Dataset) -> None:
    """Lay the episodes end to end, and cut them into one equal piece for each stream."""
    config, replay, streams = trainer.config, trainer.replay, trainer.streams
    if not logged.has_rewards:
        raise UserError(
            f"{config.data.path} has no rewards, and a policy learns from those. In a table, name "
            "their column with --reward. Or leave TARGET out, and learn the model alone."
        )
    _show_notes(logged := in_spaces_of(trainer.interface, logged, config))
    rows = [*rows_of(logged.in_model_steps(config.env.action_repeat).episodes.values())]
    length = max(math.ceil(len(rows) / streams), config.replay.length)
    needed = length * streams
    if (stored := needed * trainer.views) > replay.capacity:
        raise UserError(
            f"{config.data.path} does not fit in the replay. Set replay.capacity={stored} or more."
        )
    actor = trainer.learner.actor(streams)
    for t in track(range(length), "Filling the replay"):
        # The last piece is topped up from the beginning.
        steps = as_steps([rows[at % len(rows)] for at in range(t, needed, length)], trainer)
        if not t:
            steps.first[:], steps.action[:], steps.reward[:] = 1, 0, 0
        trainer.store(steps, actor.watch(steps.readings, steps.action, steps.first))


def rows_of(episodes: Iterable[Episode]) -> Iterator[_Row]:
    return ((episode, t) for episode in episodes for t in range(len(episode.observations)))


def as_steps(rows: list[_Row], agent: Trainer | Agent) -> Steps[Floats]:
    """N rows -> Steps [N, ...], as the simulator would have given them."""
    env, interface = agent.config.env, agent.interface
    scale = 1 / env.action_repeat if env.repeat_reward == "mean" else 1
    # Filled row by row, since a list of large readings beside their array doubles the memory.
    readings = np.empty((len(rows), interface.spec.readings), np.float32)
    action = np.zeros((len(rows), interface.actions.size), np.float32)
    reward, first, terminal = np.zeros((3, len(rows)), np.float32)
    for at, ((observations, actions, rewards, terminated), t) in enumerate(rows):
        readings[at] = interface.observations.encode(observations[t])
        first[at], terminal[at] = t == 0, terminated and t == len(actions)
        if t:
            action[at] = interface.actions.encode(actions[t - 1])
            reward[at] = 0 if rewards is None else rewards[t - 1] * scale
    return Steps(readings, action, reward, first, terminal)
