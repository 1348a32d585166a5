"""The guard that notices when a policy has collapsed."""

import math
from dataclasses import dataclass
from typing import Literal


@dataclass
class Guard:
    """Scores are measured from a random policy's, so that their sign and offset do not matter."""

    random_mean: float
    random_std: float
    best: float = -math.inf
    poor_in_a_row: int = 0

    def judge(
        self, score: float, fraction: float, patience: int
    ) -> Literal["keep", "restore", "pass"]:
        """Whether to keep the weights that scored this, or to restore those last kept."""
        if score >= self.best:
            self.best, self.poor_in_a_row = score, 0
            return "keep"
        gain = self.best - self.random_mean
        # A best that luck could explain is not worth going back to.
        poor = gain > self.random_std and score - self.random_mean < fraction * gain
        self.poor_in_a_row = self.poor_in_a_row + 1 if poor else 0
        if 0 < patience <= self.poor_in_a_row:
            self.poor_in_a_row = 0
            return "restore"
        return "pass"
