"""Choosing the actions that are trained on."""

from enum import Enum, auto

import numpy as np
from numpy.typing import NDArray

from minidreamer.agent import Learner
from minidreamer.common.spec import Steps
from minidreamer.envs import Interface
from minidreamer.envs.spaces import Floats

LONGEST_HOLD = 30  # agent steps
BOLDNESS = 3  # Two held actions in three lie at a bound.


class Manner(Enum):
    RANDOM = auto()
    SEARCH = auto()  # random actions that are held for random times, and so go far
    ACTOR = auto()


class Explorer:
    """For N streams. `action` [N, A] is what each is to do next."""

    def __init__(
        self,
        learner: Learner,
        interface: Interface,
        count: int,
        random_share: float,
        rng: np.random.Generator,
    ) -> None:
        self.actor = learner.actor(count=count, seed=int(rng.integers(2**24)), explore=True)
        self.action = np.zeros((count, interface.spec.actions), np.float32)
        self.holds = np.zeros(count, int)  # steps left of a search's action
        self._interface, self._random_share, self._rng = interface, random_share, rng

    def see(self, steps: Steps[Floats], manner: Manner) -> Floats:
        """Take in steps [N, ...] and choose the next actions. Returns the latents [N, L]."""
        seen = steps.readings, steps.action, steps.first
        mask = self._interface.mask_in(steps.readings)
        if manner is Manner.ACTOR:
            self.action, latent = self.actor(*seen)
            if self._random_share:
                self._draw(self._rng.random(len(latent)) < self._random_share, mask)
            return latent
        if manner is Manner.RANDOM:
            self.action = self._interface.actions.random(len(self.action), self._rng, mask)
        else:
            self.action = steps.action.copy()
            due = (self.holds <= 0) | (steps.first > 0)
            if mask is not None:
                due |= self._interface.actions.forbidden(self.action, mask)
            self._draw(due, mask, BOLDNESS)
            self.holds[due] = LONGEST_HOLD ** self._rng.random(due.sum())
            self.holds -= 1
        return self.actor.watch(*seen)

    def _draw(self, due: NDArray[np.bool_], mask: Floats | None, boldness: int = 1) -> None:
        allowed = None if mask is None else mask[due]
        drawn = self._interface.actions.random(int(due.sum()), self._rng, allowed)
        self.action[due] = np.clip(drawn * boldness, -1, 1)
