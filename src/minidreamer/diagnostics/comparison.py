"""Runs side by side: every seed, each setting's mean and interval, and what sets them apart."""

import itertools
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.ticker import MaxNLocator

from minidreamer.common.credentials import masked
from minidreamer.common.errors import UserError
from minidreamer.common.files import new_file
from minidreamer.config import flatten
from minidreamer.diagnostics.curves import Rows, curve, read_rows
from minidreamer.diagnostics.findings import Panel, Series, counted
from minidreamer.diagnostics.plots import draw, figure
from minidreamer.diagnostics.statistics import margin, mean
from minidreamer.training.progress import say
from minidreamer.training.run import Run

_METRICS = {
    "eval/return_mean": "evaluation return",
    "train/return_mean": "training return",
    "held_out/error": "held-out error",
}
# Runs that differ only in these are seeds of one setting.
_INCIDENTAL = {"env.path", "parts_path"} | {
    f"training.{key}" for key in ("seed", "steps", "minutes", "log_seconds", "save_seconds")
}
# A figure is passed around, so it shows no value of these.
_PRIVATE = ("env.args.", "data.path", "training.start_from")
_MOST_BINS = 40


class Group(NamedTuple):
    """Runs that share their settings."""

    settings: dict[str, Any]  # those in which the groups differ
    runs: list[Path]  # one for each seed
    last: float  # the mean of each run's last score
    margin: float  # of that mean's 95% interval; NaN for one run

    @property
    def label(self) -> str:
        pairs = (f"{key}={value}" for key, value in self.settings.items() if value is not None)
        return masked(", ".join(pairs)) or ("the others" if self.settings else "all runs")

    def legend(self, row: int) -> str:
        """The table has the values that this leaves out, in that `row`."""
        public = {k: v for k, v in self.settings.items() if not k.startswith(_PRIVATE)}
        label = self._replace(settings=public).label
        if len(label) >= 90:  # It would crowd the plot out.
            return f"row {row}"
        if private := [key for key in self.settings if key not in public]:
            return f"{label}, " * bool(public) + f"{', '.join(private)} as in row {row}"
        return label


class Comparison(NamedTuple):
    metric: str  # what the scores are
    groups: list[Group]
    figure: Path


def compare(
    runs: Iterable[str | Path],
    *,
    x: str = "steps",
    y: str | None = None,
    out: str | Path | None = None,
) -> Comparison:
    """Plot runs, or all the runs at any depth in folders, against "steps" or "minutes".

    `y` is a key of `metrics.jsonl`; by default the returns, or the held-out error.
    Without `out`, the figure goes to compare.png, numbered if that is taken.
    """
    if x not in ("steps", "minutes"):
        raise UserError(f"Unknown axis {x!r}. Choose steps or minutes.")
    names = (Path(f"compare-{n}.png" if n > 1 else "compare.png") for n in itertools.count(1))
    path = Path(out) if out else next(name for name in names if not name.exists())
    found = {run.path.resolve(): run for name in runs for run in _find(name)}
    logs = {run: read_rows(run.metrics_path) for run in found.values()}
    metrics = _metrics(list(logs.values()), y)

    tables = {run: flatten(run.config().table()) for run in logs}
    keys = sorted({key for table in tables.values() for key in table} - _INCIDENTAL)
    keys = [key for key in keys if len({repr(table.get(key)) for table in tables.values()}) > 1]
    members: dict[str, list[Run]] = {}
    for run, table in tables.items():
        members.setdefault(json.dumps({key: table.get(key) for key in keys}), []).append(run)
    members = {
        settings: _one_for_each_seed(each, tables, logs) for settings, each in members.items()
    }
    groups = []
    for settings, seeds in members.items():
        scores = np.concatenate([curve(logs[run], metrics[0])[1][-1:] for run in seeds])
        paths = [run.path for run in seeds]
        groups.append(Group(json.loads(settings), paths, float(mean(scores)), margin(scores)))

    with new_file(path, (".png", ".svg", ".pdf")) as partial:
        _plot(
            groups, [[logs[run] for run in each] for each in members.values()], metrics, x, partial
        )
    return Comparison(_METRICS.get(metrics[0], metrics[0]), groups, path)


