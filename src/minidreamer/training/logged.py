"""Learning from logged episodes: as a warm start, or with no simulator at all."""

import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from minidreamer.common.errors import UserError
from minidreamer.common.files import new_folder
from minidreamer.common.spec import BRIGHTEST, Steps
from minidreamer.config import Config
from minidreamer.data import HELD_OUT, VALIDATION, Dataset, Episode, read_episodes, write_episodes
from minidreamer.envs import EnvFactory, Interface
from minidreamer.envs.spaces import Floats
from minidreamer.trained import Agent
from minidreamer.training.checkpoint import Checkpoint
from minidreamer.training.loop import Loop
from minidreamer.training.opening import fitted_to, open_trainer, spaces_of
from minidreamer.training.progress import track
from minidreamer.training.run import Run
from minidreamer.training.trainer import Trainer

type _Row = tuple[Episode, int]  # an observation, by its number within its episode

_WINDOWS = 128  # stretches of held-out episodes that judge the model
_WINDOW_ACTIONS = 10  # The first half is seen, and the second half is imagined.


@contextmanager
def open_loop(
    run: Run, config: Config, factory: EnvFactory | None, state: Checkpoint | None = None
) -> Iterator[Loop]:
    """The loop that `config` asks for: at `state`, or at its start. Nothing is written yet."""
    logged = read_episodes(config.data.path) if config.data.path and not state else None
    with ExitStack() as stack:
        if config.data.simulator:
            trainer = stack.enter_context(open_trainer(config, factory, state))
            loop = Loop(run, trainer)
        else:
            if state:
                interface = Interface.from_json(state.facts["interface"])
                kept = _stored_aside(run)
            else:
                assert logged
                interface, kept = fitted_to(logged, config), _set_aside(logged, config)
            stand_in = spaces_of(kept[HELD_OUT])
            trainer = Trainer(config, [stand_in] * config.env.count, stand_in, interface)
            loop = OfflineLoop(run, trainer, kept)
        if state:
            loop.load(state)
        elif logged:
            _fill(trainer, logged)
            del logged  # The replay has it now.
        yield loop


class OfflineLoop(Loop):
    """With no simulator a step is an update.

    The `VALIDATION` episodes choose the best model. Those that are `HELD_OUT` choose nothing, so
    their error is fair to report.
    """

    _score_name = "validation error"

    def __init__(self, run: Run, trainer: Trainer, kept: dict[str, Dataset]) -> None:
        super().__init__(run, trainer)
        self._kept = kept
        self._exams = {name: _Exam(dataset, trainer) for name, dataset in kept.items()}

    @property
    def _steps(self) -> int:
        return self._trainer.updates

    def train(self) -> None:
        for name, (observation_space, action_space, episodes) in self._kept.items():
            if not (path := self._run.path / name).exists():
                with new_folder(path) as partial:
                    write_episodes(partial, episodes.values(), observation_space, action_space)
        super().train()

    def _verdict(self) -> str:
        return f"The best evaluation had a validation error of {-self._best_score:.3f}."

    def _iterate(self) -> None:
        self._trainer.update()

    def _evaluate(self, guarded: bool) -> None:
        self._log()
        row: dict[str, float] = {}
        for name, exam in self._exams.items():
            row[f"{name}/error"], row[f"{name}/no_change_error"] = exam.errors()
        error = row[f"{VALIDATION if VALIDATION in self._exams else HELD_OUT}/error"]
        self._keep_if_best(-error)
        self._scores.clear()
        self._scores.append(error)
        if guarded:
            self._evaluated_at = self._steps
        self._write(row)


class _Exam:
    """Fixed stretches of episodes, on which a model is judged again and again."""

    def __init__(self, dataset: Dataset, trainer: Trainer) -> None:
        self._learner = trainer.learner
        rows = rows_of(dataset.in_model_steps(trainer.config.env.action_repeat).episodes.values())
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


def _set_aside(logged: Dataset, config: Config) -> dict[str, Dataset]:
    """Take episodes out of `logged`: the same ones whatever the run's seed."""
    episodes = logged.episodes
    sources = np.random.default_rng(0).permutation(list(episodes)).tolist()
    if len(sources) < 2:
        raise UserError(f"{config.data.path} has one episode; holding some out takes two or more.")
    count = int(np.clip(round(config.data.held_out * len(sources)), 1, max(len(sources) - 2, 1)))
    held_out = {each: episodes.pop(each) for each in sources[:count]}
    if len(episodes) > 1:
        choosing = sources[count:][: min(math.ceil(count / 2), len(episodes) - 1)]
        validation = {each: episodes.pop(each) for each in choosing}
    else:
        source = sources[-1]
        episodes[source], tail = _cut_tail(source, episodes[source], config.env.action_repeat)
        validation = {source: tail}
    kept = {HELD_OUT: held_out, VALIDATION: validation}
    return {name: logged._replace(episodes=each) for name, each in kept.items()}


def _cut_tail(source: str, episode: Episode, repeat: int) -> tuple[Episode, Episode]:
    """Into its first four fifths and the rest, between two model steps."""
    observations, actions, rewards, terminated = episode
    if not (at := math.ceil(len(actions) / repeat) * 4 // 5 * repeat):
        raise UserError(f"{source} is too short both to train on and to validate. Log more.")
    head = Episode(observations[: at + 1], actions[:at], rewards[:at], False)
    return head, Episode(observations[at:], actions[at:], rewards[at:], terminated)


def _stored_aside(run: Run) -> dict[str, Dataset]:
    """A run of version 0.1.0 has no validation episodes, and goes on choosing as it did."""
    names = [HELD_OUT] + [VALIDATION] * (run.path / VALIDATION).exists()
    return {name: read_episodes(run.path / name) for name in names}


def _fill(trainer: Trainer, logged: Dataset) -> None:
    """Lay the episodes end to end, and cut them into one equal piece for each stream."""
    config, replay, streams = trainer.config, trainer.replay, trainer.collector.count
    try:
        trainer.interface.require_fit(spaces_of(logged))
    except UserError:
        raise UserError(
            f"{config.data.path} was not logged in the spaces of {config.env.id}.\n"
            f"It has observations {logged.observation_space} and actions {logged.action_space}."
        ) from None
    rows = rows_of(logged.in_model_steps(config.env.action_repeat).episodes.values())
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


def rows_of(episodes: Iterable[Episode]) -> list[_Row]:
    return [(episode, t) for episode in episodes for t in range(len(episode.observations))]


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
            action[at], reward[at] = (
                interface.actions.encode(actions[t - 1]),
                rewards[t - 1] * scale,
            )
    return Steps(readings, action, reward, first, terminal)
