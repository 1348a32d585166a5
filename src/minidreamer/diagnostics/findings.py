"""What an analysis hands to the report: numbers, sentences about them, and what to plot."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

REAL, IMAGINED, DREAMED, MUTED = "#2f6fb3", "#e8762c", "#8e5bb5", "#7b8494"
WORLDS = {
    "real": ("real", REAL),
    "imagined": ("imagined, real actions", IMAGINED),
    "dreamed": ("imagined, policy acting", DREAMED),
}


class Series(NamedTuple):
    label: str  # "" keeps it out of the legend
    x: Any
    y: Any
    colour: str
    style: Literal["line", "dashed", "dotted", "faint", "dots", "marked", "steps"] = "line"
    band: Any = None  # [2, ...], low and high


class Panel(NamedTuple):
    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    marks: tuple[str, Sequence[float]] = ("", ())  # a name for vertical lines, and their places
    from_zero: bool = False
    compressed: bool = False  # if the values grow large, the axis turns logarithmic beyond about 1


@dataclass(frozen=True)
class Finding:
    key: str  # in the JSON, and the name of its figure
    title: str
    verdict: str  # what the numbers suggest
    text: str  # the numbers in words
    numbers: dict[str, Any]
    alarming: bool = False
    panels: Sequence[Panel] = ()
    caption: str = ""
    table: Sequence[Sequence[str]] = ()  # the heading first
    stacked: bool = False  # whether each panel has a row of its own


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(share: float, digits: int = 0) -> str:
    return "–" if math.isnan(share) else f"{share:.{digits}%}"
