"""The policy, compiled, with the recurrent states of several environments."""

import functools
from collections.abc import Mapping

import numpy as np

from minidreamer.agent import arrays
from minidreamer.agent.algorithm import Networks
from minidreamer.agent.arrays import Array
from minidreamer.autograd import Generator, Noise, Tensor, Variable
from minidreamer.behavior import plan
from minidreamer.compiler import Program, jit
from minidreamer.config.agent import PlannerSettings


class Acting:
    """Without `explore` it is deterministic. It always uses the networks' present weights."""

    def __init__(
        self,
        networks: Networks,
        count: int,
        seed: int,
        explore: bool,
        planner: PlannerSettings,
        device: str,
    ) -> None:
        spec = networks.behavior.actor.spec
        latent = Variable(np.zeros((count, networks.world.rssm.latent_size)))
        self._generator = generator = Generator(seed)
        self._variables = {"latent": latent, "counter": generator.counter}
        if not explore:
            planner = planner.model_copy(update={"disagreement": min(planner.disagreement, 0)})

        def act(
            readings: Tensor, previous: Tensor, first: Tensor, planning: bool
        ) -> tuple[Tensor, Tensor]:
            noise = generator.next() if explore else None
            action, new_latent = networks.act(latent, readings, previous, first, noise)
            if planning:
                draws = noise or Noise(*generator.counter)  # the same candidates at every step
                action = plan(
                    networks.world, networks.behavior, planner, new_latent, draws, explore
                )
            latent.assign(new_latent)
            return action, new_latent

        shapes = (count, spec.readings), (count, spec.actions), (count,)
        self._program = functools.partial(jit(act, device).program, *map(np.empty, shapes))
        self.program = self._program(planner.horizon > 0)

    def __call__(self, readings: Array, previous: Array, first: Array) -> tuple[Array, Array]:
        """Readings [N, R], last action [N, A] and first [N] -> action [N, A], latent [N, L]."""
        program = self.program
        program.run((readings, previous, first))
        return program.output(0), program.output(1)

    def watch(self, readings: Array, previous: Array, first: Array) -> Array:
        """As a call, when the action is chosen elsewhere: it spares the planner's time."""
        self._watching.run((readings, previous, first))
        return self._watching.output(1)

    @functools.cached_property
    def _watching(self) -> Program:
        return self._program(False)

    def reseed(self, seed: int) -> None:
        self._generator.reseed(seed)

    def state(self) -> dict[str, Array]:
        return arrays.save(self._variables)

    def load(self, state: Mapping[str, Array]) -> None:
        arrays.load(self._variables, state)
