"""Keeping the episodes that a policy plays."""

from copy import deepcopy
from typing import Any

import gymnasium

from minidreamer.data import Episode
from minidreamer.data.packed import Packed
from minidreamer.envs import Env, calls
from minidreamer.training.evaluation import Player, play
from minidreamer.training.progress import say


class _Recorder(gymnasium.Wrapper[Any, Any, Any, Any]):
    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        observation, info = calls.reset(self.env, seed)
        self.observations, self.actions, self.rewards = Packed(), list[Any](), list[float]()
        self.observations.append(observation)
        return observation, info

    def step(self, action: Any) -> Any:
        self.actions.append(deepcopy(action))
        observation, reward, *rest = calls.step(self.env, action)
        self.observations.append(observation)
        self.rewards.append(reward)
        return observation, reward, *rest


def record(env: Env, policy: Player, seed: int, cut: int) -> Episode:
    recorder = _Recorder(env)
    outcome = play(recorder, policy, seed, cut)
    if not (outcome.terminated or outcome.truncated):
        say(
            f"Note: the episode with seed {seed} was cut after {outcome.length:,} steps. To play "
            "longer, declare a limit: --env-arg max_episode_steps=N for an id, or a TimeLimit."
        )
    return Episode(recorder.observations, recorder.actions, recorder.rewards, outcome.terminated)
