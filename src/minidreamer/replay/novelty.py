"""A reward for exploring, from counts of the agent's own observations."""

import zlib

import numpy as np
from numpy.typing import NDArray

from minidreamer.common.spec import Floats
from minidreamer.config import ReplaySettings

type Sights = NDArray[np.int32]

MEMORY = 128  # steps, after which an observation is new to its episode again
BUCKETS = 2**22  # Observations that share one count as the same.
REPEAT = 0  # the sight of a step that shows nothing new to its episode


class Novelty:
    """A step's sight is a hash of its readings, so only exact repeats count as repeats."""

    def __init__(self, settings: ReplaySettings) -> None:
        self._settings = settings
        self._counts = np.zeros(BUCKETS, np.int32)

    @staticmethod
    def sights(readings: Floats, earlier: Sights, starts: NDArray[np.bool_]) -> Sights:
        """Of readings [N, R], given the sights [K, N] before them, the latest first.

        `starts` [K, N] marks where the step after one of those began an episode.
        """
        hashes = np.array([1 + zlib.crc32(row.tobytes()) % (BUCKETS - 1) for row in readings])
        seen = ((earlier == hashes) & (starts.cumsum(0) == 0)).any(0)
        return np.where(seen, REPEAT, hashes).astype(np.int32)

    def count(self, sights: Sights, change: int) -> None:
        np.add.at(self._counts, sights, change)

    def bonus(self, sights: Sights) -> Floats:
        """[...] -> [...], by the counts as they are now."""
        rarity = np.maximum(self._counts[sights], 1) ** -0.5
        paid = np.where(sights == REPEAT, -self._settings.boredom, self._settings.novelty * rarity)
        return paid.astype(np.float32)
