"""Stepping several environments side by side, in a way that can be stopped and taken up again."""

from collections import deque
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from minidreamer.common.errors import UserError
from minidreamer.common.spec import Steps
from minidreamer.config import EnvSettings
from minidreamer.envs.copies import Arrival, Copies, failure
from minidreamer.envs.interface import Interface
from minidreamer.envs.spaces import Floats, all_finite
from minidreamer.envs.tally import Play, Tally

# Lower seeds are left to evaluation, so that it never plays a training episode.
TRAINING_SEEDS = (2**24, 2**31)
# An episode of more agent steps than this is not played again on resume; a new one starts.
_LONGEST_REPLAYED = 5000


def as_steps(arrivals: Sequence[Arrival], action: Floats, settings: EnvSettings) -> Steps[Floats]:
    """N arrivals, and the actions [N, A] that were chosen for them -> Steps [N, ...]."""
    readings, paid, length, terminated, *_ = zip(*arrivals, strict=True)
    reward = np.multiply(paid, settings.reward_scale).astype(np.float32)
    first, terminal = np.array([[not each for each in length], terminated], np.float32)
    if not all(length):
        action = np.where(first[:, None], np.float32(0), action)
    return Steps(np.array(readings), action, reward, first, terminal)


class Collector:
    """Gives one step of every environment at a time. The step after an episode's last is a reset.

    Simulators cannot be copied reliably, so their state is kept as each episode's seed and the
    actions taken since.
    """

    def __init__(
        self, copies: Copies, interface: Interface, settings: EnvSettings, rng: np.random.Generator
    ) -> None:
        self.tally = Tally()
        self.is_disturbed = False  # by someone who has played on the same environments
        self._copies, self._interface, self._settings, self._rng = copies, interface, settings, rng
        self._episodes = [Play(ended=True) for _ in range(copies.count)]
        self._actions: deque[Floats] = deque(maxlen=_LONGEST_REPLAYED)
        self._readings = np.zeros((copies.count, interface.spec.readings), np.float32)

    @property
    def between_episodes(self) -> bool:
        return all(episode.ended for episode in self._episodes)

    def begin(self, action: Floats) -> None:
        """action [N, A]. Copies in other processes work on it until `finish`."""
        if self.is_disturbed:
            self._restore()
        self._action, commands = action, self._interface.actions.decode(action)
        self._told = [index for index, episode in enumerate(self._episodes) if not episode.ended]
        for index in self._told:
            self._copies.tell(index, "act", commands[index])

    def finish(self) -> tuple[Steps[Floats], dict[int, Steps[Floats]]]:
        """Steps [N, ...], and the last step [1, ...] of each copy that restarted by itself."""
        episodes, copies = self._episodes, self._copies
        for index, episode in enumerate(episodes):
            if episode.ended:
                episodes[index] = Play(int(self._rng.integers(*TRAINING_SEEDS)))
                copies.tell(index, "reset", episodes[index].seed)
                self._told.append(index)
        # A failure loses this step for every environment, so none can go on from where it is.
        self._episodes = [Play(ended=True)] * len(episodes)
        by_index = {index: copies.ask(index) for index in self._told}
        arrivals = [by_index[index] for index in range(len(episodes))]
        steps = as_steps(arrivals, self._action, self._settings)
        if not all_finite(steps.readings):  # Once for all is quicker than once for each.
            index = int(np.isfinite(steps.readings).all(1).argmin())
            fault = UserError(self._interface.observations.fault(steps.readings[index]))
            step = episodes[index].length + arrivals[index].length
            raise failure(index, step, episodes[index].seed, fault)
        self._episodes, endings = episodes, {}
        for index, arrival in enumerate(arrivals):
            if arrival.length:
                self.tally.add(episodes[index], arrival)
            if arrival.restart is not None:
                endings[index] = as_steps([arrival], self._action[index, None], self._settings)
                episodes[index], arrivals[index] = Play(), Arrival(arrival.restart)
        if endings:
            steps = as_steps(arrivals, self._action, self._settings)
        self._readings = steps.readings
        if copies.replays:
            self._actions.append(steps.action)
        return steps, endings

    def state(self) -> tuple[dict[str, Floats], dict[str, Any]]:
        """Arrays, and facts that JSON can hold."""
        longest = max(episode.actions for episode in self._episodes)
        actions = np.array(list(self._actions)[-longest:] if longest else [], np.float32)
        facts = {"steps": self.tally.steps, "episodes": [asdict(each) for each in self._episodes]}
        facts |= {"lends": self._copies.lends, "scores": list(self.tally.scores)}
        return {"actions": actions, "readings": self._readings}, facts

    def load(self, arrays: dict[str, Floats], facts: dict[str, Any]) -> int:
        """Play each episode back to where it was. Returns how many must start afresh instead."""
        self.tally.steps = facts["steps"]
        self.tally.scores.extend(map(float, facts["scores"]))
        self._episodes = [Play(**each) for each in facts["episodes"]]
        self._actions.extend(arrays["actions"])
        self._readings = arrays["readings"]
        return self._restore()

    def _restore(self) -> int:
        self.is_disturbed, copies, actions = False, self._copies, list(self._actions)
        saved = {index: each for index, each in enumerate(self._episodes) if not each.ended}
        again = {
            index: Play(each.seed)
            for index, each in saved.items()
            if copies.replays and each.actions <= len(actions)
        }
        for index, episode in again.items():
            copies.tell(index, "reset", episode.seed)
        readings = {index: copies.ask(index).readings for index in again}
        for back in range(max((saved[index].actions for index in again), default=0), 0, -1):
            commands = self._interface.actions.decode(actions[-back])
            due = [i for i, each in again.items() if back <= saved[i].actions and not each.ended]
            for index in due:
                copies.tell(index, "act", commands[index])
            for index in due:
                again[index].add(arrival := copies.ask(index))
                readings[index] = arrival.readings
        for index, episode in saved.items():
            is_same = again.get(index) == episode
            episode.ended = not (is_same and np.array_equal(readings[index], self._readings[index]))
        return sum(episode.ended for episode in saved.values())
