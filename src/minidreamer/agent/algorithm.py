"""The whole algorithm as tensor maths: one update, one policy step, one imagined step."""

import numpy as np

from minidreamer import nn
from minidreamer.agent import ranges
from minidreamer.autograd import Generator, Noise, Tensor, Variable, grad, maximum, stack, where
from minidreamer.behavior import ActorCritic
from minidreamer.common.spec import Spec, Steps
from minidreamer.config.agent import BehaviorSettings, OptimizerSettings, WorldSettings
from minidreamer.world import WorldModel
from minidreamer.world.observed import SeveralPriors


class Networks(nn.Module):
    def __init__(
        self, spec: Spec, world: WorldSettings, behavior: BehaviorSettings, seed: int
    ) -> None:
        rng = np.random.default_rng(seed)
        self.world = WorldModel(spec, world, behavior.discount, rng)
        self.behavior = ActorCritic(self.world.rssm, spec, behavior, rng)

    def act(
        self, latent: Tensor, readings: Tensor, previous: Tensor, first: Tensor, noise: Noise | None
    ) -> tuple[Tensor, Tensor]:
        """Take in one observation [N, ...]. Returns the action [N, A] and the new latent [N, L]."""
        latents, _ = self.world.observe(latent, readings[None], previous[None], first[None], noise)
        actor, latent = self.behavior.actor, latents[0]
        return actor.sample(latent, noise).action if noise else actor.mode(latent), latent

    def imagine(self, latent: Tensor, action: Tensor) -> Tensor:
        rssm = self.world.rssm
        return rssm.imagine(rssm.state(latent), lambda _: action, 1, None)[1]

    def interpret(self, latent: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        world = self.world
        return world.decode(latent), world.reward(latent), world.continues(latent).clip(0, 1)


class Update(nn.Module):
    """All that only training needs."""

    def __init__(self, networks: Networks, seed: int) -> None:
        self._world, self._behavior = world, behavior = networks.world, networks.behavior
        self._parts: dict[str, nn.Module] = {"world": world}
        self.optimizers = {"world": _optimizer(world, world.settings.optimizer)}
        if behavior.settings.actor_critic:
            self._parts |= {"critic": behavior.critic, "actor": behavior.actor}
            self.optimizers |= {
                "critic": _optimizer(behavior.critic, behavior.settings.critic_optimizer),
                "actor": _optimizer(behavior.actor, behavior.settings.actor_optimizer),
            }
        self.rolled = behavior.rolled_starts(world.rssm.latent_size)
        self.rewards = Variable(ranges.ANY)  # the least and greatest that are believed
        self._generator = Generator(seed)
        self.counter = self._generator.counter
        self.skipped = Variable(0)

    @property
    def parameter_count(self) -> int:
        return sum(p.size for part in self._parts.values() for p in part.parameters())

    def gradients(
        self,
        steps: Steps[Tensor],
        latent: Tensor,
        noise: Noise,
        mask: Tensor | None = None,
        bonus: Tensor | None = None,
    ) -> tuple[dict[str, list[Tensor]], Tensor, dict[str, Tensor]]:
        """Each part's gradients on steps [T, B, ...], the steps' latents, and metrics.

        Steps where `mask` [T, B] is 0 are padding at the tail of their sequence. A `bonus` [T, B]
        counts as reward for the actor and critic, and the world model learns it apart.
        """
        if mask is not None:  # No transition may end in padding.
            steps = steps._replace(first=maximum(steps.first, 1 - mask))
        steps = steps._replace(reward=steps.reward.clip(*self.rewards))
        world_loss, latents, terms = self._world.loss(steps, latent, noise, mask, bonus)
        losses = {f"loss/{name}": term for name, term in {"world": world_loss, **terms}.items()}
        if "actor" not in self._parts:
            return {"world": grad(world_loss, self._world.parameters())}, latents, losses
        if bonus is not None:
            steps = steps._replace(reward=steps.reward + bonus)
        # Dreams that would start from padding start from their sequence's first step.
        real = latents if mask is None else where(mask[..., None], latents, latents[:1])
        actor_loss, critic_loss, metrics = self._behavior.loss(
            self._world, steps, real, self.rolled, noise
        )
        world, critic, actor = (part.parameters() for part in self._parts.values())
        joint = grad(world_loss + critic_loss, world + critic)
        gradients = {
            "world": joint[: len(world)],
            "critic": joint[len(world) :],
            "actor": grad(actor_loss, actor),
        }
        return gradients, latents, metrics | losses

    def update(
        self,
        steps: Steps[Tensor],
        latent: Tensor,
        mask: Tensor | None = None,
        bonus: Tensor | None = None,
    ) -> tuple[Tensor, dict[str, Tensor]]:
        noise = self._generator.next()
        gradients, latents, metrics = self.gradients(steps, latent, noise, mask, bonus)
        norms = {name: self.optimizers[name].step(g) for name, g in gradients.items()}
        if "critic" in self._parts:
            self._behavior.critic.update_slow()
            self._behavior.actor.update_average()
        self.skipped.assign(self.skipped + 1 - nn.is_finite(stack(list(norms.values())).sum()))
        if isinstance(rssm := self._world.rssm, SeveralPriors):
            metrics["memory"] = rssm.memory.read()
        metrics |= {f"gradient_norm/{name}": norm for name, norm in norms.items()}
        return where(nn.is_finite(latents), latents, 0), metrics | {"skipped": self.skipped.read()}


def _optimizer(part: nn.Module, settings: OptimizerSettings) -> nn.Optimizer:
    kind = nn.AdamW if settings.kind == "adamw" else nn.LaProp
    betas = (0.9, settings.beta2)
    return kind(
        part.parameters(),
        settings.rate,
        betas,
        settings.clip,
        settings.weight_decay,
        settings.warmup,
        settings.cooling,
    )
