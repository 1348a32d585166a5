"""Where the episodes to study come from: the simulator, or a run's held-out data."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np
from gymnasium.wrappers import TimeLimit

from minidreamer.common.spec import Steps
from minidreamer.data import Dataset, Episode
from minidreamer.diagnostics.free_runs import Log
from minidreamer.diagnostics.study import labels
from minidreamer.envs import Env
from minidreamer.envs.actions import Range
from minidreamer.envs.body import Body
from minidreamer.envs.spaces import Floats
from minidreamer.plant import Plant
from minidreamer.trained import Agent
from minidreamer.trained.models import AgentModel
from minidreamer.training.fitting import LEAST_STEPS, is_small, record_of, stored_record
from minidreamer.training.logged import as_steps, rows_of
from minidreamer.training.recording import record
from minidreamer.training.run import Run
from minidreamer.training.sample import newest_steps

# All in model steps. Images cost more to keep and to decode.
_ENOUGH, _ENOUGH_IMAGES = 4000, 1200
_MOST_LOGGED = 5  # times as many, where they need not be played
_LEAST_EPISODES, _MOST_EPISODES, _RIG_EPISODES = 8, 200, 2
_LEAST_STEPS, _MOST_VALUES = 64, 2**24  # steps × readings: wide observations get fewer steps


def logged_steps(agent: Agent, episodes: list[Episode]) -> Steps[Floats]:
    """As many of them as can be studied, end to end."""
    enough, fitting = _sizes(agent)
    rows = list(islice(rows_of(episodes), min(_MOST_LOGGED * enough, 2 * fitting)))
    return as_steps(rows[: -1 if rows[-1][1] == 0 else None], agent)


def played_steps(
    agent: Agent, env_args: Mapping[str, Any], count: int | None
) -> tuple[Steps[Floats], Body | None]:
    """Fresh episodes end to end, and the agent's body if it has one. A rig is not probed for it."""
    encode, body = agent.interface.observations.encode, None
    with closing(agent.make_env(**env_args)) as env:
        played = [as_steps([*rows_of([x])], agent) for x in _play(agent, env, count)]
        if not agent.config.env.rig:
            body = Body.of(env, lambda x: encode(x)[: agent.interface.spec.sensed])
    steps = Steps(*map(np.concatenate, zip(*played, strict=True)))
    return steps, body if body and body.readings() else None


def log_of(agent: Agent, episodes: list[Episode]) -> Log | None:
    """None if a linear model cannot be set beside the agent's: it has images, or too few steps."""
    interface, config, model = agent.interface, agent.config, agent.model
    if isinstance(plant := agent.learned, Plant):
        trained = stored_record(agent.run)
    else:
        newest = is_small(interface.spec) and newest_steps(Run(agent.run), config, interface)
        if not newest or (newest.lengths - 1).sum() < LEAST_STEPS:
            return None
        plant = Plant.begun(trained := newest, 0)
    names = [name for _, name in labels(interface.observations, config.data.observations)]
    actions, scale = list(config.data.actions), plant.facts.actions
    if len(actions) != interface.spec.actions:
        actions = [f"action[{at}]" for at in range(interface.spec.actions)]
    if isinstance(box := interface.actions.parts[0][1], Range) and box.size == len(actions):
        scale = np.array(scale * box.half + box.middle * [[1], [0]], np.float32)
    predictor = model.predict if isinstance(model, AgentModel) else None
    records = map(plant.scaled, (record_of(interface, episodes), trained))
    return Log(plant, predictor, next(records), next(records), names, actions, scale)


def _sizes(agent: Agent) -> tuple[int, int]:
    """The steps that are enough, and those that fit. Latents may hold numbers several times."""
    spec = agent.interface.spec
    fitting = max(_MOST_VALUES // (spec.readings + 3 * spec.numbers), _LEAST_STEPS)
    return _ENOUGH_IMAGES if spec.image else _ENOUGH, fitting


def _play(agent: Agent, env: Env, count: int | None) -> Iterator[Episode]:
    """The first episodes that `evaluate` plays, in model steps. Only a rig's are never cut."""
    policy, repeat, steps, enough = agent.policy(), agent.action_repeat, 0, min(_sizes(agent))
    if agent.config.env.rig:
        count, cut = count or _RIG_EPISODES, agent.config.training.eval_length
    else:
        env = TimeLimit(env, cut := enough // 4 * repeat)
    for seed in range(count or _MOST_EPISODES):
        if not count and seed >= _LEAST_EPISODES and steps >= enough:
            break
        played = {"": record(env, policy, seed, cut)}
        dataset = Dataset(env.observation_space, env.action_space, played)
        (episode,) = dataset.in_model_steps(repeat).episodes.values()
        steps += len(episode.actions)
        yield episode
