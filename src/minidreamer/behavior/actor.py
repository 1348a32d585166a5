"""The policy: a latent in, an action vector out."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from minidreamer import nn
from minidreamer.autograd import Noise, Tensor, concat, maximum, stop_gradient
from minidreamer.common.spec import Spec
from minidreamer.nn.distributions import HALF_LOG_TAU
from minidreamer.world.masks import allowed_choices


class Choice(NamedTuple):
    action: Tensor  # [..., A]; its gradient reaches the actor through the sample
    log_prob: Tensor  # [...]; its gradient holds the sample still
    entropy: Tensor  # [...]
    centre: Tensor  # [..., A], a typical action that does not depend on the sample


def squash_sample(gaussian: nn.Gaussian, noise: Noise) -> Choice:
    squashed = nn.TanhGaussian(gaussian)
    action, draw = squashed.sample(noise)
    log_prob = squashed.log_prob(stop_gradient(draw))
    return Choice(action, log_prob, squashed.entropy(draw), squashed.mode())


def squash_mean(gaussian: nn.Gaussian, noise: Noise) -> Choice:
    """DreamerV3's: the sample is only clipped."""
    bounded = nn.Gaussian(gaussian.mean.tanh(), gaussian.std)
    draw = bounded.sample(noise)
    action = draw / stop_gradient(maximum(abs(draw), 1))
    return Choice(action, bounded.log_prob(stop_gradient(draw)), bounded.entropy(), bounded.mean)


@dataclass
class Actor(nn.Module):
    spec: Spec
    relevant: Callable[[Tensor], Tensor]  # what it reads of a latent
    network: nn.MLP  # gives the means, the spreads, then the logits of each choice
    average_rate: float
    squash: Callable[[nn.Gaussian, Noise], Choice]
    min_std: float
    unimix: float

    def __post_init__(self) -> None:
        # An average has none of the jitter that each noisy update leaves in the weights.
        self.average = copy.deepcopy(self.network) if self.average_rate < 1 else self.network

    def parameters(self) -> list[nn.Parameter]:
        return self.network.parameters()

    def update_average(self) -> None:
        if self.average is not self.network:
            nn.trail(self.average, self.network, self.average_rate)

    def sample(self, latents: Tensor, noise: Noise, averaged: bool = False) -> Choice:
        network = self.average if averaged else self.network
        gaussian, categoricals = self._distributions(network, latents)
        parts = [self.squash(gaussian, noise)] if gaussian else []
        for choices in categoricals:
            action = choices.sample(noise)
            log_prob = choices.log_prob(stop_gradient(action))
            parts.append(Choice(action, log_prob, choices.entropy(), choices.probs))
        actions, log_probs, entropies, centres = zip(*parts, strict=True)
        log_prob, entropy = (sum(terms[1:], terms[0]) for terms in (log_probs, entropies))
        return Choice(concat(actions, -1), log_prob, entropy, concat(centres, -1))

    def mode(self, latents: Tensor) -> Tensor:
        gaussian, categoricals = self._distributions(self.average, latents)
        parts = [gaussian.mean.tanh()] if gaussian else []
        return concat(parts + [choices.mode() for choices in categoricals], -1)

    def entropy_at(self, std: float, latents: Tensor) -> Tensor | float:
        """The mean entropy of noise of this size, which for a choice is that share of the most."""
        most: Tensor | float = sum(map(math.log, self.spec.discrete))
        if self.spec.masked:
            most = sum(x.sum(-1).log().mean() for x in allowed_choices(self.spec, latents))
        return self.spec.continuous * (math.log(std) + HALF_LOG_TAU + 0.5) + std * most

    def _distributions(
        self, network: nn.MLP, latents: Tensor
    ) -> tuple[nn.Gaussian | None, list[nn.Categorical]]:
        spec, outputs = self.spec, network(self.relevant(latents))
        size = spec.continuous
        logits = [outputs[..., 2 * size + x.start : 2 * size + x.stop] for x in spec.blocks]
        if spec.masked:
            pairs = zip(allowed_choices(spec, latents), logits, strict=True)
            categoricals = [nn.Categorical.among(*pair, self.unimix) for pair in pairs]
        else:
            categoricals = [nn.Categorical.from_logits(x, self.unimix) for x in logits]
        if not size:
            return None, categoricals
        spread = (outputs[..., size : 2 * size] + 2).sigmoid()
        std = self.min_std + (1 - self.min_std) * spread
        return nn.Gaussian(outputs[..., :size], std), categoricals
