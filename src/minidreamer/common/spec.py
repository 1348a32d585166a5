"""The arrays that pass between environments, replay and the agent."""

import itertools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float32]

BRIGHTEST = 255  # of a pixel


class Reflection(NamedTuple):
    """Entry i of the mirror image is `signs[i]` times entry `order[i]`."""

    order: list[int]
    signs: list[float]

    def __call__(self, x: Any) -> Any:
        return x[..., self.order] * np.array(self.signs, np.float32)


class Anatomy(NamedTuple):
    """A body whose left side mirrors its right."""

    readings: Reflection
    actions: Reflection
    left_limbs: list[list[int]]  # the readings of each
    trunk: list[int]  # the readings of no paired limb


@dataclass(frozen=True)
class Spec:
    """An environment as the agent sees it: one vector of readings in, one action vector out.

    With an `image` of shape (height, width, channels), the readings end with its pixels, which are
    whole numbers from 0 to 255. The readings before them are the `numbers`.

    An action vector holds `continuous` values in [-1, 1], then a one-hot block for each entry
    of `discrete`, which gives its number of choices.

    If it is `masked`, the last numbers are 1 for each choice that is allowed, and 0 for the others.
    A block of zeros says that this is not known.
    """

    readings: int
    continuous: int = 0
    discrete: tuple[int, ...] = ()
    image: tuple[int, ...] = ()
    anatomy: Anatomy | None = None  # only where a setting asks for it
    masked: bool = False

    @property
    def pixels(self) -> int:
        return math.prod(self.image) if self.image else 0

    @property
    def numbers(self) -> int:
        return self.readings - self.pixels

    @property
    def sensed(self) -> int:
        """The numbers that the model takes in: all but the mask."""
        return self.numbers - self.masked * sum(self.discrete)

    @property
    def mask(self) -> slice:
        """Where it lies among the readings."""
        return slice(self.sensed, self.numbers)

    @property
    def blocks(self) -> list[slice]:
        """The one-hot blocks of a mask, or of the end of an action vector."""
        return [
            slice(*x) for x in itertools.pairwise(itertools.accumulate(self.discrete, initial=0))
        ]

    @property
    def actions(self) -> int:
        return self.continuous + sum(self.discrete)


class Steps[Array](NamedTuple):
    """What is known on arriving at an observation, in float32, with any leading axes.

    An episode of n actions is n + 1 steps. Its first step has a zero action and reward. Its last
    step holds the true last observation, and is `terminal` unless only a time limit ended it.
    """

    readings: Array  # [..., readings]
    action: Array  # [..., actions], the action that led here
    reward: Array  # [...], paid for that action
    first: Array  # [...], 1 or 0
    terminal: Array  # [...], 1 or 0


class Batch[Array](NamedTuple):
    """B sequences of T steps: all that one update learns from."""

    steps: Steps[Array]  # [T, B, ...]
    latent: Array  # [B, latent], of the step before the first
    # [T, B], if sequences stop at their episode's end. It is 0 at padding, which is marked `first`.
    real: Array | None = None
    bonus: Array | None = None  # [T, B], the reward for novelty, if any is paid
    slots: Any = None  # [T, B], where the replay keeps the steps
