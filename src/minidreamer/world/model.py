"""The world model and its loss."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from minidreamer import nn
from minidreamer.autograd import Noise, Tensor, concat, full, stack
from minidreamer.common.errors import UserError
from minidreamer.common.spec import Batch, Spec
from minidreamer.world.bonuses import Bonus
from minidreamer.world.heads import RewardHead
from minidreamer.world.images import Vision
from minidreamer.world.masks import MaskHead
from minidreamer.world.points import PointVision
from minidreamer.world.rssm import RSSM
from minidreamer.world.scales import StandardScale, SymlogScale

type Network = Callable[[Tensor], Tensor]


@dataclass
class WorldModel(nn.Module):
    """A latent is the RSSM's state, and then the action mask if the environment gives one.

    So whatever acts on a latent knows what is allowed there. No network reads the mask.
    """

    spec: Spec
    scale: StandardScale | SymlogScale
    vision: Vision | PointVision | None
    encoder: Network | None  # of the numbers, if there are any
    rssm: RSSM
    decoder: Network | None
    reward: RewardHead
    survival: nn.MLP
    alive: float  # what `survival` learns for a step that goes on
    bonuses: dict[str, Bonus]
    mask: MaskHead | None
    weights: dict[str, float]  # of the terms of the loss

    @property
    def latent_size(self) -> int:
        return self.rssm.size + self.spec.numbers - self.spec.sensed

    def observe(
        self, latent: Tensor, readings: Tensor, actions: Tensor, first: Tensor, noise: Noise | None
    ) -> tuple[Tensor, Tensor]:
        """From a latent [B, L] through real steps [T, B, ...]: latents and posterior statistics."""
        parts = [self.encoder(self.scale(self._numbers(readings)))] if self.encoder else []
        if self.vision:
            parts.append(self.vision.encode(readings[..., self.spec.numbers :]))
        embeddings, start = concat(parts, -1), self.rssm.state(latent)
        latents, posterior = self.rssm.observe(start, embeddings, actions, first, noise)
        if self.mask:
            latents = concat([latents, self.mask.given(latents, readings)], -1)
        return latents, posterior

    def imagine(
        self, starts: Tensor, policy: Network, steps: int, noise: Noise | None
    ) -> tuple[Tensor, Tensor]:
        """From latents [N, L]: latents [steps + 1, N, L], and the reward on arriving at each.

        `policy` turns latents [N, L] into actions [N, A]. With no `noise`, each step is the
        likeliest. Dreams, plans and predictions all come from here.
        """
        state, foreseen = self.rssm.state(starts), []
        path = [starts if self.mask else state.latent]
        for _ in range(steps):
            state, reward = self.rssm.step(state, policy(path[-1]), noise)
            latent = state.latent
            path.append(concat([latent, self.mask(latent)], -1) if self.mask else latent)
            foreseen += reward
        latents = stack(path)
        if not foreseen:
            return latents, self.rewards(latents)
        return latents, stack([full((len(starts),), 0), *foreseen])

    def decode(self, latents: Tensor) -> Tensor:
        """[..., L] -> readings in their own units."""
        states = self.states(latents)
        parts = [self.scale.invert(self.decoder(states))] if self.decoder else []
        if self.mask:
            parts.append(latents[..., self.rssm.size :])
        if self.vision:
            parts.append(self.vision.decode(states))
        return concat(parts, -1)

    def rewards(self, latents: Tensor) -> Tensor:
        """[..., L] -> the reward on arriving there, judged from that state alone."""
        return self.reward(self.states(latents))

    def continues(self, latents: Tensor) -> Tensor:
        """[..., L] -> the probability that the episode has not ended."""
        return self._survives(latents).mean * (1 / self.alive)

    def with_bonuses(self, rewards: Tensor, latents: Tensor, shares: Mapping[str, float]) -> Tensor:
        """The rewards [...] of arriving at imagined latents, plus a share of each named bonus."""
        states = self.states(latents)
        return sum((share * self.bonuses[name](states) for name, share in shares.items()), rewards)

    def states(self, latents: Tensor) -> Tensor:
        """Latents without their masks."""
        return latents[..., : self.rssm.size]

    def loss(self, batch: Batch[Tensor], noise: Noise) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """The loss, the steps' latents [T, B, L], and the terms of the loss."""
        steps, rssm = batch.steps, self.rssm
        if self.encoder:
            self.scale.update(self._numbers(steps.readings), batch.real)
        if self.vision:
            self.vision.update(steps.readings[..., self.spec.numbers :])
        latents, posterior = self.observe(
            batch.latent, steps.readings, steps.action, steps.first, noise
        )
        states, terms = self.states(latents), {}
        if self.decoder:
            error = self.decoder(states) - self.scale(self._numbers(steps.readings))
            terms["reconstruction"] = error.square().sum(-1)
        if self.vision:
            terms["image"] = self.vision.error(states, steps.readings[..., self.spec.numbers :])
        terms["reward"] = self.reward.loss(states, steps.reward, steps.first)
        terms["continue"] = -self._survives(states).log_prob((1 - steps.terminal) * self.alive)
        terms |= rssm.losses(rssm.state(batch.latent), steps, states, posterior)
        terms |= {name: bonus.loss(states, batch) for name, bonus in self.bonuses.items()}
        if self.mask:
            terms["mask"] = self.mask.loss(states, steps.readings)

        means = {name: _mean(name, terms[name], batch) for name in self.weights if name in terms}
        weighted = [mean * self.weights[name] for name, mean in means.items()]
        return sum(weighted[1:], weighted[0]), latents, means

    def _numbers(self, readings: Tensor) -> Tensor:
        return readings[..., : self.spec.sensed]

    def _survives(self, latents: Tensor) -> nn.Bernoulli:
        return nn.Bernoulli(self.survival(self.rssm.relevant(latents))[..., 0])


def _mean(name: str, term: Tensor, batch: Batch[Tensor]) -> Tensor:
    if term.shape != (shape := batch.steps.reward.shape):  # It may be of the user's own part.
        raise UserError(
            f"loss/{name} must have one number for each step, of shape {shape}, not {term.shape}."
        )
    return term.mean() if batch.real is None else (term * batch.real).sum() / batch.real.sum()
