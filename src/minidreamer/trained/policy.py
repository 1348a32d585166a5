"""Raw observations in, actions of the space out."""

from typing import Any

import numpy as np

from minidreamer.agent import Learner
from minidreamer.config.agent import PlannerSettings
from minidreamer.envs import Interface


class Policy:
    """Call it once for each simulator step, and `reset` it before each episode."""

    def __init__(
        self,
        learner: Learner,
        interface: Interface,
        repeat: int,
        seed: int,
        explore: bool,
        planner: PlannerSettings | None = None,
    ) -> None:
        self._actor = learner.actor(count=1, seed=seed, explore=explore, planner=planner)
        self._observations = interface.observations
        self._actions = interface.actions
        self._repeat = repeat
        self._first = np.ones(1, np.float32)
        self.reset()

    def reset(self) -> None:
        """Forget the episode so far."""
        self._first[0] = 1
        self._action = np.zeros((1, self._actions.size), np.float32)
        self._repeats_left = 0

    def __call__(self, observation: Any) -> Any:
        if not self._repeats_left:
            readings = self._observations.encode_finite(observation)
            self._action, _ = self._actor(readings[None], self._action, self._first)
            self._command = self._actions.decode(self._action)[0]
            self._first[0] = 0
            self._repeats_left = self._repeat
        self._repeats_left -= 1
        return self._command
