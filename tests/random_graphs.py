"""Seeded random functions of tensors, for comparing a back end with eager NumPy."""

import numpy as np

from minidreamer import nn
from minidreamer.autograd import Generator, Tensor, Variable, concat, grad, maximum, stack, where

SIZES = [1, 2, 3, 4, 5, 8, 13, 16, 24, 33, 64, 100]


def random_program(seed, operations=14):
    """Returns (function, inputs, variables). The function draws noise and assigns variables."""
    rng = np.random.default_rng(seed)
    rows = rng.choice([1, 7, 16, 48, 200])
    shapes = [(rows, *rng.choice(SIZES, rng.integers(0, 3))) for _ in range(2)]
    inputs = [Tensor(rng.normal(size=shape)) for shape in shapes]
    weights = [Variable(rng.normal(size=(100, 100)) / 8), Variable(rng.normal(size=100))]
    generator = Generator(seed)

    def function(*inputs):
        choices, noise = np.random.default_rng(seed), generator.next()
        values = list(inputs)
        for _ in range(operations):
            x = values[-min(choices.geometric(0.5), len(values))]
            twins = [y for y in values if y.shape == x.shape]
            y = _operation(x, twins[choices.integers(len(twins))], *weights, choices, noise)
            values.append(y if y.size < 200_000 else x)
        loss = sum(value.tanh().mean() for value in values[-5:])
        gradients = grad(loss, [*weights, *inputs])
        before = weights[1].read()
        for weight, gradient in zip(weights, gradients, strict=False):
            weight.assign(weight - 0.1 * gradient)
        return [loss, values[-1], values[operations // 2], before, weights[1] * 2, *gradients]

    return function, inputs, [*weights, generator.counter]


def _operation(x, twin, matrix, vector, rng, noise):
    if x.ndim == 0:
        return x + vector[:9]
    axis, width, outputs = int(rng.integers(x.ndim)), x.shape[-1], int(rng.choice(SIZES))
    length, start = x.shape[axis], int(rng.integers(x.shape[axis]))
    narrow = x[..., :100]
    width = narrow.shape[-1]
    options = [
        lambda: x * twin.sigmoid() - twin,
        lambda: x / (1 + twin.square()).sqrt(),
        lambda: where(twin > 0.123, x.tanh().exp(), nn.softplus(x)),
        lambda: maximum(x, twin * 0.5 + 0.123),
        lambda: nn.softmax(x) + nn.log_softmax(twin) * 0.1,
        lambda: x - x.mean(axis, keepdims=True),
        lambda: x.mean(axis),
        lambda: x.max(axis, keepdims=True) + twin,
        lambda: x + noise.normal(x.shape),
        lambda: x.transpose(*rng.permutation(x.ndim).tolist()),
        lambda: x.reshape(-1, x.shape[-1]),
        lambda: x.reshape(len(x), -1, 2) if x.size // len(x) % 2 == 0 else x.reshape(-1),
        lambda: x.slice(axis, range(length)[start :: rng.choice([1, 1, 2, -1, -3])]),
        lambda: concat([x, twin.tanh(), x], axis),
        lambda: stack([x * 0.5, twin], axis) if x.ndim < 4 else x,
        lambda: narrow @ matrix[:width, :outputs] + vector[:outputs],
        lambda: nn.silu(narrow @ matrix[:outputs, :width].T),
        lambda: narrow * vector[:width],
        lambda: x.swapaxes(-1, -2) @ twin / x.shape[-2] if x.ndim > 1 and x.shape[-1] < 200 else x,
    ]
    return options[rng.integers(len(options))]()
