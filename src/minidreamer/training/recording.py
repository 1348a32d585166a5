"""Keeping the episodes that a policy plays."""

from copy import deepcopy
from typing import Any

import gymnasium

from minidreamer.data import Episode
from minidreamer.envs import Env
from minidreamer.envs.collector import finite_reward
from minidreamer.training.evaluation import Player, play


class _Recorder(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Copies what it sees, since some environments return the same array at every step."""

    def reset(self, **arguments: Any) -> Any:
        observation, info = self.env.reset(**arguments)
        self.observations, self.actions = [deepcopy(observation)], list[Any]()
        self.rewards: list[float] = []
        return observation, info

    def step(self, action: Any) -> Any:
        self.actions.append(deepcopy(action))
        observation, reward, *rest = self.env.step(action)
        self.observations.append(deepcopy(observation))
        self.rewards.append(finite_reward(reward))
        return observation, reward, *rest


def record(env: Env, policy: Player, seed: int, cut: int) -> Episode:
    recorder = _Recorder(env)
    terminated = play(recorder, policy, seed, cut).terminated
    return Episode(recorder.observations, recorder.actions, recorder.rewards, terminated)
