"""Which discrete actions a state allows."""

from dataclasses import dataclass

from minidreamer import nn
from minidreamer.autograd import Tensor, concat, maximum, stop_gradient, where
from minidreamer.common.spec import Spec


@dataclass
class MaskHead(nn.Module):
    """Learns the environment's action mask, for imagined states and for steps that lack one."""

    spec: Spec
    logits: nn.MLP

    def __call__(self, latents: Tensor) -> Tensor:
        """[..., L] -> the likeliest mask [..., M]."""
        return self.logits(latents) > 0

    def given(self, latents: Tensor, readings: Tensor) -> Tensor:
        """The mask among the readings, as far as it is known."""
        mask = readings[..., self.spec.mask]
        return where(self._is_known(mask), mask, self(latents))

    def loss(self, latents: Tensor, readings: Tensor) -> Tensor:
        mask = readings[..., self.spec.mask]
        return -(nn.Bernoulli(self.logits(latents)).log_prob(mask) * self._is_known(mask)).sum(-1)

    def _is_known(self, mask: Tensor) -> Tensor:
        blocks = [mask[..., block] for block in self.spec.blocks]
        return concat([x.max(-1, keepdims=True).broadcast_to(x.shape) for x in blocks], -1)


def allowed_choices(spec: Spec, latents: Tensor) -> list[Tensor]:
    """For each discrete action, ones [..., choices] at what these latents allow: never nothing."""
    mask = stop_gradient(latents[..., -sum(spec.discrete) :])
    blocks = [mask[..., block] for block in spec.blocks]
    return [maximum(x, 1 - x.max(-1, keepdims=True)) for x in blocks]
