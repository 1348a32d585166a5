"""Slowly moving statistics."""

import numpy as np

from minidreamer.autograd import Tensor, Variable, full, maximum, where
from minidreamer.nn.functions import is_finite
from minidreamer.nn.module import Module


def move_toward(variable: Variable, target: Tensor, rate: Tensor | float) -> None:
    """One step of a moving average. It ignores a target that is not finite."""
    variable.assign(where(is_finite(target), variable * (1 - rate) + target * rate, variable))


def trail(slow: Module, fast: Module, rate: float) -> None:
    """Move each parameter of `slow` toward its twin in `fast`."""
    for trailing, leading in zip(slow.parameters(), fast.parameters(), strict=True):
        trailing.assign(trailing + (leading - trailing) * rate)


class Standardizer(Module):
    """Zero mean and unit variance for each of `size` columns, whatever their scale."""

    def __init__(self, size: int, rate: float = 1e-3) -> None:
        self.mean = Variable(np.zeros(size))
        self.variance = Variable(np.ones(size))
        self.count = Variable(0)
        self.rate = rate

    def update(self, x: Tensor, weights: Tensor | None = None) -> None:
        """x [..., size], weights [...] or of its shape. The first batches are averaged evenly."""
        x = x.reshape(-1, len(self.mean))
        weights = full((len(x), 1), 1) if weights is None else weights.reshape(len(x), -1)
        self.count.assign(self.count + 1)
        rate, total = maximum(1 / self.count, self.rate), weights.sum(0)
        move_toward(self.mean, (x * weights).sum(0) / total, rate)
        move_toward(
            self.variance, (((x - self.mean) * weights) * (x - self.mean)).sum(0) / total, rate
        )

    @property
    def std(self) -> Tensor:
        # The floor keeps a constant column's rounding error from being blown up.
        return self.variance.sqrt() + 1e-5 * abs(self.mean) + 1e-12

    def __call__(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.std

    def invert(self, x: Tensor) -> Tensor:
        return x * self.std + self.mean
