"""Raw observations in, actions of the space out."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from minidreamer.agent import Learner
from minidreamer.common.errors import UserError
from minidreamer.config.agent import PlannerSettings
from minidreamer.envs import Interface
from minidreamer.envs.spaces import Floats


class Repeating(ABC):
    """Call it once for each simulator step, and `reset` it before each episode."""

    def __init__(self, interface: Interface, repeat: int) -> None:
        self._interface, self._repeat, self.takes_mask = interface, repeat, interface.spec.masked
        self.reset()

    def reset(self) -> None:
        """Forget the episode so far."""
        self._action = np.zeros((1, self._interface.actions.size), np.float32)
        self._first, self._repeats_left = np.ones(1, np.float32), 0

    def __call__(self, observation: Any, mask: Any = None) -> Any:
        """`mask` has a 1 for each choice that is allowed, unless the observation holds it."""
        if mask is not None and not self.takes_mask:
            raise UserError("This agent was trained with no action mask, so it cannot heed one.")
        interface = self._interface
        if not self._repeats_left or interface.forbids(self._command, observation, mask):
            readings = interface.observations.encode_finite(observation, mask)
            self._action = self._choose(readings[None])
            self._command: Any = interface.actions.decode(self._action)[0]
            self._first[0], self._repeats_left = 0, self._repeat
        self._repeats_left -= 1
        return self._command

    @abstractmethod
    def _choose(self, readings: Floats) -> Floats:
        """[1, R] -> [1, A]"""


class Policy(Repeating):
    """An agent's. Call it once for each simulator step, and `reset` it before each episode."""

    def __init__(
        self,
        learner: Learner,
        interface: Interface,
        repeat: int,
        seed: int,
        explore: bool,
        planner: PlannerSettings | None = None,
    ) -> None:
        super().__init__(interface, repeat)
        self._actor = learner.actor(count=1, seed=seed, explore=explore, planner=planner)

    def _choose(self, readings: Floats) -> Floats:
        return self._actor(readings, self._action, self._first)[0]
