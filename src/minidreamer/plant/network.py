"""Several neural state-space models side by side. Arrays are [..., M, size], for M members."""

import numpy as np

from minidreamer import nn
from minidreamer.autograd import Tensor, Variable, concat, stack
from minidreamer.plant.layout import Layout
from minidreamer.plant.linear import Linear
from minidreamer.plant.record import Array

_GAIN = 0.3  # of a network against the linear map beside it
_FARTHEST = 30.0  # deviations that a state may stray, so that no run overflows


class Branch(nn.Module):
    """A linear map with a network beside it, which starts at zero. Biases are last rows."""

    def __init__(
        self, members: int, inputs: int, hidden: list[int], outputs: int, rng: np.random.Generator
    ) -> None:
        self.linear = nn.Parameter(np.zeros((members, inputs + 1, outputs)))
        self.layers = []
        for size in hidden:
            weight = rng.normal(0, 1 / np.sqrt(inputs), (members, inputs + 1, size))
            weight[:, -1] = rng.normal(0, 0.5, (members, size))
            self.layers.append(nn.Parameter(weight))
            inputs = size
        self.last = nn.Parameter(np.zeros((members, inputs, outputs)))

    def __call__(self, x: Tensor) -> Tensor:
        hidden = x
        for layer in self.layers:
            hidden = nn.silu(_affine(hidden, layer))
        return _affine(x, self.linear) + hidden.block_matmul(self.last) * _GAIN


def _affine(x: Tensor, matrix: Tensor) -> Tensor:
    return x.block_matmul(matrix[:, :-1]) + matrix[:, -1]


class Network(nn.Module):
    """x₀ = encoder(past), xₜ₊₁ = xₜ + pace · dynamics(xₜ, uₜ), yₜ = decoder(xₜ)"""

    def __init__(
        self, layout: Layout, states: int, hidden: int, members: int, rng: np.random.Generator
    ) -> None:
        self.members, self.states = members, states
        self.encoder = Branch(members, layout.features + 1, [hidden // 2], states, rng)
        self.dynamics = Branch(members, states + layout.inputs, [hidden, hidden], states, rng)
        self.decoder = Branch(members, states, [hidden // 2], layout.readings, rng)
        self.pace = Variable(np.ones(states))  # each state's usual change in a step
        self.sieve = Variable(np.eye(layout.features + 1))  # see `layout.sieve`

    def start_from(self, linear: Linear, change: Array, rng: np.random.Generator) -> None:
        """Become the linear model. The spare states are slow and quick echoes of its own."""
        own, spare = len(change), self.states - len(change)
        pace = change.clip(0.01, 1)
        self.pace.assign(np.r_[pace, np.geomspace(pace.min().clip(max=0.3), 0.7, spare)])
        branches = self.encoder, self.dynamics, self.decoder
        encoder, dynamics, decoder = matrices = [branch.linear.numpy() for branch in branches]
        encoder[:, :-2, :own], encoder[:, -1, :own] = linear.encoder[:-1], linear.encoder[-1]
        dynamics[:, :own, :own] = (linear.dynamics[:own] - np.eye(own)) / pace
        dynamics[:, self.states :, :own] = linear.dynamics[own:] / pace
        dynamics[:, :own, own:] = rng.normal(0, 0.5 / np.sqrt(own), (self.members, own, spare))
        dynamics[:, own : self.states, own:] = -np.eye(spare)
        decoder[:, :own], decoder[:, -1] = linear.decoder[:-1], linear.decoder[-1]
        for branch, matrix in zip(branches, matrices, strict=True):
            branch.linear.assign(matrix)

    def encode(self, features: Tensor) -> Tensor:
        """[B, F + 1] -> states [B, M, n]"""
        return self.encoder(self._for_each(features @ self.sieve))

    def roll(
        self, state: Tensor, inputs: Tensor, drift: Tensor | float = 0
    ) -> tuple[Tensor, Tensor]:
        """From states [B, M, n] under inputs [H, B, I]: readings [H, B, M, R], last states."""
        states = []
        for step in inputs:
            change = self.dynamics(concat([state, self._for_each(step)], -1)) * self.pace
            states.append(state := (state + change + drift).clip(-_FARTHEST, _FARTHEST))
        readings = self.decoder(stack(states).reshape(-1, *state.shape[1:]))
        return readings.reshape(len(inputs), *state.shape[:2], -1), state

    def _for_each(self, x: Tensor) -> Tensor:
        return x[:, None].broadcast_to((len(x), self.members, x.shape[1]))
