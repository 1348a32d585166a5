"""Several guesses at the next state. They agree where the model has seen much."""

import numpy as np

from minidreamer import nn
from minidreamer.autograd import Tensor, stop_gradient
from minidreamer.config.agent import WorldSettings
from minidreamer.world.heads import StandardScale
from minidreamer.world.rssm import State


class Ensemble(nn.Module):
    """Each member predicts `stoch` from `deter`, which holds the state and the action before."""

    def __init__(self, stoch: int, settings: WorldSettings, rng: np.random.Generator) -> None:
        self.members = members = settings.ensemble
        self.hidden = nn.Linear(settings.deter, members * settings.hidden, rng)
        self.output = nn.BlockLinear(members * settings.hidden, members * stoch, members, rng)
        self.scale = StandardScale(1)

    def disagreement(self, deter: Tensor) -> Tensor:
        """[..., deter] -> [...], in standard deviations from its mean on real steps."""
        return self.scale(self._spread(self._guesses(deter)))[..., 0]

    def loss(self, state: State, first: Tensor) -> Tensor:
        """[...]. It trains the members alone, and leaves out first steps, which follow nothing."""
        guesses = self._guesses(stop_gradient(state.deter))
        self.scale.update(self._spread(guesses), 1 - first)
        errors = guesses - stop_gradient(state.stoch)[..., None, :]
        return errors.square().sum(-1).mean(-1) * (1 - first)

    def _guesses(self, deter: Tensor) -> Tensor:
        guesses = self.output(nn.silu(self.hidden(deter)))
        return guesses.reshape(*deter.shape[:-1], self.members, -1)

    def _spread(self, guesses: Tensor) -> Tensor:
        """[..., members, stoch] -> [..., 1]"""
        rows = [guesses[..., member, :] for member in range(self.members)]
        mean = sum(rows[1:], rows[0]) * (1 / self.members)
        squares = [(row - mean).square() for row in rows]
        return (sum(squares[1:], squares[0]).mean(-1, keepdims=True) + 1e-12).sqrt()
