"""The kinds of reward head. Each reads latents [..., L], and gives one number [...] for each."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from minidreamer import nn
from minidreamer.autograd import Tensor


class RewardHead(nn.Module, ABC):
    @abstractmethod
    def __call__(self, latents: Tensor) -> Tensor:
        """The reward that is expected on arriving at each latent."""

    @abstractmethod
    def loss(self, latents: Tensor, reward: Tensor, first: Tensor) -> Tensor:
        """Of steps [T, B]. Where `first` is 1 an episode began, and nothing was paid."""


@dataclass
class TwoHotReward(RewardHead):
    logits: nn.MLP

    def __call__(self, latents: Tensor) -> Tensor:
        return nn.TwoHot(self.logits(latents)).mean

    def loss(self, latents: Tensor, reward: Tensor, first: Tensor) -> Tensor:
        return -nn.TwoHot(self.logits(latents)).log_prob(reward)


@dataclass
class ScalarReward(RewardHead):
    """Squared error in standard deviations."""

    score: nn.MLP
    scale: nn.Standardizer = field(default_factory=lambda: nn.Standardizer(1))

    def __call__(self, latents: Tensor) -> Tensor:
        return self.scale.invert(self.score(latents))[..., 0]

    def loss(self, latents: Tensor, reward: Tensor, first: Tensor) -> Tensor:
        self.scale.update(reward, 1 - first)
        error = (self.score(latents) - self.scale(reward[..., None]))[..., 0]
        return (error * (1 - first)).square()


@dataclass
class SparseReward(RewardHead):
    """The chance of any reward, times its size. The many zeros do not drag the size toward 0."""

    outputs: nn.MLP

    def __call__(self, latents: Tensor) -> Tensor:
        outputs = self.outputs(latents)
        return outputs[..., 0].sigmoid() * nn.symexp(outputs[..., 1])

    def loss(self, latents: Tensor, reward: Tensor, first: Tensor) -> Tensor:
        outputs, paid = self.outputs(latents), 1 - reward.equal(0)
        size_error = (outputs[..., 1] - nn.symlog(reward)).square()
        return (paid * size_error - nn.Bernoulli(outputs[..., 0]).log_prob(paid)) * (1 - first)
