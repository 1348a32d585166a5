"""The actor at work inside the world model."""

from dataclasses import dataclass

from minidreamer.autograd import Tensor, stack
from minidreamer.behavior.actor import Choice


@dataclass
class Dream:
    """H imagined steps from N states. Everything is [H + 1, N, ...], with the start first."""

    latents: Tensor
    choices: list[Choice]  # the one made in each state
    rewards: Tensor  # on arriving in each state, bonuses included
    continues: Tensor  # the chance that the episode goes on from each state

    @property
    def horizon(self) -> int:
        return len(self.latents) - 1

    def stacked(self, steps: int) -> Choice:
        return Choice(*[stack(column) for column in zip(*self.choices[:steps], strict=True)])
