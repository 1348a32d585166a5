"""Learning to act in imagination."""

import math

import numpy as np

from minidreamer import nn
from minidreamer.autograd import Noise, Tensor, Variable, stop_gradient, straight_through
from minidreamer.behavior.actor import Actor
from minidreamer.behavior.critics import ActionCritic, StateCritic
from minidreamer.behavior.dream import dream
from minidreamer.settings import BehaviorSettings
from minidreamer.spec import Spec, Steps
from minidreamer.world import WorldModel

ENTROPY_RATE = 2e-3  # the most that the entropy weight's logarithm moves in an update
ENTROPY_WEIGHTS = (1e-5, 10)


class ActorCritic(nn.Module):
    def __init__(
        self, latent: int, spec: Spec, settings: BehaviorSettings, rng: np.random.Generator
    ) -> None:
        self.settings = settings
        self.actor = Actor(latent, spec, settings, rng)
        self.critic = (
            StateCritic(latent, settings, rng)
            if settings.value == "state"
            else ActionCritic(latent, spec.actions, settings, rng)
        )
        self.entropy_weight = Variable(settings.entropy_weight)

    def loss(
        self, world: WorldModel, steps: Steps[Tensor], latents: Tensor, noise: Noise
    ) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """The actor's loss, the critic's and metrics, from real steps and latents [T, B, L]."""
        settings = self.settings
        starts = stop_gradient(latents)[-settings.starts :].reshape(-1, latents.shape[-1])
        imagined = dream(world, self.actor, starts, settings.horizon, settings.discount, noise)
        if settings.curiosity:
            imagined.rewards += settings.curiosity * world.disagreement(imagined.latents)
            bonus = settings.curiosity * stop_gradient(world.disagreement(latents))
            steps = steps._replace(reward=steps.reward + bonus)
        share = settings.critic_to_model
        latents = straight_through(latents, latents * share) if share else stop_gradient(latents)
        verdict, losses = self.critic.judge(imagined, steps, latents, self.actor, noise)

        choices = imagined.stacked(len(verdict.returns))
        if settings.gradient == "dynamics":
            objective = verdict.returns
        else:
            objective = choices.log_prob * stop_gradient(verdict.returns - verdict.baseline)
        gain = objective / stop_gradient(verdict.scale) + self.entropy_weight * choices.entropy
        actor_loss = -(verdict.weights * gain).mean()
        critic_loss = losses["critic"] + settings.replay_weight * losses.get("replay_critic", 0.0)

        entropy = choices.entropy.mean()
        if settings.target_std:
            self._adapt_entropy_weight(entropy)
        metrics = {f"loss/{name}": loss for name, loss in {"actor": actor_loss, **losses}.items()}
        metrics |= {"entropy": entropy, "entropy_weight": self.entropy_weight.read()}
        return actor_loss, critic_loss, metrics | {"imagined_return": verdict.returns.mean()}

    def _adapt_entropy_weight(self, entropy: Tensor) -> None:
        spec = self.actor.spec
        size = spec.continuous + sum(map(math.log, spec.discrete))
        shortfall = ((self.actor.entropy_at(self.settings.target_std) - entropy) / size).clip(-1, 1)
        adapted = self.entropy_weight * (ENTROPY_RATE * shortfall).exp()
        nn.move_toward(self.entropy_weight, adapted.clip(*ENTROPY_WEIGHTS), 1)
