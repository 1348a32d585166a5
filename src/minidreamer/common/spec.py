"""The arrays that pass between environments, replay and the agent."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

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
    """

    readings: int
    continuous: int = 0
    discrete: tuple[int, ...] = ()
    image: tuple[int, ...] = ()
    anatomy: Anatomy | None = None  # only where a setting asks for it

    @property
    def pixels(self) -> int:
        return math.prod(self.image) if self.image else 0

    @property
    def numbers(self) -> int:
        return self.readings - self.pixels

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
