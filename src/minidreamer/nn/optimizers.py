"""Optimisers. A step whose gradient is not finite changes nothing."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from minidreamer.autograd import Tensor, Variable, maximum, minimum, stack, where
from minidreamer.nn.functions import is_finite
from minidreamer.nn.module import Module


class Optimizer(Module, ABC):
    """`rate` may be a tensor, for a schedule. Weight decay spares vectors, such as biases.

    The rate rises over `warmup` steps, and after n steps is divided by √(1 + n / `cooling`).
    """

    epsilon: ClassVar[float]

    def __init__(
        self,
        parameters: Sequence[Variable],
        rate: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        clip: float = math.inf,
        weight_decay: float = 0,
        warmup: int = 0,
        cooling: int = 0,
    ) -> None:
        self._parameters, self._rate = list(parameters), rate
        self.betas, self.clip, self.weight_decay = betas, clip, weight_decay
        self.warmup, self.cooling = warmup, cooling
        self.steps = Variable(0)
        self.means = [Variable(np.zeros(p.shape, np.float32)) for p in parameters]
        self.squares = [Variable(np.zeros(p.shape, np.float32)) for p in parameters]

    def step(self, gradients: Sequence[Tensor]) -> Tensor:
        """Apply one gradient for each parameter. Returns their norm before clipping."""
        squared_norms = [g.square().sum() for g in gradients]
        norm = stack(squared_norms).sum().sqrt()
        finite = is_finite(norm)
        rate = self._rate * (minimum(self.steps / self.warmup, 1) if self.warmup else 1.0)
        if self.cooling:
            rate /= (1 + self.steps / self.cooling).sqrt()
        debias = [1 / (1 - ((self.steps + 1) * math.log(beta)).exp()) for beta in self.betas]
        for parameter, gradient, squared_norm, mean, square in zip(
            self._parameters, gradients, squared_norms, self.means, self.squares, strict=True
        ):
            gradient = gradient * self._shrink(parameter, squared_norm.sqrt(), norm)
            new_square = square + (gradient.square() - square) * (1 - self.betas[1])
            size = (new_square * debias[1]).sqrt() + self.epsilon
            new_mean, direction = self._momentum(mean, gradient, size)
            change = direction * debias[0]
            if self.weight_decay and parameter.ndim > 1:
                change += parameter * self.weight_decay
            for variable, value in (
                (mean, new_mean),
                (square, new_square),
                (parameter, parameter - change * rate),
            ):
                variable.assign(where(finite, value, variable))
        self.steps.assign(self.steps + finite)
        return norm

    def _average(self, mean: Tensor, x: Tensor) -> Tensor:
        return mean + (x - mean) * (1 - self.betas[0])

    @abstractmethod
    def _shrink(self, parameter: Tensor, own_norm: Tensor, total_norm: Tensor) -> Tensor:
        """The factor by which clipping scales this parameter's gradient."""

    @abstractmethod
    def _momentum(self, mean: Tensor, gradient: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
        """The new first moment, and the direction of the step."""


class AdamW(Optimizer):
    """`clip` bounds the norm of all gradients together."""

    epsilon = 1e-8

    def _shrink(self, parameter: Tensor, own_norm: Tensor, total_norm: Tensor) -> Tensor:
        return 1 / maximum(total_norm / self.clip, 1)

    def _momentum(self, mean: Tensor, gradient: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
        mean = self._average(mean, gradient)
        return mean, mean / size


class LaProp(Optimizer):
    """DreamerV3's: momentum after normalising. `clip` bounds each gradient by its weight's norm."""

    epsilon = 1e-20

    def _shrink(self, parameter: Tensor, own_norm: Tensor, total_norm: Tensor) -> Tensor:
        limit = self.clip * maximum(parameter.square().sum().sqrt(), 1e-3)
        return 1 / maximum(own_norm / limit, 1)

    def _momentum(self, mean: Tensor, gradient: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
        mean = self._average(mean, gradient / size)
        return mean, mean
