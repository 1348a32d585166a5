"""What goes into the model and comes out of it, in units that suit a network."""

import numpy as np

from minidreamer import nn
from minidreamer.autograd import Tensor
from minidreamer.settings import WorldSettings
from minidreamer.world.cores import NORMS

LARGEST_SCORE = 8  # standard deviations


class StandardScale(nn.Standardizer):
    def __call__(self, x: Tensor) -> Tensor:
        return super().__call__(x).clip(-LARGEST_SCORE, LARGEST_SCORE)


class SymlogScale(nn.Module):
    def update(self, x: Tensor, weights: Tensor | None = None) -> None:
        """It has no statistics."""

    def __call__(self, x: Tensor) -> Tensor:
        return nn.symlog(x)

    def invert(self, x: Tensor) -> Tensor:
        return nn.symexp(x)


def head(
    latent: int, outputs: int, settings: WorldSettings, rng: np.random.Generator, gain: float
) -> nn.MLP:
    hidden = [settings.hidden] * settings.head_layers
    return nn.MLP(latent, hidden, outputs, rng, gain, NORMS[settings.norm])


class TwoHotReward(nn.Module):
    def __init__(self, latent: int, settings: WorldSettings, rng: np.random.Generator) -> None:
        self.logits = head(latent, settings.bins, settings, rng, gain=0)

    def __call__(self, latents: Tensor) -> Tensor:
        return nn.TwoHot(self.logits(latents)).mean

    def loss(self, latents: Tensor, reward: Tensor, first: Tensor) -> Tensor:
        return -nn.TwoHot(self.logits(latents)).log_prob(reward)


class ScalarReward(nn.Module):
    """Squared error in standard deviations. A first step's reward is no reward, and is left out."""

    def __init__(self, latent: int, settings: WorldSettings, rng: np.random.Generator) -> None:
        self.score = head(latent, 1, settings, rng, gain=0)
        self.scale = nn.Standardizer(1)

    def __call__(self, latents: Tensor) -> Tensor:
        return self.scale.invert(self.score(latents))[..., 0]

    def loss(self, latents: Tensor, reward: Tensor, first: Tensor) -> Tensor:
        self.scale.update(reward, 1 - first)
        error = (self.score(latents) - self.scale(reward[..., None]))[..., 0]
        return (error * (1 - first)).square()


class SparseReward(nn.Module):
    """The chance of any reward, times its size. The many zeros do not drag the size toward 0."""

    def __init__(self, latent: int, settings: WorldSettings, rng: np.random.Generator) -> None:
        self.outputs = head(latent, 2, settings, rng, gain=0)

    def __call__(self, latents: Tensor) -> Tensor:
        outputs = self.outputs(latents)
        return outputs[..., 0].sigmoid() * nn.symexp(outputs[..., 1])

    def loss(self, latents: Tensor, reward: Tensor, first: Tensor) -> Tensor:
        outputs, paid = self.outputs(latents), 1 - reward.equal(0)
        size_error = (outputs[..., 1] - nn.symlog(reward)).square()
        return (paid * size_error - nn.Bernoulli(outputs[..., 0]).log_prob(paid)) * (1 - first)


type Reward = ScalarReward | TwoHotReward | SparseReward
REWARDS: dict[str, type[Reward]] = {
    "scalar": ScalarReward,
    "twohot": TwoHotReward,
    "sparse": SparseReward,
}
