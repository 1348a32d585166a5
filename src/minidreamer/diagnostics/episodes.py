"""Where the episodes to study come from: the simulator, or a run's held-out data."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.wrappers import TimeLimit

from minidreamer.common.errors import UserError
from minidreamer.common.spec import Steps
from minidreamer.data import Dataset, Episode, held_out_episodes
from minidreamer.envs import Env
from minidreamer.envs.body import Body
from minidreamer.envs.spaces import Floats
from minidreamer.trained import Agent
from minidreamer.training.logged import as_steps, rows_of
from minidreamer.training.recording import record

# All in model steps. Images cost more to keep and to decode.
_ENOUGH, _ENOUGH_IMAGES = 4000, 1200
_MOST_LOGGED = 5  # times as many, where they need not be played
_LEAST_EPISODES, _MOST_EPISODES = 8, 200
_LEAST_STEPS, _MOST_VALUES = 64, 2**24  # steps × readings: wide observations get fewer steps


def gather(
    agent: Agent,
    env_args: Mapping[str, Any],
    data: str | Path | None = None,
    count: int | None = None,
) -> tuple[Steps[Floats], Body | None]:
    """Episodes that the agent has not learned from, end to end, and its body if it has one."""
    spec = agent.interface.spec
    enough = _ENOUGH_IMAGES if spec.image else _ENOUGH
    # A model may keep its numbers several times over, in its latents.
    fitting = max(_MOST_VALUES // (spec.readings + 3 * spec.numbers), _LEAST_STEPS)
    if data or not agent.config.data.simulator:
        if env_args:
            raise UserError(f"{agent.run} has no simulator, so --env-arg cannot apply.")
        rows = rows_of(held_out_episodes(agent, data)[:count])[
            : min(_MOST_LOGGED * enough, 2 * fitting)
        ]
        return as_steps(rows[: -1 if rows[-1][1] == 0 else None], agent), None
    with closing(agent.make_env(**env_args)) as env:
        episodes = _play(agent, env, min(enough, fitting), count)
        played = [as_steps(rows_of([x]), agent) for x in episodes]
        encode = agent.interface.observations.encode
        body = Body.of(env, lambda observation: encode(observation)[: spec.numbers])
    steps = Steps(*map(np.concatenate, zip(*played, strict=True)))
    return steps, body if body and body.readings() else None


def _play(agent: Agent, env: Env, enough: int, count: int | None) -> Iterator[Episode]:
    """The first episodes that `evaluate` plays, in model steps, cut at a quarter of `enough`."""
    policy, repeat, steps = agent.policy(), agent.action_repeat, 0
    cut = enough // 4 * repeat
    limited = TimeLimit(env, cut)
    for seed in range(count or _MOST_EPISODES):
        if not count and seed >= _LEAST_EPISODES and steps >= enough:
            break
        played = {"": record(limited, policy, seed, cut)}
        dataset = Dataset(env.observation_space, env.action_space, played)
        (episode,) = dataset.in_model_steps(repeat).episodes.values()
        steps += len(episode.actions)
        yield episode
