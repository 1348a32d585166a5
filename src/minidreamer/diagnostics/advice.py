"""What to do about a model of a log. Each piece of advice follows from a measurement."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from minidreamer.diagnostics.findings import counted, percent
from minidreamer.diagnostics.free_runs import Log
from minidreamer.plant.trial import Trial

_NEAR = 20  # steps within which an error is put down to where its run began
_NOTABLE = 0.05  # deviations of a reading: a smaller error needs no remedy
_BINS, _LEAST_IN_BIN = 5, 10
_MOST_NAMED = 3


def advice(log: Log, trusted: int, checked: int) -> dict[str, str]:
    """Sentences by their kind: more_data, missing_reading, delay, idle_action and horizon."""
    near = Trial(log.plant, log.judged, log.predictor, steps=_NEAR)
    known = Trial(log.plant, log.trained, log.predictor, steps=_NEAR)
    found = {
        "more_data": _more_data(log, near, known),
        "missing_reading": _missing_reading(log, known),
        "delay": _delays(log),
        "idle_action": _idle_actions(log),
        "horizon": _horizon(trusted, checked),
    }
    return {kind: text for kind, sentences in found.items() if (text := " ".join(sentences))}


def _more_data(log: Log, near: Trial, known: Trial) -> Iterator[str]:
    if (error := near.rms(near.guess)) < _NOTABLE / 2:
        return
    places = sorted(_thin_places(log, near), reverse=True)[:_MOST_NAMED]
    for factor, name, low, high, share in places:
        yield (
            f"Log more with {name} between {low:.3g} and {high:.3g}: only {percent(share, 1)} of "
            f"the training rows are there, and it errs {factor:.2g} times as much as elsewhere."
        )
    if not places and error > 1.5 * (trained := known.rms(known.guess)):
        yield (
            f"Log more, over the whole range: on new rows it errs {error / max(trained, 1e-9):.2g} "
            "times as much as on those that it trained on."
        )


def _thin_places(log: Log, near: Trial) -> Iterator[tuple[float, str, float, float, float]]:
    """For each column, the fifth of its range where few rows trained and errors are worst."""
    squares = np.square(near.guess - near.truth).mean(2)[near.real]
    columns = zip(
        [*log.readings, *log.actions],
        np.hstack([log.plant.facts.readings, log.action_scale]).T,
        [*log.trained.readings.T, *log.trained.actions.T],
        np.dstack([near.truth, near.actions])[near.real].T,
        strict=True,
    )
    for name, (mean, unit), trained, judged in columns:
        low, high = min(trained.min(), judged.min()), max(trained.max(), judged.max())
        edges = np.linspace(low, high + 1e-3, _BINS + 1)
        shares = np.histogram(trained, edges)[0] / len(trained)
        counts, sums = (np.histogram(judged, edges, weights=x)[0] for x in (None, squares))
        elsewhere = (sums.sum() - sums) / np.maximum(counts.sum() - counts, 1)
        factors = np.sqrt(sums / np.maximum(counts, 1) / np.maximum(elsewhere, 1e-12))
        factors *= (np.minimum(counts, counts.sum() - counts) >= _LEAST_IN_BIN) & (shares < 0.1)
        if factors[worst := factors.argmax()] > 1.8:
            low, high = edges[worst : worst + 2] * unit + mean
            yield factors[worst], name, low, high, shares[worst]


def _missing_reading(log: Log, known: Trial) -> Iterator[str]:
    """Judged on the training rows, where a lack of data is no excuse."""
    errors = known.rms(known.guess, 1)  # [H, R]
    late = errors[len(errors) // 2 :].mean(0)
    # Noise in a sensor errs as much at the first step as later. Members that are unsure disagree.
    pushed = (late > 2 * _NOTABLE) & (late > 1.8 * errors[0])
    if not log.predictor:
        pushed &= known.mean(known.spread, (0, 1)) < late / 3
    if pushed.any():
        yield (
            f"Something that is not in the log seems to move {_listed(log, pushed, late)}: even on "
            "rows that the model trained on, its error grows within a few steps. Look for a "
            "missing reading, such as a load or the surroundings, and log it as an observation."
        )
    if max(log.plant.layout.delays):  # One row would lack the waiting actions too.
        return
    glance = Trial(log.plant, log.trained, log.predictor, known.moments, len(errors), seen=1)
    alone, whole = (trial.rms(trial.guess, (0, 1)) for trial in (glance, known))
    if (hidden := (alone > 2 * whole) & (alone > 2 * _NOTABLE)).any():
        yield (
            f"One row does not tell the plant's state: from one, {_listed(log, hidden, alone)} is "
            f"predicted {(alone / np.maximum(whole, 1e-6))[hidden].max():.2g} times worse than "
            f"from {counted(int(np.median(known.past.known)), 'row')}. A reading is missing, such "
            "as a speed or an inner level. Log it, or always give predict that many rows."
        )


def _listed(log: Log, flags: Any, sizes: Any) -> str:
    return " and ".join([log.readings[c] for c in np.argsort(-sizes) if flags[c]][:_MOST_NAMED])


def _delays(log: Log) -> Iterator[str]:
    for name, delay in zip(log.actions, log.plant.layout.delays, strict=True):
        if delay:
            yield (
                f"{name} acts with a delay of about {counted(delay, 'step')}. No controller can "
                f"answer sooner, and predict needs more than {delay} rows of the past."
            )


def _idle_actions(log: Log) -> Iterator[str]:
    for name, spread in zip(log.actions, np.ptp(log.trained.actions, 0), strict=True):
        if not spread:
            yield f"{name} never changes, so what it does is unknown. Vary it in the next log."


def _horizon(steps: int, checked: int) -> Iterator[str]:
    if steps == checked:
        yield f"Trust it for all {counted(steps, 'step')} that could be checked."
    elif steps:
        yield f"Trust it for {counted(steps, 'step')} ahead, and plan no further than that."
    else:
        yield "Do not trust it yet, even one step ahead."
