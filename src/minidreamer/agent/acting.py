"""The policy, compiled, with the recurrent states of several environments."""

from collections.abc import Mapping

import numpy as np

from minidreamer.agent import checkpoint
from minidreamer.agent.checkpoint import Array
from minidreamer.agent.networks import Networks
from minidreamer.autograd import Generator, Tensor, Variable
from minidreamer.compiler import jit


class Acting:
    """Without `explore` it is deterministic. It always uses the networks' present weights."""

    def __init__(
        self, networks: Networks, count: int, seed: int, explore: bool, device: str
    ) -> None:
        spec = networks.behavior.actor.spec
        latent = Variable(np.zeros((count, networks.world.rssm.latent_size)))
        self._generator = generator = Generator(seed)
        self._variables = {"latent": latent, "counter": generator.counter}

        def act(readings: Tensor, previous: Tensor, first: Tensor) -> tuple[Tensor, Tensor]:
            noise = generator.next() if explore else None
            action, new_latent = networks.act(latent, readings, previous, first, noise)
            latent.assign(new_latent)
            return action, new_latent

        shapes = (count, spec.readings), (count, spec.actions), (count,)
        self.program = jit(act, device).program(*map(np.empty, shapes))

    def __call__(self, readings: Array, previous: Array, first: Array) -> tuple[Array, Array]:
        """Readings [N, R], last action [N, A] and first [N] -> action [N, A], latent [N, L]."""
        program = self.program
        program.run((readings, previous, first))
        return program.output(0), program.output(1)

    def reseed(self, seed: int) -> None:
        self._generator.reseed(seed)

    def state(self) -> dict[str, Array]:
        return checkpoint.save(self._variables)

    def load(self, state: Mapping[str, Array]) -> None:
        checkpoint.load(self._variables, state)
