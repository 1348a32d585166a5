"""How many threads a program should use, found by timing it as it runs.

More are not always faster: one that shares its core with another program, or has a slow core,
holds up all the others. The number never changes a result.
"""

import math

SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24)
WINDOW_SECONDS = 0.1  # many of the system's time slices
FIRST_REST, LONG_REST = 2, 50  # windows; any trial can make the system move the threads about
GAIN = 1.05  # that more threads must bring
TRIAL_SHARE = 0.01  # of all time, that trying one slower size may lose in the long run


class Crew:
    """Keeps to the fastest size so far, and now and then tries another for a window."""

    def __init__(self, most: int) -> None:
        self._sizes = sorted({size for size in (*SIZES, most - 1, most) if 1 <= size <= most})
        self.size = self._best = most
        self._seconds, self._calls, self._windows = 0.0, 0, 0
        self._means = dict.fromkeys(self._sizes, math.inf)  # of a call, when last tried
        self._earlier = math.inf  # the best size's mean, one window before its last
        self._rests = {size: FIRST_REST * most / size for size in self._sizes}
        self._tried = dict.fromkeys(self._sizes, 0)  # the last window of each

    def record(self, seconds: float) -> None:
        """Take in the time of a call that used `size` threads."""
        self._seconds += seconds
        self._calls += 1
        if self._seconds < WINDOW_SECONDS:
            return
        self._windows += 1
        if self.size == self._best:
            self._earlier = self._means[self.size]
        self._means[self.size], self._tried[self.size] = self._seconds / self._calls, self._windows
        self._seconds, self._calls = 0.0, 0
        if self.size == self._best:
            self.size = next(filter(self._is_due, self._rivals()), self._best)
            return
        loss = self._means[self.size] / self._to_beat(self.size) - 1
        if loss < 0:
            self._rests[self._best] = FIRST_REST
            self._best, self._earlier = self.size, math.inf
        else:
            # Rests grow by steps, since one window may have been slow by chance.
            longest = max(LONG_REST, loss / TRIAL_SHARE)
            self._rests[self.size] = min(4 * self._rests[self.size], longest)
            self.size = self._best

    def _rivals(self) -> list[int]:
        """The next sizes, and some far off, as for the fast cores alone. Longest untried first."""
        at = self._sizes.index(self._best)
        half = max(size for size in self._sizes if size <= (self._best + 1) // 2)
        rivals = {1, half, self._sizes[-1], *self._sizes[max(0, at - 1) : at + 2]} - {self._best}
        return sorted(rivals, key=self._tried.__getitem__)

    def _is_due(self, size: int) -> bool:
        rested = self._windows - self._tried[size] >= self._rests[size]
        return rested or self._means[size] < self._to_beat(size)

    def _to_beat(self, size: int) -> float:
        """One slow window is reason enough to use fewer threads, but not to use more."""
        latest = self._means[self._best]
        return min(latest, self._earlier) / GAIN if size > self._best else latest
