"""A run's log as curves."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from minidreamer.diagnostics.findings import IMAGINED, REAL, Finding, Panel, Series, counted

type Rows = list[dict[str, Any]]

_PANELS = {
    "return": ("train/return_mean", "eval/return_mean"),
    "episode length": ("train/length_mean", "eval/length_mean"),
    "distance": ("", "eval/distance_mean"),
    "success rate": ("", "eval/success_rate"),
    "validation error": ("", "validation/error"),
    "held-out error": ("", "held_out/error"),
    "world-model loss": ("loss/world", ""),
    "critic loss": ("loss/critic", ""),
    "imagined return": ("imagined_return", ""),
    "policy entropy": ("entropy", ""),
}


def read_rows(path: Path) -> Rows:
    rows = []
    for line in path.read_bytes().splitlines() if path.is_file() else ():
        with suppress(ValueError):  # A run that is training, or was killed, may end in half a line.
            rows.append(json.loads(line))
    return rows


def curve(rows: Rows, name: str, x: str = "steps") -> tuple[Any, Any]:
    """x and the metric wherever it was logged."""
    points = [(row[x], row[name]) for row in rows if row.get(name) is not None]
    places, values = np.array(points, float).reshape(-1, 2).T
    return places, values


def training(rows: Rows, x_label: str) -> Finding:
    rollbacks = curve(rows, "rollback")[0]
    panels = []
    for title, (during, evaluated) in _PANELS.items():
        series = [
            Series("training", *curve(rows, during), IMAGINED),
            Series("evaluation", *curve(rows, evaluated), REAL, "marked"),
        ]
        if series := [each for each in series if len(each.x)]:
            panels.append(
                Panel(
                    title, x_label, "", series, ("rollback", rollbacks), compressed="world" in title
                )
            )
    last = rows[-1]
    skipped = int(curve(rows, "skipped")[1].max(initial=0))
    numbers = {name: last[name] for name in ("steps", "minutes", "updates")}
    numbers |= {"rollbacks": rollbacks.astype(int), "skipped_updates": skipped}
    text = f"{counted(last['updates'], 'update')} took {last['minutes']:.1f} minutes, "
    text += f"with {counted(len(rollbacks), 'rollback')}."
    steps, scores = curve(rows, "eval/return_mean")
    if len(scores):
        text += f" The best evaluation was {scores.max():,.5g}, at step "
        text += f"{steps[scores.argmax()]:,.0f}, and the last was {scores[-1]:,.5g}."
    verdict = (
        f"Gradients were not finite in {counted(skipped, 'update')}: lower the learning rates."
    )
    return Finding(
        "training", "Training curves", verdict * bool(skipped), text, numbers, bool(skipped), panels
    )


def held_out(rows: Rows) -> Iterator[Finding]:
    """The latest figures that training logged on its own held-out episodes, if it has any."""
    if not (logged := [row for row in rows if "held_out/episodes" in row]):
        return
    row, metrics = logged[-1], dict[str, dict[str, Any]]()
    for key, value in row.items():
        if match := re.fullmatch(r"held_out/h(\d+)/(.+)", key):
            metrics.setdefault(match[2], {})[match[1]] = value
    horizons = list(metrics["reward_error"])
    table = [["Steps ahead", *horizons]]
    for name, values in metrics.items():
        cells = ("–" if values.get(h) is None else f"{values[h]:.3g}" for h in horizons)
        table.append([name.replace("_", " "), *cells])
    kind = "image" if "image_error" in metrics else "reading"
    naive = metrics.get(f"{kind}_no_change_error", {})
    beaten = [h for h in naive if (metrics[f"{kind}_error"][h] or 0) < (naive[h] or 0)]
    verdict = (
        f"The model beats assuming no change at {', '.join(beaten)} steps ahead."
        if beaten
        else "On held-out episodes the model does no better than assuming no change."
    )
    text = (
        f"Logged at step {row['steps']:,}, on {row['held_out/episodes']:.0f} episodes that were "
        "kept from training. Errors are mean squares. At 0 steps, the model has seen the step."
    )
    yield Finding("held_out", "Held-out episodes", verdict, text, metrics, not beaten, table=table)
