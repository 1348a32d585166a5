"""The policy, compiled, with the recurrent states of several environments."""

import functools
from collections.abc import Mapping

import numpy as np

from minidreamer.agent import arrays
from minidreamer.agent.algorithm import Chooser, Networks
from minidreamer.autograd import Generator, Tensor, Variable
from minidreamer.common.spec import Floats
from minidreamer.compiler import Program, jit


class Acting:
    """Without `explore` it is deterministic. It always uses the networks' present weights."""

    def __init__(
        self,
        networks: Networks,
        chooser: Chooser,
        count: int,
        generator: Generator,
        explore: bool,
        device: str,
    ) -> None:
        spec, self._generator = networks.world.spec, generator
        latent = Variable(np.zeros((count, networks.world.latent_size)))
        self._variables = {"latent": latent, "counter": generator.counter}

        def step(readings: Tensor, previous: Tensor, first: Tensor, acts: bool) -> list[Tensor]:
            noise = generator.next() if explore else None
            seen = networks.see(latent, readings, previous, first, noise)
            latent.assign(seen)
            return [chooser(seen, noise), seen] if acts else [seen]

        shapes = (count, spec.readings), (count, spec.actions), (count,)
        self._program = functools.partial(jit(step, device).program, *map(np.empty, shapes))
        self.program = self._program(True)

    def __call__(self, readings: Floats, previous: Floats, first: Floats) -> tuple[Floats, Floats]:
        """Readings [N, R], last action [N, A] and first [N] -> action [N, A], latent [N, L]."""
        program = self.program
        program.run((readings, previous, first))
        return program.output(0), program.output(1)

    def watch(self, readings: Floats, previous: Floats, first: Floats) -> Floats:
        """As a call, when the action is chosen elsewhere: it spares the planner's time."""
        self._watching.run((readings, previous, first))
        return self._watching.output(0)

    @functools.cached_property
    def _watching(self) -> Program:
        return self._program(False)

    def reseed(self, seed: int) -> None:
        self._generator.reseed(seed)

    def state(self) -> dict[str, Floats]:
        return arrays.save(self._variables)

    def load(self, state: Mapping[str, Floats]) -> None:
        arrays.load(self._variables, state)
