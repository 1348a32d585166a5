"""How the model's error grows as it imagines further, and for how long it can be trusted."""

from dataclasses import replace
from typing import Any

import numpy as np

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
from minidreamer.diagnostics.statistics import leading, mean, quartiles, ratio
from minidreamer.diagnostics.study import Study

TRUSTED_ERROR = 0.5
AHEAD = "model steps after the branch point"
_TRUSTED_SHARE = 0.75  # of the branches
_CHECKPOINT = 12  # simulator steps
_EARLY = 10  # model steps over which a model should beat the baseline
_MOST_GROUPS = 16


def trust(study: Study) -> Finding:
    errors, unchanged = study.pool(study.model_errors), study.pool(study.no_change_errors)
    floor = _curves(study)["floor"]
    found = trust_in(errors, unchanged, study.valid, _floor(study, floor))
    text, verdict = found.text, found.verdict
    by_part = {
        name: _trusted_steps(study.pool(study.model_errors, name), study.valid)
        for name in study.groups
    }
    if by_part[weakest := min(by_part, key=by_part.__getitem__)] < found.numbers["steps"]:
        text += f" The weakest part, {weakest}, lasts {by_part[weakest]}."
    if floor[0] >= TRUSTED_ERROR:
        verdict = "The model cannot reconstruct even what it has seen: train it longer or wider."
    caption = f"{found.caption} The floor is the error on steps that the model has seen"
    caption += ", which is nil here." if mean(floor) < 1e-3 else "."
    numbers = found.numbers | {"floor": floor}
    return replace(found, text=text, verdict=verdict, caption=caption, numbers=numbers)


def trust_in(errors: Any, unchanged: Any, valid: Any, beside: Series) -> Finding:
    """Errors [H, B] of the model and of assuming no change, which are NaN where not `valid`."""
    steps, naive, horizon = (
        _trusted_steps(errors, valid),
        _trusted_steps(unchanged, valid),
        len(errors),
    )
    low, middle, high = (leading(_lasting(errors, valid) >= share) for share in (0.75, 0.5, 0.25))
    curves = {"model": mean(errors, 1), "no_change": mean(unchanged, 1)}
    beats_no_change = (curves["model"] < curves["no_change"])[:_EARLY].mean() > 0.5
    if not beats_no_change:
        verdict = "The model does no better than assuming no change: it lacks the dynamics so far."
    elif steps == horizon:
        verdict = "The model holds for as long as it was checked."
    else:
        verdict = f"Predictions more than {counted(steps, 'step')} ahead are only a rough guide."
    limit = Series("limit of trust", beside.x, np.full(horizon, TRUSTED_ERROR), REAL, "dashed")
    return Finding(
        "trust",
        f"The model can be trusted for {'at least ' * (steps == horizon)}{counted(steps, 'step')}",
        verdict,
        "Trust lasts while the error under the real actions stays below half that of always "
        "guessing the average, both in three branches of four and in the mean. Half of the "
        f"branches last {counted(middle, 'step')}, and assuming no change lasts {naive}.",
        {"steps": steps, "quartiles": [low, high], "no_change_steps": naive, **curves},
        alarming=not (steps and beats_no_change),
        panels=[_panel("all readings", errors, unchanged, beside, limit)],
        caption="An error of 1 is that of always guessing a reading's average. The band holds the "
        "middle half of the branches.",
    )


def by_group(study: Study) -> Finding:
    step = min(max(round(_CHECKPOINT / study.repeat), 1), len(study.steps))
    groups, panels = {}, {}
    for name in study.groups:
        curves = _curves(study, name)
        pooled = study.pool(study.model_errors, name), study.pool(study.no_change_errors, name)
        panels[name] = _panel(name, *pooled, _floor(study, curves["floor"]))
        model, naive = (
            mean(study.pool(errors[step - 1], name, raw=True))
            for errors in (study.model_errors, study.no_change_errors)
        )
        groups[name] = {
            "trusted_steps": _trusted_steps(pooled[0], study.valid),
            "against_no_change": ratio(curves["model"], curves["no_change"])[step - 1],
            "against_no_change_in_raw_units": ratio(model, naive),
            # A gait that repeats makes the baseline swing from one step to the next.
            "against_no_change_so_far": ratio(
                *(curves[x][:step].sum() for x in ("model", "no_change"))
            ),
            **curves,
        }
    alive = study.valid[step - 1]
    guesses = study.model.decode(study.imagined.latents[step - 1, alive])
    errors = mean(study.column_errors(guesses, study.future[step - 1, alive]), 0)
    readings = {study.names[column]: errors[column] for column in study.varying}
    ranked = sorted(groups, key=lambda x: (groups[x]["trusted_steps"], -mean(groups[x]["model"])))
    when = counted(step * study.repeat, "simulator step")
    worst = ", ".join(sorted(readings, key=lambda name: -readings[name])[:3])
    shown = [name for name in groups if name in ranked[:_MOST_GROUPS]]
    table = [["", "Trusted steps", f"Error at {when}", "As a share of no change", "Until then"]]
    for name in shown:
        group = groups[name]
        shares = (percent(group[key]) for key in ("against_no_change", "against_no_change_so_far"))
        table.append(
            [name, str(group["trusted_steps"]), f"{group['model'][step - 1]:.2f}", *shares]
        )
    return Finding(
        "error",
        "Error by body part" if study.body else "Error by part of the observation",
        f"The model is weakest on {ranked[0]} and strongest on {ranked[-1]}." * (len(ranked) > 1),
        f"After {when}, the largest errors are in: {worst}." * (len(readings) > 3),
        {"checked_at": step * study.repeat, "groups": groups, "readings": readings},
        panels=[panels[name] for name in shown] * (len(shown) > 1),
        caption="Each body part stands for the positions of its joints." * bool(study.body),
        table=table,
    )


def _trusted_steps(errors: Any, valid: Any) -> int:
    """A mean alone would be held down by the few branches that go on well."""
    return leading((_lasting(errors, valid) >= _TRUSTED_SHARE) & (mean(errors, 1) < TRUSTED_ERROR))


def _lasting(errors: Any, valid: Any) -> Any:
    """[H, B] -> [H], the share of branches that have held so far (Kaplan and Meier's estimate).

    A branch whose real episode ends counts for as long as it could be checked.
    """
    held = np.logical_and.accumulate(errors < TRUSTED_ERROR)
    checked = valid & np.insert(held[:-1], 0, True, axis=0)
    return np.cumprod(held.sum(1) / np.maximum(checked.sum(1), 1))


def _curves(study: Study, group: str | None = None) -> dict[str, Any]:
    """Mean errors [H]."""
    errors = study.model_errors, study.no_change_errors, study.floor_errors
    curves = (mean(study.pool(each, group), 1) for each in errors)
    return dict(zip(("model", "no_change", "floor"), curves, strict=True))


def _floor(study: Study, curve: Any) -> Series:
    return Series("reconstruction floor", study.steps, curve, MUTED, "dotted")


def _panel(title: str, errors: Any, unchanged: Any, *others: Series) -> Panel:
    steps = others[0].x
    model = Series("model", steps, mean(errors, 1), IMAGINED, band=quartiles(errors))
    naive = Series("no-change baseline", steps, mean(unchanged, 1), MUTED, "dashed")
    series = [model, naive, *others]
    return Panel(title, AHEAD, "mean absolute error", series, from_zero=True, compressed=True)
