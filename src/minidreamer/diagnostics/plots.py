"""Drawing panels, all in one style."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FixedLocator, MaxNLocator, NullLocator

from minidreamer.diagnostics.findings import Panel

_INK, _MARK = "#1f2733", "#c2362f"
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A user's names may hold dollar signs.
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
    "font.size": 9,
    "text.color": _INK,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#aab1bd",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.xmargin": 0.02,
    "grid.color": "#eceef2",
    "legend.frameon": False,
    **dict.fromkeys(("axes.labelcolor", "xtick.color", "ytick.color"), "#566070"),
}
_LINES: dict[str, dict[str, Any]] = {
    "line": {"linewidth": 1.8},
    "dashed": {"linewidth": 1.3, "linestyle": "--"},
    "dotted": {"linewidth": 1.3, "linestyle": ":"},
    "faint": {"linewidth": 0.8, "alpha": 0.45},
    "dots": {"linestyle": "", "marker": "o", "markersize": 3.5, "alpha": 0.5, "mew": 0},
    "marked": {"linewidth": 1.8, "marker": "o", "markersize": 3},
    "steps": {"linewidth": 1.8, "drawstyle": "steps-mid", "alpha": 0.7},
}
_FINE_TICKS = [sign * x for sign in (-1, 1) for x in (0, 0.5, 1, 2, 5, 10, 20, 50)]
_COARSE_TICKS = [0] + [sign * 10**power for sign in (-1, 1) for power in range(9)]
_WIDTH = 10.5  # inches


@contextmanager
def figure(path: Path, height: float) -> Iterator[Figure]:
    """A figure that is saved on the way out. Its axes share one legend."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        canvas = Figure((_WIDTH, height), layout="constrained")
        yield canvas
        lines = {str(line.get_gid()): line for axes in canvas.axes for line in axes.lines}
        lines = {label: line for label, line in lines.items() if line.get_gid()}
        if lines:
            columns = int(np.clip(125 // (8 + max(map(len, lines))), 1, len(lines)))
            canvas.legend(lines.values(), lines, loc="outside upper left", ncols=columns)
        canvas.savefig(path, dpi=150)


def draw(axes: Axes, panel: Panel) -> None:
    for label, x, y, colour, style, _ in panel.series:
        (line,) = axes.plot(x, y, color=colour, gid=label, **_LINES[style])
        if np.count_nonzero(~np.isnan(y)) == 1:
            line.set_marker("o")
    if panel.from_zero:
        axes.update_datalim([(0, 0)], updatex=False)
    if panel.compressed and axes.dataLim.height > 3:
        axes.set_yscale("asinh", linear_width=0.5)
        ticks = _FINE_TICKS if axes.dataLim.height < 100 else _COARSE_TICKS
        axes.yaxis.set(major_locator=FixedLocator(ticks), minor_locator=NullLocator())
        axes.yaxis.set_major_formatter("{x:g}")
    low, high = axes.get_ylim()
    for series in panel.series:
        if series.band is not None:
            band = series.band.clip(2 * low - high, 2 * high - low)  # A wider one flattens lines.
            axes.fill_between(series.x, *band, color=series.colour, alpha=0.15, linewidth=0)
    for place in panel.marks[1]:
        axes.axvline(place, color=_MARK, linewidth=1, linestyle="-.", gid=panel.marks[0])
    axes.set(title=panel.title, xlabel=panel.x_label, ylabel=panel.y_label)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
    if axes.get_xlim()[1] > 5000:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def save_panels(panels: Sequence[Panel], path: Path, stacked: bool = False) -> None:
    """In a grid, with axis labels only where they differ from their neighbours'."""
    rows = len(panels) if stacked else -(-len(panels) // 4)
    columns = -(-len(panels) // rows)
    with figure(path, 0.6 + (2.2 * rows if rows > 1 else 2.7)) as canvas:
        for index, panel in enumerate(panels):
            if index % columns and panel.y_label == panels[index - 1].y_label:
                panel = panel._replace(y_label="")
            if index + columns < len(panels) and panel.x_label == panels[index + columns].x_label:
                panel = panel._replace(x_label="")
            draw(canvas.add_subplot(rows, columns, index + 1), panel)
