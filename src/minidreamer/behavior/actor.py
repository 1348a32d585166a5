"""The policy: a latent in, an action vector out."""

import copy
import itertools
import math
from typing import NamedTuple

import numpy as np

from minidreamer import nn
from minidreamer.autograd import Noise, Tensor, concat, maximum, stop_gradient
from minidreamer.common.spec import Spec
from minidreamer.config.agent import BehaviorSettings
from minidreamer.nn.distributions import HALF_LOG_TAU
from minidreamer.world.rssm import RSSM


class Choice(NamedTuple):
    action: Tensor  # [..., A]; its gradient reaches the actor through the sample
    log_prob: Tensor  # [...]; its gradient holds the sample still
    entropy: Tensor  # [...]
    centre: Tensor  # [..., A], a typical action that does not depend on the sample


class Actor(nn.Module):
    def __init__(
        self, rssm: RSSM, spec: Spec, settings: BehaviorSettings, rng: np.random.Generator
    ) -> None:
        self.spec, self.settings, self._relevant = spec, settings, rssm.relevant
        latent = rssm.latent_size

        def network(rng: np.random.Generator) -> nn.MLP:
            return nn.MLP(latent, settings.actor, spec.continuous + spec.actions, rng, gain=0.01)

        twin_rng = copy.deepcopy(rng)
        self.network = network(rng)
        # An average has none of the jitter that each noisy update leaves in the weights.
        self.average = network(twin_rng) if settings.average_rate < 1 else self.network

    def parameters(self) -> list[nn.Parameter]:
        return self.network.parameters()

    def update_average(self) -> None:
        if self.average is not self.network:
            nn.trail(self.average, self.network, self.settings.average_rate)

    def sample(self, latents: Tensor, noise: Noise, averaged: bool = False) -> Choice:
        network = self.average if averaged else self.network
        gaussian, categoricals = self._distributions(network(self._relevant(latents)))
        parts = [self._sample_continuous(gaussian, noise)] if gaussian else []
        for choices in categoricals:
            action = choices.sample(noise)
            log_prob = choices.log_prob(stop_gradient(action))
            parts.append(Choice(action, log_prob, choices.entropy(), choices.probs))
        actions, log_probs, entropies, centres = zip(*parts, strict=True)
        log_prob, entropy = (sum(terms[1:], terms[0]) for terms in (log_probs, entropies))
        return Choice(concat(actions, -1), log_prob, entropy, concat(centres, -1))

    def mode(self, latents: Tensor) -> Tensor:
        gaussian, categoricals = self._distributions(self.average(self._relevant(latents)))
        parts = [gaussian.mean.tanh()] if gaussian else []
        return concat(parts + [choices.mode() for choices in categoricals], -1)

    def entropy_at(self, std: float) -> float:
        """The entropy of noise of this size, which for a choice is that share of the most."""
        per_value = math.log(std) + HALF_LOG_TAU + 0.5
        return self.spec.continuous * per_value + std * sum(map(math.log, self.spec.discrete))

    def _distributions(self, outputs: Tensor) -> tuple[nn.Gaussian | None, list[nn.Categorical]]:
        size, settings = self.spec.continuous, self.settings
        edges = itertools.pairwise(itertools.accumulate(self.spec.discrete, initial=2 * size))
        categoricals = [
            nn.Categorical.from_logits(outputs[..., a:b], settings.unimix) for a, b in edges
        ]
        if not size:
            return None, categoricals
        spread = (outputs[..., size : 2 * size] + 2).sigmoid()
        std = settings.min_std + (1 - settings.min_std) * spread
        return nn.Gaussian(outputs[..., :size], std), categoricals

    def _sample_continuous(self, gaussian: nn.Gaussian, noise: Noise) -> Choice:
        if self.settings.squash == "sample":
            squashed = nn.TanhGaussian(gaussian)
            action, draw = squashed.sample(noise)
            log_prob = squashed.log_prob(stop_gradient(draw))
            return Choice(action, log_prob, squashed.entropy(draw), squashed.mode())
        bounded = nn.Gaussian(gaussian.mean.tanh(), gaussian.std)
        draw = bounded.sample(noise)
        action = draw / stop_gradient(maximum(abs(draw), 1))
        return Choice(
            action, bounded.log_prob(stop_gradient(draw)), bounded.entropy(), bounded.mean
        )
