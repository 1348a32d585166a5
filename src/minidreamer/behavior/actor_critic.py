"""Learning to act in imagination."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from minidreamer import nn
from minidreamer.autograd import Noise, Tensor, Variable, stop_gradient
from minidreamer.behavior.actor import Actor, Choice
from minidreamer.behavior.critics import Critic, Verdict
from minidreamer.behavior.dream import Dream
from minidreamer.behavior.returns import running_product
from minidreamer.common.spec import Steps
from minidreamer.world import WorldModel

ENTROPY_RATE = 2e-3  # the most that the entropy weight's logarithm moves in an update
ENTROPY_WEIGHTS = (1e-5, 10)


def through_dynamics(verdict: Verdict, choices: Choice) -> Tensor:
    """R, whose gradient flows back through the model."""
    return verdict.returns


def reinforce(verdict: Verdict, choices: Choice) -> Tensor:
    """sg(R − v) ln π(a | s)"""
    return choices.log_prob * stop_gradient(verdict.returns - verdict.baseline)


@dataclass
class ActorCritic(nn.Module):
    actor: Actor
    critic: Critic
    objective: Callable[[Verdict, Choice], Tensor]
    horizon: int
    # Action values judge the first choice alone. If gradients flow through the model, that choice
    # also answers for the actor's later ones, and for their entropy.
    feedback: bool
    bonuses: dict[str, float]  # the share that it is paid of each of the world's
    entropy_weight: Variable
    target_std: float
    cloning: float  # the weight of `straying`

    def dream(self, world: WorldModel, starts: Tensor, noise: Noise) -> Dream:
        """The actor at work in the model, from latents [N, L]."""
        choices = []

        def policy(latent: Tensor) -> Tensor:
            latent = latent if self.feedback else stop_gradient(latent)
            choices.append(self.actor.sample(latent, noise))
            return choices[-1].action

        latents, rewards = world.imagine(starts, policy, self.horizon, noise)
        rewards = world.with_bonuses(rewards, latents, self.bonuses)
        policy(latents[-1])
        return Dream(latents, choices, rewards, world.continues(latents))

    def actor_loss(self, dream: Dream, verdict: Verdict) -> tuple[Tensor, Tensor]:
        """−objective / S − η H[π], and the mean entropy. It also adapts η."""
        judged = len(verdict.returns)
        choices = dream.stacked(judged)
        objective, entropies = self.objective(verdict, choices), choices.entropy
        if self.feedback and dream.horizon:
            reach = running_product(dream.continues[1:] * self.critic.discount)
            later = dream.stacked(dream.horizon + 1).entropy[1:]
            entropies += sum(stop_gradient(reach) * later)
        gain = objective / stop_gradient(verdict.scale) + self.entropy_weight * entropies
        loss, entropy = -(verdict.weights * gain).mean(), choices.entropy.mean()
        if self.target_std:
            target = self.actor.entropy_at(self.target_std, dream.latents[:judged])
            self._adapt_entropy_weight(target - entropy)
        return loss, entropy

    def straying(self, steps: Steps[Tensor], latents: Tensor, noise: Noise) -> Tensor:
        """The mean squared distance of its actions from those taken in real steps [T, B, ...]."""
        misses = self.actor.sample(latents[:-1], noise).centre - steps.action[1:]
        return (misses.square().mean(-1) * (1 - steps.first[1:])).mean()

    def _adapt_entropy_weight(self, shortfall: Tensor) -> None:
        spec = self.actor.spec
        size = spec.continuous + sum(map(math.log, spec.discrete))
        adapted = self.entropy_weight * (ENTROPY_RATE * (shortfall / size).clip(-1, 1)).exp()
        nn.move_toward(self.entropy_weight, adapted.clip(*ENTROPY_WEIGHTS), 1)
