"""Logged rows end to end, and stretches of them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[np.float32]
type Rows = NDArray[np.integer[Any]]


class Past(NamedTuple):
    """The W rows up to each of B moments. All but the last `known` of them are meaningless."""

    readings: Array  # [B, W, R]
    actions: Array  # [B, W - 1, A], those between the readings
    known: Rows  # [B], at least 1


class Record:
    """Row t holds readings [R] and the action [A] taken on seeing them, in unbroken pieces."""

    def __init__(self, readings: Array, actions: Array, lengths: Sequence[int] | Rows) -> None:
        self.readings, self.actions, self.lengths = readings, actions, np.asarray(lengths)

    def __len__(self) -> int:
        return len(self.readings)

    @cached_property
    def age(self) -> Any:
        """[N], the rows of its piece before each row."""
        starts = (self.lengths.cumsum() - self.lengths).astype(np.int32)
        return np.arange(len(self), dtype=np.int32) - starts.repeat(self.lengths)

    @cached_property
    def remaining(self) -> Any:
        """[N], the rows of its piece after each row."""
        return (self.lengths - 1).astype(np.int32).repeat(self.lengths) - self.age

    def moments(self, before: int, after: int, most: int) -> Rows:
        """Rows with so many others on each side: all, or a fixed sample of `most`, in order."""
        rows = np.flatnonzero((self.age >= before) & (self.remaining >= after))
        if len(rows) > most:
            return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
        return rows

    def past(self, moments: Rows, width: int) -> Past:
        rows = np.maximum(moments[:, None] + np.arange(1 - width, 1), 0)
        known = np.minimum(self.age[moments] + 1, width).astype(np.intp)
        return Past(self.readings[rows], self.actions[rows[:, :-1]], known)

    def future(self, moments: Rows, steps: int) -> tuple[Rows, Any]:
        """The rows [H, B] after the moments, and whether each is real. A last row is repeated."""
        ahead, remaining = np.arange(1, steps + 1)[:, None], self.remaining[moments]
        return moments + np.minimum(ahead, remaining), ahead <= remaining

    @cached_property
    def reach(self) -> int:
        """The steps of a stretch that at least half of the rows can be part of."""
        lengths = np.sort(self.lengths)
        return int(lengths[np.searchsorted(lengths.cumsum(), len(self) / 2)]) - 1
