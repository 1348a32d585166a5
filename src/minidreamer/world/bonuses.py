"""Rewards that the agent pays itself. They steer it, and are no part of any prediction or score."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from minidreamer import nn
from minidreamer.autograd import Tensor, full, stop_gradient
from minidreamer.common.spec import Batch
from minidreamer.world.heads import ScalarReward
from minidreamer.world.scales import StandardScale


class Bonus(nn.Module, ABC):
    @abstractmethod
    def __call__(self, latents: Tensor) -> Tensor:
        """[..., L] -> [...], what arriving at each latent pays."""

    def paid(self, latents: Tensor, batch: Batch[Tensor]) -> Tensor:
        """[T, B], what a batch's real steps pay, given their latents [T, B, L]."""
        return stop_gradient(self(latents))

    def loss(self, latents: Tensor, batch: Batch[Tensor]) -> Tensor:
        """[T, B], what its own weights are to learn. It joins the world model's loss."""
        return full(latents.shape[:-1], 0)


@dataclass
class Novelty(Bonus):
    """The replay counts what real steps earn for a new observation, and a head learns it."""

    head: ScalarReward

    def __call__(self, latents: Tensor) -> Tensor:
        return self.head(latents)

    def paid(self, latents: Tensor, batch: Batch[Tensor]) -> Tensor:
        return full(latents.shape[:-1], 0) if batch.bonus is None else batch.bonus

    def loss(self, latents: Tensor, batch: Batch[Tensor]) -> Tensor:
        return self.head.loss(latents, self.paid(latents, batch), batch.steps.first)


class Disagreement(Bonus):
    """How far an ensemble's guesses differ, in standard deviations from the mean on real steps.

    Each member predicts `stoch` from `deter`, which holds the state and the action before.
    """

    def __init__(self, deter: int, stoch: int, members: int, layers: nn.Layers) -> None:
        self._deter, self._members = deter, members
        self.hidden = nn.Linear(deter, members * layers.width, layers.rng)
        self.output = nn.BlockLinear(members * layers.width, members * stoch, members, layers.rng)
        self.scale = StandardScale(1)

    def __call__(self, latents: Tensor) -> Tensor:
        return self.scale(self._spread(self._guesses(latents)))[..., 0]

    def loss(self, latents: Tensor, batch: Batch[Tensor]) -> Tensor:
        """It trains the members alone, and leaves out first steps, which follow nothing."""
        latents, taken = stop_gradient(latents), 1 - batch.steps.first
        guesses = self._guesses(latents)
        self.scale.update(self._spread(guesses), taken)
        errors = guesses - latents[..., None, self._deter :]
        return errors.square().sum(-1).mean(-1) * taken

    def _guesses(self, latents: Tensor) -> Tensor:
        guesses = self.output(nn.silu(self.hidden(latents[..., : self._deter])))
        return guesses.reshape(*latents.shape[:-1], self._members, -1)

    def _spread(self, guesses: Tensor) -> Tensor:
        """[..., members, stoch] -> [..., 1]"""
        rows = [guesses[..., member, :] for member in range(self._members)]
        mean = sum(rows[1:], rows[0]) * (1 / self._members)
        squares = [(row - mean).square() for row in rows]
        return (sum(squares[1:], squares[0]).mean(-1, keepdims=True) + 1e-12).sqrt()
