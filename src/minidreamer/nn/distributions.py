"""Distributions over the last axis. Log-probabilities and entropies sum that axis away."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from minidreamer.autograd import Noise, Tensor, minimum, stop_gradient, straight_through, where
from minidreamer.nn.functions import log_softmax, one_hot_argmax, softmax, softplus

HALF_LOG_TAU = 0.5 * math.log(math.tau)


def race(chances: Tensor, noise: Noise) -> Tensor:
    """Speeds [..., classes] of which each is the greatest in proportion to its chance.

    It is a race of exponential clocks: the Gumbel-max trick with one logarithm fewer.
    """
    return chances / -noise.uniform(chances.shape).log()


@dataclass
class Categorical:
    """Over one-hot vectors [..., classes]. Samples pass their gradient straight to `probs`."""

    probs: Tensor
    log_probs: Tensor

    @classmethod
    def from_logits(cls, logits: Tensor, unimix: float = 0) -> Self:
        """`unimix` is the share of probability that is spread evenly over the classes."""
        if not unimix:
            return cls(softmax(logits), log_softmax(logits))
        probs = softmax(logits) * (1 - unimix) + unimix / logits.shape[-1]
        return cls(probs, probs.log())

    @classmethod
    def among(cls, allowed: Tensor, logits: Tensor, unimix: float = 0) -> Self:
        """As `from_logits`, with no chance for the classes where `allowed` is 0."""
        masked = cls.from_logits(where(allowed, logits, -1e9))
        if not unimix:
            return masked
        probs = masked.probs * (1 - unimix) + allowed * (unimix / allowed.sum(-1, keepdims=True))
        return cls(probs, where(allowed, probs, 1).log())

    def sample(self, noise: Noise) -> Tensor:
        return straight_through(one_hot_argmax(race(self.probs, noise)), self.probs)

    def mode(self) -> Tensor:
        return straight_through(one_hot_argmax(self.probs), self.probs)

    def log_prob(self, one_hot: Tensor) -> Tensor:
        return (one_hot * self.log_probs).sum(-1)

    def entropy(self) -> Tensor:
        return -self.log_prob(self.probs)

    def kl(self, other: Self) -> Tensor:
        return (self.probs * (self.log_probs - other.log_probs)).sum(-1)


@dataclass
class Gaussian:
    mean: Tensor
    std: Tensor

    def sample(self, noise: Noise) -> Tensor:
        return self.mean + self.std * noise.normal(self.mean.shape)

    def mode(self) -> Tensor:
        return self.mean

    def log_prob(self, x: Tensor) -> Tensor:
        return (-0.5 * ((x - self.mean) / self.std).square() - self.std.log() - HALF_LOG_TAU).sum(
            -1
        )

    def entropy(self) -> Tensor:
        return (self.std.log() + (HALF_LOG_TAU + 0.5)).sum(-1)

    def kl(self, other: Self) -> Tensor:
        ratio, shift = self.std / other.std, (self.mean - other.mean) / other.std
        return (0.5 * (ratio.square() + shift.square() - 1) - ratio.log()).sum(-1)


@dataclass
class TanhGaussian:
    """tanh of a Gaussian. It takes draws from before the tanh, since atanh(±1) is infinite."""

    base: Gaussian

    def sample(self, noise: Noise) -> tuple[Tensor, Tensor]:
        """The sample, and the draw of which it is the tanh."""
        draw = self.base.sample(noise)
        return draw.tanh(), draw

    def mode(self) -> Tensor:
        return self.base.mean.tanh()

    def log_prob(self, draw: Tensor) -> Tensor:
        return self.base.log_prob(draw) - self._log_jacobian(draw)

    def entropy(self, draw: Tensor) -> Tensor:
        """An unbiased estimate from one draw."""
        return self.base.entropy() + self._log_jacobian(draw)

    @staticmethod
    def _log_jacobian(draw: Tensor) -> Tensor:
        """ln(1 - tanh² x), in a form that stays finite."""
        return (2 * (math.log(2) - draw - softplus(-2 * draw))).sum(-1)


@dataclass
class Bernoulli:
    """Elementwise: no axis is summed."""

    logits: Tensor

    @property
    def mean(self) -> Tensor:
        return self.logits.sigmoid()

    def sample(self, noise: Noise) -> Tensor:
        return noise.uniform(self.logits.shape) < self.mean

    def log_prob(self, x: Tensor) -> Tensor:
        return x * self.logits - softplus(self.logits)


@dataclass
class TwoHot:
    """A number of any scale, as logits [..., bins] over an odd number of symexp-spaced bins."""

    logits: Tensor

    @property
    def bins(self) -> np.ndarray:
        upper = np.expm1(np.linspace(0, 20, self.logits.shape[-1] // 2 + 1))
        return np.concatenate([-upper[:0:-1], upper])

    @property
    def mean(self) -> Tensor:
        # The bins reach 5e8, so mirrored probabilities must cancel before they meet them.
        probs, half = softmax(self.logits), len(self.bins) // 2
        excess = probs[..., half + 1 :] - probs[..., :half].flip(-1)
        return (excess * self.bins[half + 1 :]).sum(-1)

    def encode(self, x: Tensor) -> Tensor:
        """[...] -> [..., bins]: the two neighbouring bins, weighted so that their mean is x."""
        bins, gaps = self.bins, np.diff(self.bins)
        offset = stop_gradient(x).clip(bins[0], bins[-1])[..., None] - bins
        rising, falling = offset * (1 / np.r_[1, gaps]), offset * (-1 / np.r_[gaps, 1])
        return (1 + minimum(rising, falling)).clip(0, 1)

    def log_prob(self, x: Tensor) -> Tensor:
        return (self.encode(x) * log_softmax(self.logits)).sum(-1)


@dataclass
class Histogram:
    """A number in [low, high], as logits [..., bins] over even bins, with smoothed targets."""

    logits: Tensor
    low: Tensor
    high: Tensor
    smoothing: float = 0.75  # the targets' standard deviation, in bins

    @property
    def mean(self) -> Tensor:
        fraction = (softmax(self.logits) * np.linspace(0, 1, self.logits.shape[-1])).sum(-1)
        return self.low + (self.high - self.low) * fraction

    def log_prob(self, x: Tensor) -> Tensor:
        bins = self.logits.shape[-1]
        position = ((x - self.low) / (self.high - self.low)).clip(0, 1) * (bins - 1)
        distance = (stop_gradient(position)[..., None] - np.arange(bins)) * (1 / self.smoothing)
        return (softmax(-0.5 * distance.square()) * log_softmax(self.logits)).sum(-1)
