"""The world model and its loss."""

from collections.abc import Callable

import numpy as np

from minidreamer import nn
from minidreamer.autograd import Noise, Tensor, concat, full, stack
from minidreamer.common.errors import UserError
from minidreamer.common.spec import Spec, Steps
from minidreamer.config.agent import WorldSettings
from minidreamer.world.cores import NORMS
from minidreamer.world.ensemble import Ensemble
from minidreamer.world.heads import REWARDS, ScalarReward, StandardScale, SymlogScale, head
from minidreamer.world.images import Vision
from minidreamer.world.limbs import LimbEncoder
from minidreamer.world.observed import OnePrior, SeveralPriors
from minidreamer.world.rssm import RSSM, LatentRSSM


class WorldModel(nn.Module):
    def __init__(
        self, spec: Spec, settings: WorldSettings, discount: float, rng: np.random.Generator
    ) -> None:
        self.settings, self.spec = settings, spec
        hidden, norm = [settings.hidden] * settings.layers, NORMS[settings.norm]
        self.scale = StandardScale(spec.numbers) if settings.scale == "standard" else SymlogScale()
        self.rssm: RSSM
        self.encoder: Callable[[Tensor], Tensor]
        self.decoder: Callable[[Tensor], Tensor]
        self.vision: Vision | None = None
        if settings.latent == "observed":
            if spec.image:
                raise UserError(
                    "world.latent = 'observed' cannot take images. "
                    "Set it to 'gaussian' or 'categorical', or use --preset pixels."
                )
            kind = SeveralPriors if settings.priors > 1 else OnePrior
            self.rssm = kind(spec.readings, spec.actions, settings, rng)
            self.encoder, self.decoder = (lambda x: x), (lambda x: self.rssm.state(x).stoch)
        else:
            embedding, latent = 0, settings.deter + settings.code_size
            if spec.numbers:
                self.encoder = (
                    LimbEncoder(spec.anatomy, settings, rng)
                    if spec.anatomy and settings.encoder != "flat"
                    else nn.MLP(spec.numbers, hidden, None, rng, norm=norm)
                )
                embedding += settings.hidden
            if spec.image:
                self.vision = Vision(latent, spec.image, settings, rng)
                embedding += self.vision.encoder.outputs
            self.rssm = LatentRSSM(embedding, spec.actions, settings, rng)
            if spec.numbers:
                self.decoder = nn.MLP(latent, hidden, spec.numbers, rng, norm=norm)
        latent = self.rssm.latent_size
        self.reward = REWARDS[settings.reward](latent, settings, rng)
        self.survival = head(latent, 1, settings, rng, gain=1)
        self._alive = discount if settings.soft_continue else 1.0  # the target of a live step
        stoch = latent - settings.deter
        self.ensemble = Ensemble(stoch, settings, rng) if settings.ensemble else None
        self.bonus = ScalarReward(latent, settings, rng) if settings.bonus_weight else None

    def observe(
        self, latent: Tensor, readings: Tensor, actions: Tensor, first: Tensor, noise: Noise | None
    ) -> tuple[Tensor, Tensor]:
        """From a latent [B, L] through real steps [T, B, ...]: latents and posterior statistics."""
        size = self.spec.numbers
        parts = [self.encoder(self.scale(readings[..., :size]))] if size else []
        if self.vision:
            parts.append(self.vision.encode(readings[..., size:]))
        embeddings = concat(parts, -1)
        return self.rssm.observe(self.rssm.state(latent), embeddings, actions, first, noise)

    def decode(self, latents: Tensor) -> Tensor:
        """[..., L] -> readings in their own units."""
        parts = [self.scale.invert(self.decoder(latents))] if self.spec.numbers else []
        return concat([*parts, self.vision.decode(latents)] if self.vision else parts, -1)

    def reconstruction_errors(self, latents: Tensor, readings: Tensor) -> dict[str, Tensor]:
        """Summed squared errors [...] of the scaled numbers and of the image, as far as given."""
        size, errors = self.spec.numbers, {}
        if size:
            error = self.decoder(latents) - self.scale(readings[..., :size])
            errors["reconstruction"] = error.square().sum(-1)
        if self.vision:
            errors["image"] = self.vision.error(latents, readings[..., size:])
        return errors

    def continues(self, latents: Tensor) -> Tensor:
        """[..., L] -> the probability that the episode has not ended."""
        return self._survives(latents).mean * (1 / self._alive)

    def imagine(
        self, starts: Tensor, policy: Callable[[Tensor], Tensor], steps: int, noise: Noise | None
    ) -> tuple[Tensor, Tensor]:
        """From latents [N, L]: latents [steps + 1, N, L], and the payoff on arriving at each.

        A payoff is the reward, and the bonus for novelty if one is paid.
        """
        latents, foreseen = self.rssm.roll_out(self.rssm.state(starts), policy, steps, noise)
        # A prior sees the action and the state before it, so its reward is the more exact.
        rewards = stack([full((len(starts),), 0), *foreseen]) if foreseen else self.reward(latents)
        return latents, rewards + self.bonus(latents) if self.bonus else rewards

    def disagreement(self, latents: Tensor) -> Tensor:
        """[..., L] -> how novel the step into each latent is, in standard deviations."""
        assert self.ensemble
        return self.ensemble.disagreement(self.rssm.state(latents).deter)

    def _survives(self, latents: Tensor) -> nn.Bernoulli:
        return nn.Bernoulli(self.survival(self.rssm.relevant(latents))[..., 0])

    def loss(
        self,
        steps: Steps[Tensor],
        latent: Tensor,
        noise: Noise,
        mask: Tensor | None = None,
        bonus: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """The loss on steps [T, B, ...], their latents [T, B, L], and the terms of the loss.

        Steps where `mask` [T, B] is 0 are padding, which must be marked `first`.
        """
        settings, rssm = self.settings, self.rssm
        if self.spec.numbers:
            self.scale.update(steps.readings[..., : self.spec.numbers], mask)
        latents, posterior = self.observe(latent, steps.readings, steps.action, steps.first, noise)
        terms = {
            **self.reconstruction_errors(latents, steps.readings),
            "reward": self.reward.loss(latents, steps.reward, steps.first),
            "continue": -self._survives(latents).log_prob((1 - steps.terminal) * self._alive),
            **rssm.losses(rssm.state(latent), steps, latents, posterior),
        }
        if self.bonus and bonus is not None:
            terms["bonus"] = self.bonus.loss(latents, bonus, steps.first)

        def average(term: Tensor) -> Tensor:
            return term.mean() if mask is None else (term * mask).sum() / mask.sum()

        means = {name: average(term) for name, term in terms.items()}
        weighted = [mean * getattr(settings, f"{name}_weight") for name, mean in means.items()]
        if self.ensemble:
            means["ensemble"] = average(self.ensemble.loss(rssm.state(latents), steps.first))
            weighted.append(means["ensemble"])
        return sum(weighted[1:], weighted[0]), latents, means
