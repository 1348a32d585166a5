"""Learning from logged episodes: as a warm start, or with no simulator at all."""

import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import gymnasium
import numpy as np

from minidreamer.config import Config
from minidreamer.data import HELD_OUT, Dataset, Episode, read_episodes, write_episodes
from minidreamer.envs import Env, EnvFactory
from minidreamer.envs.spaces import Floats
from minidreamer.errors import UserError
from minidreamer.spec import BRIGHTEST, Steps
from minidreamer.trained import Agent
from minidreamer.training.checkpoint import Checkpoint
from minidreamer.training.loop import Loop
from minidreamer.training.progress import track
from minidreamer.training.run import Run
from minidreamer.training.trainer import Trainer, open_trainer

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
            trainer = stack.enter_context(open_trainer(config, factory))
            loop = Loop(run, trainer)
        else:
            held_out = _hold_out(logged, config) if logged else read_episodes(run.path / HELD_OUT)
            stand_in = _spaces_of(held_out)
            trainer = Trainer(config, [stand_in] * config.env.count, stand_in)
            loop = OfflineLoop(run, trainer, held_out)
        if state:
            loop.load(state)
        elif logged:
            _fill(trainer, logged)
            del logged  # The replay has it now.
        yield loop


class OfflineLoop(Loop):
    """With no simulator a step is an update, and the best model predicts held-out steps best."""

    _score_name = "held-out error"

    def __init__(self, run: Run, trainer: Trainer, held_out: Dataset) -> None:
        super().__init__(run, trainer)
        self._held_out = held_out
        rows = rows_of(held_out.in_model_steps(self._repeat).episodes.values())
        ages = np.array([t for _, t in rows])
        size = min(_WINDOW_ACTIONS, int(ages.max()))
        ends = np.random.default_rng(0).permutation(np.flatnonzero(ages >= size))[:_WINDOWS]
        windows = [as_steps(rows[end - size : end + 1], trainer) for end in ends]
        self._windows = Steps(*map(np.stack, zip(*windows, strict=True)))
        spread = self._windows.readings.std((0, 1), dtype=np.float64)
        spread[trainer.interface.spec.numbers :] = BRIGHTEST
        self._weights = 1 / np.where(spread > 0, spread, np.inf)

    @property
    def _steps(self) -> int:
        return self._trainer.updates

    def train(self) -> None:
        if not (path := self._run.path / HELD_OUT).exists():
            observation_space, action_space, episodes = self._held_out
            with TemporaryDirectory(dir=path.parent) as scratch:
                partial = Path(scratch, HELD_OUT)
                write_episodes(partial, episodes.values(), observation_space, action_space)
                partial.rename(path)
        super().train()

    def _verdict(self) -> str:
        return f"The best evaluation had a held-out error of {-self._best_score:.3f}."

    def _iterate(self) -> None:
        self._trainer.update()

    def _evaluate(self, guarded: bool) -> None:
        self._log()
        readings, actions = self._windows.readings, self._windows.action[:, 1:]
        seen = actions.shape[1] // 2
        predicted, _, _ = self._trainer.learner.predict(
            readings[:, : seen + 1], actions[:, :seen], actions[:, seen:]
        )
        error, unchanged = (
            float(np.mean(abs(guess - readings[:, seen + 1 :]) * self._weights))
            for guess in (predicted, readings[:, seen, None])
        )
        self._keep_if_best(-error)
        self._scores.clear()
        self._scores.append(error)
        if guarded:
            self._evaluated_at = self._steps
        self._write({"held_out/error": error, "held_out/no_change_error": unchanged})


def _hold_out(logged: Dataset, config: Config) -> Dataset:
    """Take whole episodes out of `logged`: the same ones whatever the run's seed."""
    sources = np.random.default_rng(0).permutation(list(logged.episodes)).tolist()
    if len(sources) < 2:
        raise UserError(f"{config.data.path} has one episode; holding some out takes two or more.")
    count = np.clip(round(config.data.held_out * len(sources)), 1, len(sources) - 1)
    return logged._replace(episodes={each: logged.episodes.pop(each) for each in sources[:count]})


def _spaces_of(dataset: Dataset) -> Env:
    """An environment that has the spaces of the data, and is never stepped."""
    env: Env = gymnasium.Env()
    env.observation_space, env.action_space = dataset.observation_space, dataset.action_space
    return env


def _fill(trainer: Trainer, logged: Dataset) -> None:
    """Lay the episodes end to end, and cut them into one equal piece for each stream."""
    config, replay, streams = trainer.config, trainer.replay, trainer.config.env.count
    try:
        trainer.interface.require_fit(_spaces_of(logged))
    except UserError:
        raise UserError(
            f"{config.data.path} was not logged in the spaces of {config.env.id}.\n"
            f"It has observations {logged.observation_space} and actions {logged.action_space}."
        ) from None
    rows = rows_of(logged.in_model_steps(config.env.action_repeat).episodes.values())
    length = max(math.ceil(len(rows) / streams), config.replay.length)
    if (needed := length * streams) > replay.capacity:
        raise UserError(
            f"{config.data.path} does not fit in the replay. Set replay.capacity={needed} or more."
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
    steps = [
        (
            interface.observations.encode(observations[t]),
            interface.actions.encode(actions[t - 1]) if t else np.zeros(interface.actions.size),
            rewards[t - 1] * scale if t else 0,
            t == 0,
            terminated and t == len(actions),
        )
        for (observations, actions, rewards, terminated), t in rows
    ]
    return Steps(*(np.array(column, np.float32) for column in zip(*steps, strict=True)))
