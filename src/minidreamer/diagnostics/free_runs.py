"""A model on a log: beside a linear one, in one long free run, and against its own deviations."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from minidreamer.diagnostics import accuracy
from minidreamer.diagnostics.findings import (
    IMAGINED,
    MUTED,
    REAL,
    Finding,
    Panel,
    Series,
    counted,
    percent,
)
from minidreamer.diagnostics.statistics import mean
from minidreamer.plant import Plant, Record
from minidreamer.plant.trial import Predictor, Trial, context

_STEPS, _LONGEST_RUN, _MOST_SHOWN = 256, 5000, 8
_LINEAR = "#3a9a6b"
_AHEAD = "steps ahead"


@dataclass(frozen=True)
class Log:
    """Scaled records: one that the model is judged on, and one that it has trained on."""

    plant: Plant  # which has the scales and the linear model
    predictor: Predictor | None  # the model, if it is not that plant
    judged: Record
    trained: Record
    readings: list[str]
    actions: list[str]
    action_scale: Any  # [2, A], from scaled actions to the log's own

    @cached_property
    def trial(self) -> Trial:
        return Trial(self.plant, self.judged, self.predictor, steps=_STEPS)

    @cached_property
    def ahead(self) -> Any:
        return np.arange(1, len(self.trial.truth) + 1)

    @cached_property
    def errors(self) -> Any:
        """[R], in deviations"""
        return self.trial.rms(self.trial.guess, (0, 1))

    @cached_property
    def shown(self) -> list[int]:
        """The readings that err most, in their own order."""
        return sorted(np.argsort(-self.errors)[:_MOST_SHOWN].tolist())


def trust(log: Log) -> Finding:
    trial, varying = log.trial, log.trained.readings.std(0) > 0
    unit = abs(log.trained.readings - log.trained.readings.mean(0)).mean(0)[varying]

    def pooled(guess: Any) -> Any:
        errors = (abs(guess - trial.truth)[..., varying] / unit).mean(2) if varying.any() else 0
        return np.where(trial.real, errors, np.nan)

    linear = Series("linear model", log.ahead, mean(pooled(trial.linear), 1), _LINEAR)
    return accuracy.trust_in(
        pooled(trial.guess), pooled(trial.past.readings[:, -1]), trial.real, linear
    )


def against_linear(log: Log) -> Finding:
    trial, unit = log.trial, log.plant.facts.readings[1]
    model, linear = log.errors * unit, trial.rms(trial.linear, (0, 1)) * unit
    share = trial.rms(trial.guess) / max(trial.rms(trial.linear), 1e-12)
    if share < 0.8:
        verdict = f"Its error is {percent(share)} of a linear model's."
    elif share < 1.2:
        verdict = "A linear model does about as well."
    else:
        verdict = f"A linear model does better: this one errs {share:.2g} times as much."
    table = [["", "This model", "Linear model"]]
    table += [[log.readings[c], f"{model[c]:.3g}", f"{linear[c]:.3g}"] for c in log.shown]
    text = (
        f"These are root mean square errors in each reading's own units, over free runs of up to "
        f"{counted(len(log.ahead), 'step')}. The linear model has "
        f"{counted(log.plant.linear.encoder.shape[1], 'state')}, and was fitted to the same rows."
    )
    numbers = {"ratio": share, "rmse": _named(log, model), "linear_rmse": _named(log, linear)}
    return Finding(
        "linear", "Beside a linear model", verdict, text, numbers, share >= 1.2, table=table
    )


def free_run(log: Log) -> Finding:
    """Through the longest unbroken piece."""
    record, (middle, unit) = log.judged, log.plant.facts.readings
    start = int(record.remaining.argmax())
    start += (seen := context(log.plant, record))
    steps = min(int(record.remaining[start]), _LONGEST_RUN)
    trial = Trial(log.plant, record, log.predictor, np.array([start]), steps)
    ahead, rows = np.arange(-seen, steps + 1), slice(start - seen, start + steps + 1)
    truth, guess, linear = (
        x * unit + middle for x in (record.readings[rows], trial.guess[:, 0], trial.linear[:, 0])
    )
    band = guess + np.multiply.outer([-2, 2], trial.std[:, 0] * unit)
    panels = []
    for c in log.shown:
        series = [
            Series("real", ahead, truth[:, c], REAL),
            Series("linear model", ahead[-steps:], linear[:, c], _LINEAR, "dashed"),
            Series("model, ± 2 std", ahead[-steps:], guess[:, c], IMAGINED, band=band[..., c]),
        ]
        panels.append(Panel(log.readings[c], _AHEAD, "", series, ("last reading seen", [0])))
    taken = record.actions[rows][:-1] * log.action_scale[1] + log.action_scale[0]
    for name, column in list(zip(log.actions, taken.T, strict=True))[: _MOST_SHOWN // 2]:
        panels.append(
            Panel(name, _AHEAD, "", [Series("action", ahead[:-1], column, MUTED, "steps")])
        )
    errors = (trial.rms(x, (0, 1)) * unit for x in (trial.guess, trial.linear))
    numbers: dict[str, Any] = dict(
        zip(("rmse", "linear_rmse"), (_named(log, x) for x in errors), strict=True)
    )
    text = f"The model saw {counted(seen + 1, 'row')}, and then only the actions of {steps:,} more."
    return Finding(
        "free_run", "A free run", "", text, numbers | {"steps": steps}, panels=panels, stacked=True
    )


def coverage(log: Log) -> Finding:
    trial = log.trial
    shares, overall = trial.mean(trial.covered, (1, 2)), float(trial.mean(trial.covered))
    at = {str(h): shares[h - 1] for h in (1, 10, 100) if h <= len(shares)}
    if overall < 0.8:
        verdict = "Its band is too narrow here: these rows differ from those that it learned from."
    else:
        verdict = f"The truth lies within two deviations {percent(overall)} of the time."
    listed = ", ".join(f"{percent(share)} at {counted(int(h), 'step')}" for h, share in at.items())
    series = [
        Series("within 2 std", log.ahead, shares, IMAGINED),
        Series("aim", log.ahead, np.full(len(shares), 0.95), MUTED, "dashed"),
    ]
    return Finding(
        "std",
        "Does it know how sure it is?",
        verdict,
        f"The aim is 95%. It is {listed}. Runs overlap, so a short log gives rough figures.",
        {"within_2_std": overall, "by_steps": at},
        overall < 0.8,
        [Panel("share of the truth within the band", _AHEAD, "", series, from_zero=True)],
    )


def _named(log: Log, values: Any) -> dict[str, float]:
    return dict(zip(log.readings, values, strict=True))
