"""A trainer for a run: its environments tried, and its interface fitted or taken as stored."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

import gymnasium
import numpy as np

from minidreamer.config import Config
from minidreamer.data import Dataset, read_episodes
from minidreamer.envs import Env, EnvFactory, Interface, make_env
from minidreamer.envs.contract import Findings, examine, interface_of
from minidreamer.training.checkpoint import Checkpoint
from minidreamer.training.progress import say
from minidreamer.training.trainer import Trainer

SHARED = "since its copies drive one simulator"
_SAMPLED_EPISODES, _SAMPLES = 8, 25  # of each


def interface_for(config: Config, factory: EnvFactory | None) -> Interface:
    """How a new run with these settings will read its observations."""
    if config.data.simulator:
        return interface_of(config.env, factory)
    return fitted_to(read_episodes(config.data.path, most=_SAMPLED_EPISODES), config)


def fitted_to(logged: Dataset, config: Config) -> Interface:
    samples = (
        observations[t]
        for observations, *_ in list(logged.episodes.values())[:_SAMPLED_EPISODES]
        for t in np.unique(np.linspace(0, len(observations) - 1, _SAMPLES, dtype=int))
    )
    return Interface.fitted(spaces_of(logged), samples, config.env)


def spaces_of(dataset: Dataset) -> Env:
    """An environment that has the spaces of the data, and is never stepped."""
    env: Env = gymnasium.Env()
    env.observation_space, env.action_space = dataset.observation_space, dataset.action_space
    return env


@contextmanager
def open_trainer(
    config: Config, factory: EnvFactory | None, known: Checkpoint | Findings | None = None
) -> Iterator[Trainer]:
    """A new trainer whose environments are closed on the way out.

    The environment is tried first, unless that was done or the run has begun.
    """
    if isinstance(known, Checkpoint):
        interface = Interface.from_json(known.facts["interface"])
        shares_state = known.facts["envs"]["lends"]
    else:
        interface, shares_state, *_ = known or examine(config.env, factory)
    with ExitStack() as stack:
        count = 1 if shares_state else config.env.count + 1
        envs = [stack.enter_context(closing(make_env(config.env, factory))) for _ in range(count)]
        interface.require_fit(envs[0])
        trainer = Trainer(config, envs[1:] or envs, envs[0], interface)
        if shares_state:
            say(f"Note: one copy of {config.env.id} both trains and evaluates, {SHARED}.")
            trainer.spare_env = trainer.collector.lend()
        yield trainer
