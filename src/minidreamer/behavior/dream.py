"""The actor at work inside the world model."""

from dataclasses import dataclass
from typing import NamedTuple

from minidreamer.autograd import Noise, Tensor, stack, stop_gradient
from minidreamer.behavior.actor import Actor, Choice
from minidreamer.world import WorldModel


@dataclass
class Dream:
    """H imagined steps from N states. Everything is [H + 1, N, ...], with the start first."""

    latents: Tensor
    choices: list[Choice]  # the one made in each state
    rewards: Tensor  # on arriving in each state
    continues: Tensor  # the chance that the episode goes on from each state

    def stacked(self, steps: int) -> Choice:
        return Choice(*[stack(column) for column in zip(*self.choices[:steps], strict=True)])


class Verdict(NamedTuple):
    """A critic's view of a dream's first K states. All but `scale` are [K, N]."""

    returns: Tensor
    baseline: Tensor
    weights: Tensor
    scale: Tensor  # a typical spread of returns


def dream(
    world: WorldModel, actor: Actor, starts: Tensor, horizon: int, noise: Noise, feedback: bool
) -> Dream:
    """With `feedback`, gradients also pass through the actor's reply to each imagined state."""
    choices = []

    def policy(latent: Tensor) -> Tensor:
        choices.append(actor.sample(latent if feedback else stop_gradient(latent), noise))
        return choices[-1].action

    latents, rewards = world.imagine(starts, policy, horizon, noise)
    policy(latents[-1])
    return Dream(latents, choices, rewards, world.continues(latents))
