"""Looking for a first reward, where the actor would have nothing to learn from."""

from typing import Any

import numpy as np

from minidreamer.agent.ranges import believed
from minidreamer.common.spec import Steps
from minidreamer.envs import Interface
from minidreamer.envs.spaces import Floats

LONGEST_HOLD = 30  # agent steps
BOLDNESS = 3  # Two held actions in three lie at a bound.
ENOUGH_EVENTS = 8
DENSE_SHARE = 0.05


class Search:
    """Random actions that are held for random times, and so go far.

    It lasts while the rewards say nothing about the state: while they are constant, or only a
    cost of effort. A task whose rewards do say something ends it before its first step.
    """

    def __init__(
        self, most_steps: int, interface: Interface, count: int, rng: np.random.Generator
    ) -> None:
        self._most_steps, self._actions, self._rng = most_steps, interface.actions, rng
        self._holds = np.zeros(count, int)  # steps left
        self.found = not most_steps
        self._has_looked = False

    def goes_on(self, steps: int) -> bool:
        self.found |= steps >= self._most_steps
        return self._has_looked and not self.found

    def look_at(self, steps: Steps[Floats]) -> None:
        """Steps [T, N, ...] of N streams."""
        self._has_looked = True
        self.found = self.found or has_signal(steps)

    def act(self, previous: Floats) -> Floats:
        """[N, A] -> [N, A]. A new episode, whose `previous` action is 0, gets a new one."""
        due, action = (self._holds <= 0) | ~previous.any(1), previous.copy()
        count = int(due.sum())
        action[due] = np.clip(self._actions.random(count, self._rng) * BOLDNESS, -1, 1)
        self._holds[due] = LONGEST_HOLD ** self._rng.random(count)
        self._holds -= 1
        return action

    def state(self) -> dict[str, Any]:
        return {"holds": self._holds.tolist(), "found": self.found, "looked": self._has_looked}

    def load(self, state: dict[str, Any]) -> None:
        self._holds[:] = state["holds"]
        self.found, self._has_looked = state["found"], state["looked"]


def has_signal(steps: Steps[Floats]) -> bool:
    """Whether steps [T, N, ...] hold enough ends, or rewards that their action does not explain."""
    taken = steps.first == 0
    actions = steps.action[taken].astype(float)
    rewards = steps.reward[taken].astype(float).clip(*believed(steps.reward[taken]))
    if len(actions) < 2 * (1 + 3 * actions.shape[1]):  # Effort alone would fit so few rewards.
        return True
    effort = np.hstack([np.ones((len(actions), 1)), actions, abs(actions), actions**2])
    surprises = abs(rewards - effort @ np.linalg.lstsq(effort, rewards)[0])
    events = steps.terminal > 0
    events[taken] |= surprises > max(surprises.max() / 20, abs(rewards).max() * 1e-5)
    onsets = events[1:] & ~events[:-1]
    return bool(events.mean() > DENSE_SHARE or onsets.sum() >= ENOUGH_EVENTS)
