"""Counter-based random numbers: the same bits eager or compiled, on any device, after a resume."""

import functools
import math

import numpy as np

from minidreamer.autograd import primitives as ops
from minidreamer.autograd.functions import stack
from minidreamer.autograd.tensor import Shape, Tensor, elementwise, where
from minidreamer.autograd.variable import Variable

WORD = 2**24  # float32 holds every whole number below this


class Generator:
    """A 48-bit counter that starts at a place which the seed picks."""

    def __init__(self, seed: int) -> None:
        self.counter = Variable(np.zeros(2))
        self.reseed(seed)

    def reseed(self, seed: int) -> None:
        self.counter.assign(np.random.SeedSequence(seed).generate_state(2) % (WORD // 2))

    def next(self) -> Noise:
        """Advance the counter, and return a source of any number of draws."""
        low, high = self.counter
        carry = low.equal(WORD - 1)
        self.counter.assign(stack([where(carry, 0, low + 1), high + carry]))
        return Noise(low, high)


class Noise:
    """The draws of one counter value. Each is a hash of that, its number and the position."""

    def __init__(self, low: Tensor, high: Tensor) -> None:
        self._key = (low, high)
        self._draws = 0

    def uniform(self, shape: Shape) -> Tensor:
        """Strictly between 0 and 1."""
        self._draws += 1
        # The draw's number is data and not a literal, so that all draws share one kernel.
        return elementwise(ops.UNIFORM, _positions(shape), Tensor(self._draws), *self._key)

    def normal(self, shape: Shape) -> Tensor:
        """Box and Muller's transform, with the sine as its Taylor series."""
        radius = (-2 * self.uniform(shape).log()).sqrt()
        angle = (self.uniform(shape) - 0.5) * math.pi
        square, series = angle.square(), 1 - angle.square() * (1 / 110)
        for power in (9, 7, 5, 3):
            series = 1 - square * series * (1 / (power * (power - 1)))
        return radius * angle * series


@functools.lru_cache(64)
def _positions(shape: Shape) -> Tensor:
    if math.prod(shape) > WORD:
        raise ValueError(f"One draw holds at most {WORD:,} numbers, and {shape} is more.")
    return Tensor(np.arange(math.prod(shape)).reshape(shape))
