"""A plant's free runs on a record, beside those of its linear model."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from minidreamer.plant.calibration import consensus
from minidreamer.plant.model import Plant
from minidreamer.plant.record import Array, Past, Record, Rows

_RUNS, _STEPS, _AGENT_PAST = 256, 128, 8
_MOST_VALUES = 2**21  # of the readings of all runs

# A raw past and raw actions [H, B, A] -> another model's readings and deviations [H, B, R].
type Predictor = Callable[[Past, Array], tuple[Array, Callable[[], Array]]]


class Trial:
    """B runs of H steps on a scaled record. Arrays are [H, B, R], in deviations of the readings."""

    def __init__(
        self,
        plant: Plant,
        record: Record,
        predictor: Predictor | None = None,
        moments: Rows | None = None,
        steps: int = _STEPS,
        seen: int | None = None,
    ) -> None:
        """A `predictor` stands in for the plant's network. `seen` limits the rows of the past."""
        if moments is None:
            count = min(_RUNS, max(_MOST_VALUES // (steps * plant.layout.readings), 32))
            moments = record.moments(context(plant, record), 1, count)
            steps = min(steps, int(np.quantile(record.remaining[moments], 0.75)))
        self._plant, self.moments = plant, moments
        self.past = record.past(moments, max(plant.layout.width, _AGENT_PAST * bool(predictor)))
        self.past.known.clip(max=seen, out=self.past.known)
        self.rows, self.real = record.future(moments, steps)
        self.actions, self.truth = record.actions[self.rows - 1], record.readings[self.rows]
        self._std: Callable[[], Array]
        if predictor:
            (mean, unit), (middle, size) = plant.facts.readings, plant.facts.actions
            raw = Past(
                self.past.readings * unit + mean, self.past.actions * size + middle, self.past.known
            )
            guess, std = predictor(raw, self.actions * size + middle)
            self.guess, self._std = (guess - mean) / unit, lambda: std() / unit
        else:
            paths, _ = plant.run(plant.start(self.past), self.actions)
            self.guess, self._std = consensus(paths), lambda: plant.std(paths, self.past.known)
            self.spread = paths.std(2)

    @cached_property
    def std(self) -> Array:
        return self._std()

    @cached_property
    def linear(self) -> Array:
        return self._plant.run_linear(self.past, self.actions)

    def rms(self, guess: Array, axis: int | tuple[int, ...] | None = None) -> Any:
        """The root mean square error of any guess, over the steps that are real."""
        return np.sqrt(self.mean(np.square(guess - self.truth, dtype=float), axis))

    def mean(self, values: Any, axis: int | tuple[int, ...] | None = None) -> Any:
        real = np.broadcast_to(self.real[..., None], self.truth.shape)
        return (values * real).sum(axis) / np.maximum(real.sum(axis), 1)

    @cached_property
    def covered(self) -> Any:
        """Whether the truth lies within two deviations."""
        return abs(self.guess - self.truth) <= 2 * self.std

    def summary(self) -> dict[str, float]:
        guesses = {"error": self.guess, "linear_error": self.linear}
        guesses["no_change_error"] = self.past.readings[:, -1]
        errors = {name: float(self.rms(guess)) for name, guess in guesses.items()}
        return errors | {"within_2_std": float(self.mean(self.covered))}


def context(plant: Plant, record: Record) -> int:
    """The steps that are seen before a run: all that matter, if the record can spare them."""
    return min(plant.layout.width - 1, record.reach // 2)