def _metrics(logs: list[Rows], wanted: str | None) -> list[str]:
    """Those to plot. The first is scored, so it is one that most runs have: a rig may lack some."""
    runs = Counter(key for rows in logs for key in {k for r in rows for k in r if r[k] is not None})
    if wanted is None:
        if not (metrics := [name for name in _METRICS if name in runs]):
            raise UserError("None of these runs has logged a return yet.")
        return sorted(metrics, key=lambda name: -runs[name])
    if wanted not in runs:
        raise UserError(
            f"None of these runs has logged {wanted}. They have: {', '.join(sorted(runs))}"
        )
    return [wanted]


def binned(curves: Sequence[tuple[Any, Any]]) -> tuple[Any, Any]:
    """Curves (x, y) -> the bins' places [bins], and each curve's mean in each [curves, bins].

    A curve is bridged over its own gaps, and is NaN before its first point and after its last.
    """
    places = np.concatenate([x for x, _ in curves])
    count = min(_MOST_BINS, max(len(x) for x, _ in curves))
    edges = np.histogram_bin_edges(places, count)

    def means(x: Any, y: Any) -> Any:
        totals, points = (np.histogram(x, edges, weights=w)[0] for w in (y, None))
        if not len(filled := np.flatnonzero(points)):
            return np.full(count, np.nan)
        return np.interp(range(count), filled, totals[filled] / points[filled], np.nan, np.nan)

    return means(places, places), np.array([means(x, y) for x, y in curves])


def _one_for_each_seed(
    runs: list[Run], tables: dict[Run, dict[str, Any]], logs: dict[Run, Rows]
) -> list[Run]:
    """Runs of one seed are no independent samples. The one that went furthest stands for them."""
    kept: dict[int, Run] = {}
    for run in sorted(runs, key=lambda run: -curve(logs[run], "steps")[0].max(initial=0)):
        if (first := kept.setdefault(tables[run]["training.seed"], run)) is not run:
            say(f"Note: {run.path} is left out, since {first.path} has its settings and its seed.")
    return [run for run in runs if run in kept.values()]


def _find(name: str | Path) -> list[Run]:
    folder = Path(name)
    if not folder.is_dir() or Run(folder).config_path.exists():
        return [Run.find(name)]
    runs = [Run(path.parent) for path in sorted(folder.rglob("metrics.jsonl"))]
    hidden = {run for run in runs if any(p[0] == "." for p in run.path.relative_to(folder).parts)}
    if runs := [run for run in runs if run.config_path.is_file() and run not in hidden]:
        return runs
    raise UserError(f"{name} holds no runs, at any depth.")


def _plot(
    groups: list[Group], logs: list[list[Rows]], metrics: list[str], x: str, path: Path
) -> None:
    palette = colormaps["tab10" if len(groups) <= 10 else "tab20"]
    with figure(path, 4.6 + 0.2 * len(groups)) as canvas:
        grid = canvas.subplots(2, len(metrics), sharex=True, squeeze=False, height_ratios=[5, 1])
        for metric, (above, below) in zip(metrics, grid.T, strict=True):
            lines, counts = [], []
            for index, (group, seeds) in enumerate(zip(groups, logs, strict=True)):
                curves = [curve(rows, metric, x) for rows in seeds]
                if not any(len(places) for places, _ in curves):
                    continue
                places, values = binned(curves)
                middle, colour = mean(values, 0), to_hex(palette(index % palette.N))
                band = middle + np.outer([-1, 1], [margin(each) for each in values.T])
                label = f"{group.legend(index + 1)} ({counted(len(seeds), 'seed')})"
                lines += [Series("", places, each, colour, "faint") for each in values]
                lines.append(Series(label, places, middle, colour, band=band))
                counts.append(Series("", places, np.isfinite(values).sum(0), colour, "steps"))
            draw(above, Panel(_METRICS.get(metric, metric), "", "", lines))
            draw(below, Panel("", x, "seeds", counts, from_zero=True))
            below.yaxis.set_major_locator(MaxNLocator(3, integer=True))
