"""Where the episodes to study come from: the simulator, or a run's held-out data."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

from gymnasium.wrappers import TimeLimit

from minidreamer.data import Dataset, Episode, held_out_episodes
from minidreamer.envs import Env
from minidreamer.envs.body import Body
from minidreamer.errors import UserError
from minidreamer.trained import Agent
from minidreamer.training.recording import record

# All in model steps. Images cost more to keep and to decode.
_ENOUGH, _ENOUGH_IMAGES = 4000, 1200
_LEAST_EPISODES, _MOST_EPISODES = 8, 200


def gather(agent: Agent, env_args: Mapping[str, Any]) -> tuple[list[Episode], Body | None]:
    """Episodes in model steps that the agent has not learned from, and its body if it has one."""
    spec = agent.interface.spec
    enough = _ENOUGH_IMAGES if spec.image else _ENOUGH
    if not agent.config.data.simulator:
        if env_args:
            raise UserError(f"{agent.run} has no simulator, so --env-arg cannot apply.")
        episodes: list[Episode] = []
        for episode in held_out_episodes(agent):
            if _steps(episodes) < 5 * enough:
                episodes.append(episode)
        return episodes, None
    with closing(agent.make_env(**env_args)) as env:
        episodes = _play(agent, env, enough)
        encode = agent.interface.observations.encode
        body = Body.of(env, lambda observation: encode(observation)[: spec.numbers])
    return episodes, body if body and body.readings() else None


def _play(agent: Agent, env: Env, enough: int) -> list[Episode]:
    """The first episodes that `evaluate` plays, each cut at a quarter of `enough`."""
    policy, repeat = agent.policy(), agent.action_repeat
    cut = enough // 4 * repeat
    limited, episodes = TimeLimit(env, cut), list[Episode]()
    for seed in range(_MOST_EPISODES):
        if seed >= _LEAST_EPISODES and _steps(episodes) >= enough:
            break
        played = {"": record(limited, policy, seed, cut)}
        dataset = Dataset(env.observation_space, env.action_space, played)
        episodes += dataset.in_model_steps(repeat).episodes.values()
    return episodes


def _steps(episodes: list[Episode]) -> int:
    return sum(len(episode.actions) for episode in episodes)
