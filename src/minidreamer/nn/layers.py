"""Layers. All act on the last axis, and draw their first weights from a NumPy generator."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from minidreamer.autograd import Tensor, concat
from minidreamer.nn.functions import silu
from minidreamer.nn.module import Module, Parameter

TRUNCATED_STD = 0.87962566  # of a unit normal cut at 2


def truncated_normal(rng: np.random.Generator, shape: tuple[int, ...], std: float) -> Parameter:
    values = rng.standard_normal(shape, np.float32)
    flat = values.reshape(-1)
    redraw = np.flatnonzero(np.abs(flat) > 2)
    while redraw.size:
        flat[redraw] = rng.standard_normal(redraw.size, np.float32)
        redraw = redraw[np.abs(flat[redraw]) > 2]
    return Parameter(values * (std / TRUNCATED_STD))


class Linear(Module):
    """[..., inputs] -> [..., outputs], with first weights that multiply a variance by `gain`²."""

    def __init__(
        self, inputs: int, outputs: int, rng: np.random.Generator, gain: float = 1
    ) -> None:
        self.weight = truncated_normal(rng, (inputs, outputs), gain / math.sqrt(inputs))
        self.bias = Parameter(np.zeros(outputs))

    def __call__(self, x: Tensor) -> Tensor:
        return x @ self.weight + self.bias


class BlockLinear(Module):
    """A `Linear` whose matrix is block-diagonal: each block of outputs sees one block of inputs."""

    def __init__(self, inputs: int, outputs: int, blocks: int, rng: np.random.Generator) -> None:
        if inputs % blocks or outputs % blocks:
            raise ValueError(f"{inputs} inputs and {outputs} outputs do not make {blocks} blocks.")
        shape = (blocks, inputs // blocks, outputs // blocks)
        self.weight = truncated_normal(rng, shape, 1 / math.sqrt(inputs))
        self.bias = Parameter(np.zeros(outputs))

    def __call__(self, x: Tensor) -> Tensor:
        blocks = x.reshape(-1, *self.weight.shape[:2]).block_matmul(self.weight)
        return blocks.reshape(*x.shape[:-1], -1) + self.bias


def _unit_rms(x: Tensor, epsilon: float = 1e-4) -> Tensor:
    return x * (1 / (x.square().mean(-1, keepdims=True) + epsilon).sqrt())


class RMSNorm(Module):
    def __init__(self, size: int, epsilon: float = 1e-4) -> None:
        self.scale = Parameter(np.ones(size))
        self.epsilon = epsilon

    def __call__(self, x: Tensor) -> Tensor:
        return _unit_rms(x, self.epsilon) * self.scale


class LayerNorm(RMSNorm):
    def __init__(self, size: int, epsilon: float = 1e-4) -> None:
        super().__init__(size, epsilon)
        self.shift = Parameter(np.zeros(size))

    def __call__(self, x: Tensor) -> Tensor:
        return super().__call__(x - x.mean(-1, keepdims=True)) + self.shift


class Dense(Module):
    """A hidden layer: linear, normalised, then SiLU."""

    def __init__(
        self, inputs: int, outputs: int, rng: np.random.Generator, norm: type[RMSNorm] = RMSNorm
    ) -> None:
        self.linear = Linear(inputs, outputs, rng)
        self.norm = norm(outputs)

    def __call__(self, x: Tensor) -> Tensor:
        return silu(self.norm(self.linear(x)))


class MLP(Module):
    """[..., inputs] through hidden layers of the given widths, then a `Linear` to `outputs`.

    With `outputs=None` it ends at the last hidden layer. `gain` is that of the final `Linear`.
    """

    def __init__(
        self,
        inputs: int,
        hidden: Sequence[int],
        outputs: int | None,
        rng: np.random.Generator,
        gain: float = 1,
        norm: type[RMSNorm] = RMSNorm,
    ) -> None:
        sizes = [inputs, *hidden]
        self.layers: list[Dense | Linear] = [
            Dense(*pair, rng, norm) for pair in itertools.pairwise(sizes)
        ]
        if outputs is not None:
            self.layers.append(Linear(sizes[-1], outputs, rng, gain))

    def __call__(self, x: Tensor) -> Tensor:
        rows = x.reshape(-1, x.shape[-1])
        for layer in self.layers:
            rows = layer(rows)
        return rows.reshape(*x.shape[:-1], -1)


class MLPs(Module):
    """Several `MLP`s side by side: [N, members, inputs] -> [N, members, outputs]."""

    def __init__(
        self,
        members: int,
        inputs: int,
        hidden: Sequence[int],
        outputs: int,
        rng: np.random.Generator,
        gain: float = 1,
    ) -> None:
        self.members = members
        sizes, gains = [inputs, *hidden, outputs], [1.0] * len(hidden) + [gain]
        self.weights = [
            truncated_normal(rng, (members, *pair), gain / math.sqrt(pair[0]))
            for pair, gain in zip(itertools.pairwise(sizes), gains, strict=True)
        ]
        self.biases = [Parameter(np.zeros(members * size)) for size in sizes[1:]]

    def __call__(self, x: Tensor) -> Tensor:
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            x = silu(_unit_rms(x)) if layer else x
            x = x.block_matmul(weight) + bias.reshape(len(weight), -1)
        return x


@dataclass
class Layers:
    """Makes the hidden layers of one model, which share a width and a norm."""

    width: int
    norm: type[RMSNorm]
    rng: np.random.Generator

    def dense(self, inputs: int) -> Dense:
        return Dense(inputs, self.width, self.rng, self.norm)

    def mlp(self, inputs: int, depth: int, outputs: int | None, gain: float = 1) -> MLP:
        return MLP(inputs, [self.width] * depth, outputs, self.rng, gain, self.norm)


class GRUCell(Module):
    """(input [..., inputs], state [..., size]) -> the next state."""

    def __init__(self, inputs: int, size: int, rng: np.random.Generator) -> None:
        self.gates = Linear(inputs + size, 3 * size, rng)

    def __call__(self, x: Tensor, state: Tensor) -> Tensor:
        return gated_update(self.gates(concat([x, state], -1)), state)


def gated_update(gates: Tensor, state: Tensor) -> Tensor:
    """Dreamer's GRU step from gates [..., 3 * size]. It leans toward keeping the state."""
    size = state.shape[-1]
    reset, candidate, update = (gates[..., i * size : (i + 1) * size] for i in range(3))
    return state + (update - 1).sigmoid() * ((reset.sigmoid() * candidate).tanh() - state)
