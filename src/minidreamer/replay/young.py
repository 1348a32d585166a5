"""The first steps of episodes, for tasks in which nothing ends one early.

There a body that falls over stays down until the time limit. The replay fills with such states, the
agent grows good at them alone, and it learns to fall over on purpose.
"""

from bisect import bisect_left

import numpy as np
from numpy.typing import NDArray

from minidreamer.common.spec import Floats

YOUNG = 100  # agent steps
MOST_WEIGHT = 3  # against a uniform draw, or the start of one endless episode would be worn out


class YoungSteps:
    """Steps go by their numbers in the replay."""

    def __init__(self, share: float, streams: int) -> None:
        self._share, self._streams = share, streams
        self._firsts: list[int] = []
        self._last_terminal = -1

    def note(self, start: int, first: Floats, terminal: Floats) -> None:
        """Steps [N], from that number on."""
        if self._share and first.any():
            self._firsts += (start + np.flatnonzero(first)).tolist()
        if self._share and terminal.any():
            self._last_terminal = start + int(np.flatnonzero(terminal)[-1])

    def draw(self, size: int, kept: range, rng: np.random.Generator) -> NDArray[np.int64]:
        """Those that bring a batch of `size` up to the share, if the rest of it is uniform."""
        del self._firsts[: bisect_left(self._firsts, kept.start)]
        usual = len(self._firsts) * YOUNG / len(kept)
        lacking = min(self._share, MOST_WEIGHT * usual) - usual
        if lacking <= 0 or self._last_terminal in kept:
            return np.empty(0, np.int64)
        picks = rng.integers(len(self._firsts), size=round(size * lacking / (1 - usual)))
        firsts = np.array([self._firsts[pick] for pick in picks], np.int64)
        steps = firsts + self._streams * rng.integers(YOUNG, size=len(firsts))
        return steps[steps < kept.stop]
