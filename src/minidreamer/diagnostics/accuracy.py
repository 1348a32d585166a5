"""How the model's error grows as it imagines further, and for how long it can be trusted."""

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
_CHECKPOINT = 12  # simulator steps
_EARLY = 10  # model steps over which a model should beat the baseline
_MOST_GROUPS = 16


def trust(study: Study) -> Finding:
    curves = _curves(study, study.varying)
    steps, naive = (leading(curves[name] < TRUSTED_ERROR) for name in ("model", "no_change"))
    horizon = len(study.steps)
    by_branch = np.cumprod(~(study.overall(study.model_errors) >= TRUSTED_ERROR), 0).sum(0)
    low, high = np.percentile(by_branch[study.valid[-1]], (25, 75), method="nearest").tolist()
    text = (
        "Trust lasts while the mean error, under the real actions, is below half that of always "
        f"guessing the average. The middle half of single branches last {low} to {high} steps, "
        f"and assuming no change lasts {naive}."
    )
    beats_no_change = (curves["model"] < curves["no_change"])[:_EARLY].mean() > 0.5
    if curves["floor"][0] >= TRUSTED_ERROR:
        verdict = "The model cannot reconstruct even what it has seen: train it longer or wider."
    elif not beats_no_change:
        verdict = "The model does no better than assuming no change: it lacks the dynamics so far."
    elif steps == horizon:
        verdict = "The model holds for as long as it was checked."
    else:
        verdict = f"Predictions more than {counted(steps, 'step')} ahead are only a rough guide."
    panel = _panel(study, "all readings", study.varying)
    limit = Series("limit of trust", study.steps, np.full(horizon, TRUSTED_ERROR), REAL, "dashed")
    return Finding(
        "trust",
        f"The model can be trusted for {'at least ' * (steps == horizon)}{counted(steps, 'step')}",
        verdict,
        text,
        {"steps": steps, "quartiles": [low, high], "no_change_steps": naive, **curves},
        alarming=not (steps and beats_no_change),
        panels=[panel._replace(series=[*panel.series, limit])],
        caption=(
            "An error of 1 is that of always guessing a reading's average. The band holds the "
            "middle half of the branches. The floor is the error on steps that the model has seen"
            + (", which is nil here." if mean(curves["floor"]) < 1e-3 else ".")
        ),
    )


def by_group(study: Study) -> Finding:
    step = min(max(round(_CHECKPOINT / study.repeat), 1), len(study.steps))
    groups = {}
    for name, columns in study.groups.items():
        curves = _curves(study, columns)
        model, naive = (
            mean(errors[step - 1][:, columns] * study.units[columns])
            for errors in (study.model_errors, study.no_change_errors)
        )
        groups[name] = {
            "trusted_steps": leading(curves["model"] < TRUSTED_ERROR),
            "against_no_change": ratio(curves["model"], curves["no_change"])[step - 1],
            "against_no_change_in_raw_units": ratio(model, naive),
            # A gait that repeats makes the baseline swing from one step to the next.
            "against_no_change_so_far": ratio(
                *(curves[x][:step].sum() for x in ("model", "no_change"))
            ),
            **curves,
        }
    errors = mean(study.model_errors[step - 1], 0)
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
        panels=[_panel(study, name, study.groups[name]) for name in shown] * (len(shown) > 1),
        caption="Each body part stands for the positions of its joints." * bool(study.body),
        table=table,
    )


def _curves(study: Study, columns: list[int]) -> dict[str, Any]:
    """Mean errors [H]."""
    errors = study.model_errors, study.no_change_errors, study.floor_errors
    curves = (mean(each[..., columns].mean(-1), 1) for each in errors)
    return dict(zip(("model", "no_change", "floor"), curves, strict=True))


def _panel(study: Study, title: str, columns: list[int]) -> Panel:
    curves, band = _curves(study, columns), quartiles(study.model_errors[..., columns].mean(-1))
    series = [
        Series("model", study.steps, curves["model"], IMAGINED, band=band),
        Series("no-change baseline", study.steps, curves["no_change"], MUTED, "dashed"),
        Series("reconstruction floor", study.steps, curves["floor"], MUTED, "dotted"),
    ]
    return Panel(title, AHEAD, "mean absolute error", series, from_zero=True, compressed=True)
