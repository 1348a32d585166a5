"""How far a run has got."""

import math
from typing import Any

from minidreamer.config import TrainingSettings


def fraction_done(settings: TrainingSettings, steps: int, seconds: float) -> float:
    """Of the nearer limit."""
    return max(steps / (settings.steps or math.inf), seconds / 60 / (settings.minutes or math.inf))


def meets_target(settings: TrainingSettings, score: float) -> bool:
    return settings.target_return is not None and score >= settings.target_return


def reached_limit(settings: TrainingSettings, facts: dict[str, Any]) -> bool:
    """Of a `latest` checkpoint with these facts."""
    steps = facts["steps"] * facts["settled"]
    return fraction_done(settings, steps, facts["seconds"]) >= 1
