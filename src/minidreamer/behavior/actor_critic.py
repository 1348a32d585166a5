"""Learning to act in imagination."""

import math

import numpy as np

from minidreamer import nn
from minidreamer.autograd import Noise, Tensor, Variable, concat, stop_gradient, straight_through
from minidreamer.behavior.actor import Actor
from minidreamer.behavior.critics import ActionCritic, StateCritic
from minidreamer.behavior.dream import dream
from minidreamer.behavior.returns import running_product
from minidreamer.behavior.rolled import RolledStarts
from minidreamer.common.spec import Spec, Steps
from minidreamer.config.agent import BehaviorSettings
from minidreamer.world import WorldModel
from minidreamer.world.rssm import RSSM

ENTROPY_RATE = 2e-3  # the most that the entropy weight's logarithm moves in an update
ENTROPY_WEIGHTS = (1e-5, 10)


class ActorCritic(nn.Module):
    def __init__(
        self, rssm: RSSM, spec: Spec, settings: BehaviorSettings, rng: np.random.Generator
    ) -> None:
        self.settings = settings
        self.actor = Actor(rssm, spec, settings, rng)
        self.critic = (
            StateCritic(rssm, settings, rng)
            if settings.value == "state"
            else ActionCritic(rssm, spec.actions, settings, rng)
        )
        self.entropy_weight = Variable(settings.entropy_weight)

    def rolled_starts(self, latent: int) -> RolledStarts | None:
        settings = self.settings
        if not (settings.rolled and settings.horizon and settings.value == "action"):
            return None
        return RolledStarts(settings.rolled, latent, settings.horizon / settings.roll_steps)

    def loss(
        self,
        world: WorldModel,
        steps: Steps[Tensor],
        latents: Tensor,
        rolled: RolledStarts | None,
        noise: Noise,
    ) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """The actor's loss, the critic's and metrics, from real steps and latents [T, B, L]."""
        settings = self.settings
        starts = stop_gradient(latents)[-settings.starts :].reshape(-1, latents.shape[-1])
        if rolled:
            starts = concat([starts, rolled.latents])
        # Action values judge the first choice alone, so its return must answer for the others.
        as_one = settings.value == "action" and settings.gradient == "dynamics"
        imagined = dream(world, self.actor, starts, settings.horizon, noise, feedback=as_one)
        if rolled:
            rolled.go_on(imagined, noise)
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
        entropies = choices.entropy
        if as_one and settings.horizon:
            reach = running_product(imagined.continues[1:] * settings.discount)
            later = imagined.stacked(settings.horizon + 1).entropy[1:]
            entropies += sum(stop_gradient(reach) * later)
        gain = objective / stop_gradient(verdict.scale) + self.entropy_weight * entropies
        actor_loss = -(verdict.weights * gain).mean()
        critic_loss = losses["critic"] + settings.replay_weight * losses.get("replay_critic", 0.0)
        critic_loss += settings.dream_weight * losses.get("dream_critic", 0.0)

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
