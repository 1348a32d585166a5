"""Telling from the time that its steps take whether a plant can wait for its actions."""

BRIEF = 0.0005  # seconds; no plant that keeps real time steps faster, unless it has fallen behind
FAST = 0.01  # seconds; in a shorter period, waking late makes a step late
ENOUGH = 10  # steps


class Rhythm:
    def __init__(self, real_time: bool | None) -> None:
        self._real_time = real_time  # None until it is certain
        self._steps = self._brief = self._fast = self._long_in_a_row = 0

    def add(self, seconds: float) -> None:
        self._steps += 1
        self._brief += seconds < BRIEF
        self._fast += BRIEF <= seconds < FAST
        self._long_in_a_row = 0 if seconds < BRIEF else self._long_in_a_row + 1
        # For good: a plant that was made to wait would fall behind, and then look brief.
        if self._real_time is None and self._long_in_a_row == ENOUGH:
            self._real_time = True

    @property
    def keeps_time(self) -> bool:
        if self._real_time is None:
            return self._steps < ENOUGH or 2 * self._brief < self._steps
        return self._real_time

    @property
    def began_fast(self) -> bool:
        """True at one step at most."""
        return self._steps == self._fast == 2 and self.keeps_time
