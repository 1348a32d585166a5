"""The whole algorithm as tensor maths, in the order of the DreamerV3 paper."""

from collections.abc import Callable
from dataclasses import dataclass

from minidreamer import nn
from minidreamer.agent import ranges
from minidreamer.autograd import (
    Generator,
    Noise,
    Tensor,
    Variable,
    concat,
    grad,
    stack,
    stop_gradient,
    straight_through,
    where,
)
from minidreamer.behavior import ActorCritic
from minidreamer.behavior.rolled import RolledStarts
from minidreamer.common.spec import Batch
from minidreamer.world import WorldModel

type Chooser = Callable[[Tensor, Noise | None], Tensor]  # latents [N, L] -> actions [N, A]


@dataclass
class Networks(nn.Module):
    """All that it takes to act and to predict."""

    world: WorldModel
    behavior: ActorCritic | None  # None if the agent only plans

    def see(
        self, latent: Tensor, readings: Tensor, previous: Tensor, first: Tensor, noise: Noise | None
    ) -> Tensor:
        """The latent [N, L] after one more real step [N, ...]."""
        latents, _ = self.world.observe(latent, readings[None], previous[None], first[None], noise)
        return latents[0]

    def act(self, latents: Tensor, noise: Noise | None) -> Tensor:
        """The actor's sample [N, A], or with no `noise` its likeliest action."""
        assert self.behavior
        actor = self.behavior.actor
        return actor.sample(latents, noise).action if noise else actor.mode(latents)


class Update(nn.Module):
    """All that only training needs."""

    def __init__(
        self,
        networks: Networks,
        optimizers: dict[str, nn.Optimizer],
        starts: int,
        rolled: RolledStarts | None,
        critic_to_model: float,
        seed: int,
    ) -> None:
        self._world, self._behavior = networks.world, networks.behavior
        self._starts, self._critic_to_model = starts, critic_to_model
        self.optimizers, self.rolled = optimizers, rolled
        self.rewards = Variable(ranges.ANY)  # the least and greatest that are believed
        self._generator = Generator(seed)
        self.counter = self._generator.counter
        self.skipped = Variable(0)

    def __call__(self, batch: Batch[Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        """Learn from a batch. Returns its steps' latents [T, B, L], and metrics."""
        gradients, latents, metrics = self.gradients(batch, self._generator.next())
        norms = {name: self.optimizers[name].step(g) for name, g in gradients.items()}
        if self._behavior:
            self._behavior.critic.update_slow()
            self._behavior.actor.update_average()
        self.skipped.assign(self.skipped + 1 - nn.is_finite(stack(list(norms.values())).sum()))
        metrics |= self._world.rssm.metrics()
        metrics |= {f"gradient_norm/{name}": norm for name, norm in norms.items()}
        return where(nn.is_finite(latents), latents, 0), metrics | {"skipped": self.skipped.read()}

    def gradients(
        self, batch: Batch[Tensor], noise: Noise
    ) -> tuple[dict[str, list[Tensor]], Tensor, dict[str, Tensor]]:
        """The gradients for each optimiser, the steps' latents, and metrics."""
        world, behavior = self._world, self._behavior
        steps = batch.steps._replace(reward=batch.steps.reward.clip(*self.rewards))
        batch = batch._replace(steps=steps)

        # 1. The world model learns to explain the real steps.
        world_loss, latents, terms = world.loss(batch, noise)
        losses = {"world": world_loss, **terms}
        if not behavior:
            return {"world": grad(world_loss, world.parameters())}, latents, _named(losses)

        # 2. The actor dreams: from the last steps of each sequence, and on from earlier dreams.
        real = latents if batch.real is None else where(batch.real[..., None], latents, latents[:1])
        starts = stop_gradient(real)[-self._starts :].reshape(-1, world.latent_size)
        if self.rolled:
            starts = concat([starts, self.rolled.latents])
        dream = behavior.dream(world, starts, noise)
        if self.rolled:
            self.rolled.go_on(dream, noise)

        # 3. The critic learns the returns of the dreams and of the real steps, bonuses included.
        bonuses = {
            name: share * world.bonuses[name].paid(world.states(real), batch)
            for name, share in behavior.bonuses.items()
        }
        steps = steps._replace(reward=sum(bonuses.values(), steps.reward))
        behavior.critic.move_bins([x for name, x in bonuses.items() if name != ranges.TRACKED])
        share = self._critic_to_model
        real = straight_through(real, real * share) if share else stop_gradient(real)
        verdict = behavior.critic.judge(dream, steps, real, behavior.actor, noise)

        # 4. The actor learns to raise the returns of its dreams, and to keep some entropy.
        actor_loss, entropy = behavior.actor_loss(dream, verdict)
        if behavior.cloning:  # With no new steps to correct the model, it keeps near the log.
            losses["cloning"] = behavior.straying(steps, real, noise)
            actor_loss += behavior.cloning * losses["cloning"]

        # 5. The critic's loss may reach into the world model. The actor's trains the actor alone.
        own = world.parameters()
        joint = grad(world_loss + verdict.loss, own + behavior.critic.parameters())
        gradients = {
            "world": joint[: len(own)],
            "critic": joint[len(own) :],
            "actor": grad(actor_loss, behavior.actor.parameters()),
        }
        metrics = {
            **_named({"actor": actor_loss, **verdict.terms}),
            "entropy": entropy,
            "entropy_weight": behavior.entropy_weight.read(),
            "imagined_return": verdict.returns.mean(),
        }
        return gradients, latents, metrics | _named(losses)


def _named(losses: dict[str, Tensor]) -> dict[str, Tensor]:
    return {f"loss/{name}": loss for name, loss in losses.items()}
