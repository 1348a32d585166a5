"""The acting half of an agent whose weights are learned elsewhere."""

import numpy as np

from minidreamer.common.spec import Steps
from minidreamer.config import Config
from minidreamer.envs import Interface
from minidreamer.envs.collector import as_steps
from minidreamer.envs.copies import Arrival
from minidreamer.envs.spaces import Floats
from minidreamer.training.explorer import Explorer, Manner
from minidreamer.training.trainer import make_learner


class Decider:
    """All of it is compiled, and has run once, by the time that it is made."""

    def __init__(self, config: Config, interface: Interface) -> None:
        learner, self._env = make_learner(config, interface.spec, "cpu"), config.env
        self.rng = np.random.default_rng()
        self._explorer = Explorer(learner, interface, 1, config.training.random_share, self.rng)
        self._plain = learner.actor(count=1)
        used = self._explorer.actor.program.plan.variables | self._plain.program.plan.variables
        self._weights = {name: x for name, x in learner.networks.variables().items() if x in used}
        self.names = list(self._weights)
        for manner in (*Manner, None):
            self.see(Arrival(np.zeros(interface.spec.readings, np.float32)), manner)

    @property
    def action(self) -> Floats:
        """[1, A], to be taken next."""
        return self._explorer.action

    def seed(self, *entropy: int) -> None:
        self.rng.bit_generator.state = np.random.default_rng(entropy).bit_generator.state
        self._explorer.actor.reseed(int(self.rng.integers(2**24)))

    def load(self, weights: Floats) -> None:
        """Those that `names` lists, end to end."""
        start = 0
        for variable in self._weights.values():
            storage = variable.storage  # `assign` takes five times as long.
            storage[...] = weights[start : start + storage.size].reshape(storage.shape)
            start += storage.size

    def see(self, arrival: Arrival, manner: Manner | None) -> tuple[Steps[Floats], Floats]:
        """Choose the next action, with no noise if there is no `manner`. Returns what to store."""
        steps = as_steps([arrival], self.action, self._env)
        if manner:
            return steps, self._explorer.see(steps, manner)
        self._explorer.action, latent = self._plain(steps.readings, steps.action, steps.first)
        return steps, latent
