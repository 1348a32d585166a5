"""Counting steps and episodes as they come, for the limits and for the log."""

import math
from collections import defaultdict, deque
from dataclasses import dataclass
from statistics import fmean

from minidreamer.envs.copies import Arrival

_MOST_NAMES = 100  # from `info`, whose keys may be new at every step


@dataclass(slots=True)
class Play:
    """An episode so far."""

    seed: int = 0
    actions: int = 0  # agent steps
    length: int = 0  # simulator steps
    score: float = 0.0
    ended: bool = False

    def add(self, arrival: Arrival) -> None:
        self.actions += 1
        self.length += arrival.length
        self.score += arrival.paid
        self.ended = arrival.ended


class Tally:
    def __init__(self) -> None:
        self.steps = 0  # of the simulators
        self.scores: deque[float] = deque(maxlen=20)  # of the latest episodes
        self._sums: dict[str, list[float]] = defaultdict(lambda: [0.0, 0])  # and counts

    def add(self, episode: Play, arrival: Arrival) -> None:
        episode.add(arrival)
        self.steps += arrival.length
        for name, value in arrival.numbers.items():
            if len(self._sums) < _MOST_NAMES or f"info/{name}" in self._sums:
                self.note(f"info/{name}", value)
        if episode.ended:
            self.finish(episode)

    def finish(self, episode: Play) -> None:
        self.scores.append(episode.score)
        self.note("train/return_mean", episode.score)
        self.note("train/length_mean", episode.length)

    def note(self, name: str, value: float) -> None:
        total = self._sums[name]
        total[0] += value
        total[1] += 1

    def peak(self, name: str, value: float) -> None:
        self._sums[name] = [max(value, self._sums[name][0]), 1]

    @property
    def recent_score(self) -> float:
        return fmean(self.scores) if self.scores else math.nan

    def report(self) -> dict[str, float]:
        """Means and peaks since the last report."""
        row = {name: total / count for name, (total, count) in self._sums.items()}
        if "train/return_mean" in row:
            row["train/episodes"] = self._sums["train/return_mean"][1]
        self._sums.clear()
        return row
