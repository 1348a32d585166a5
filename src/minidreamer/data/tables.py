"""A CSV or Parquet table. Row t holds observation t and the action taken on seeing it."""

import difflib
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from minidreamer.config.data import DataSettings
from minidreamer.data.episodes import Dataset
from minidreamer.data.rows import Rows
from minidreamer.data.spreadsheets import Sheet, number_parser, open_text, seconds

_SAMPLE = 2000  # rows that the style of numbers and times is told from
_JITTER = 0.3  # of the period: a step that is further off is a gap
_WILD = 50  # times the span of a column's middle 98%
_LIKELY = {
    "time": re.compile(r"(t|time|time.?stamp|date|date.?time|seconds)([ _(\[].*)?"),
    "episode": re.compile(r"episode([ _]?(id|index|number))?"),
}


def read_table(path: Path, settings: DataSettings) -> Dataset:
    """Cut wherever a row does not follow from the one before, with a note on each cause."""
    names = [*settings.observations, *settings.actions, *filter(None, [settings.reward])]
    sheet = _open(path, names)
    if not (settings.observations and settings.actions):
        raise ValueError(
            "say which columns are readings and which are actions, as in --observations A,B "
            f"--actions C. Its columns are {_listed(sheet.header)}"
        )
    columns = [_find(name, sheet.header) for name in names]
    if repeated := [name for name, x in zip(names, columns, strict=True) if columns.count(x) > 1]:
        raise ValueError(f"the column {repeated[0]!r} is named twice. Give each column one role")
    sample = _collected(sheet.cells.head(_SAMPLE))
    extra = {role: _special(role, getattr(settings, role), sheet, columns) for role in _LIKELY}
    chosen = _numbers(sample.select(columns), sheet.separator)
    if column := extra["time"]:
        chosen.append(seconds(pl.col(column), sample[column], sheet.separator).alias("time"))
    if column := extra["episode"]:  # A label may stand in an episode's first row alone.
        chosen.append(pl.col(column).forward_fill().rle_id().alias("episode"))
    surplus = (pl.col(x).str.strip_chars() != "" for x in sample.columns[len(sheet.header) :])
    chosen.append(pl.any_horizontal(pl.lit(False), *surplus).alias("long"))
    frame, notes = _collected(sheet.cells.select(chosen)), list[str]()
    if frame["long"].any():
        raise ValueError(
            f"row {frame['long'].arg_true()[0] + sheet.first_row:,} has more cells than the "
            "header. If the decimal mark is a comma, save the table with semicolons between cells"
        )
    for name, column in zip(names, columns, strict=True):
        _require_numbers(name, frame[column], sample[column])
    frame, place = _without_empty_rows(frame, sheet, columns, notes)
    if "time" in frame and (frame["time"].diff() < 0).sum() > 0.9 * len(frame):
        frame, place = frame.reverse(), place[::-1]
        notes.append("its newest row comes first, so it is read from the bottom up")

    split = len(settings.observations), len(names) - bool(settings.reward)
    cells = frame.select(columns).to_numpy(order="c", writable=True)
    frame = frame.drop(columns)
    follows = np.ones(len(cells) - 1, bool)  # whether row t + 1 comes of row t
    if "episode" in frame:
        follows &= np.diff(frame["episode"].to_numpy()) == 0
    if "time" in frame:
        name = sheet.header[int(extra["time"])]
        _cut_at_gaps(follows, frame["time"].to_numpy(), name, bool(settings.time), place, notes)
    for at, name in enumerate(names):
        needed = np.append(follows, False) | (at < split[0])  # A last row needs no action.
        _mark_missing(cells[:, at], name, needed, at < split[1], place, notes)
    observations, actions, rewards = np.hsplit(cells, split)
    rows = Rows(observations, actions, rewards[:, 0] if settings.reward else None)
    return rows.dataset(str(path), follows, notes)


def _open(path: Path, names: Sequence[str]) -> Sheet:
    if path.suffix.lower() in (".parquet", ".pq"):
        cells = pl.scan_parquet(path, glob=False)
        header = cells.collect_schema().names()
        return Sheet(header, cells.rename({name: str(at) for at, name in enumerate(header)}), 1)
    wanted = {*map(_folded, names)}
    return open_text(path, lambda cells: len(wanted & {*map(_folded, cells)}))


def _collected(query: pl.LazyFrame) -> pl.DataFrame:
    try:
        return query.collect(engine="streaming")
    except pl.exceptions.PolarsError as error:
        if "more fields" in str(error):
            raise ValueError("one of its lines has more cells than the header") from None
        raise ValueError(str(error).split("\n\n")[0]) from None  # The rest is for programmers.


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _listed(header: Sequence[str]) -> str:
    return ", ".join(map(repr, filter(None, header[:12]))) + ", ..." * (len(header) > 12) or "none"


def _find(name: str, header: list[str]) -> str:
    """Letter case counts only where it tells columns apart, as with t and T."""
    found = [at for at, each in enumerate(header) if each == name]
    found = found or [at for at, each in enumerate(header) if _folded(each) == _folded(name)]
    if len(found) > 1:
        raise ValueError(f"it has {len(found)} columns named {name!r}. Rename all but one")
    if not found:
        close = "".join(f" Did you mean {x!r}?" for x in difflib.get_close_matches(name, header, 1))
        raise ValueError(f"it has no column {name!r}.{close} Its columns are {_listed(header)}")
    return str(found[0])


def _special(role: str, name: str, sheet: Sheet, taken: list[str]) -> str:
    """The column that was named for a role, or else one whose own name claims it."""
    if name:
        return _find(name, sheet.header)
    likely = [at for at, each in enumerate(sheet.header) if _LIKELY[role].fullmatch(_folded(each))]
    likely.sort(key=lambda at: "time" not in _folded(sheet.header[at]))
    return next((str(at) for at in likely if str(at) not in taken), "")


def _numbers(sample: pl.DataFrame, separator: str) -> list[pl.Expr]:
    """Each column as float32, with null for a cell that is no number."""
    texts = [x.name for x in sample if not (x.dtype.is_numeric() or x.dtype == pl.Boolean)]
    cells = [x.strip() for name in texts for x in sample[name].cast(pl.String).drop_nulls()]
    parse = number_parser(cells, separator)
    parsed = (parse(pl.col(x).cast(pl.String)) if x in texts else pl.col(x) for x in sample.columns)
    return [each.cast(pl.Float32) for each in parsed]


def _require_numbers(name: str, numbers: pl.Series, sample: pl.Series) -> None:
    if (found := numbers.is_finite().sum()) < max(len(numbers) / 2, 2):
        failed = sample.filter(numbers[: len(sample)].is_null()).drop_nulls()
        example = f", and others such as {failed[0]!r}" if len(failed) else ""
        if failed.len() or found < 2:
            raise ValueError(f"{name!r} has {found:,} numbers in {len(numbers):,} rows{example}")


def _without_empty_rows(
    frame: pl.DataFrame, sheet: Sheet, columns: list[str], notes: list[str]
) -> tuple[pl.DataFrame, Any]:
    """The rest, and where the user finds each. In a text file an empty row is only spacing."""
    place = np.arange(sheet.first_row, sheet.first_row + len(frame), dtype=np.uint32)
    if not (sheet.separator and all(frame[column].has_nulls() for column in columns)):
        return frame, place
    blank = pl.all_horizontal(pl.all().str.strip_chars().fill_null("") == "")
    kept = ~_collected(sheet.cells.select(blank)).to_series()
    place = place[kept.to_numpy()]
    if skipped := int(place[-1] - place[0]) + 1 - len(place):
        notes.append(f"empty rows between others are skipped, {skipped:,} in all")
    return frame.filter(kept), place


def _cut_at_gaps(
    follows: Any, times: Any, name: str, named: bool, place: Any, notes: list[str]
) -> None:
    steps = np.diff(times)
    rising = follows & (steps > 0)
    if rising.sum() <= 0.75 * follows.sum():
        if named:
            raise ValueError(
                f"{name!r} does not hold times that rise from row to row. Sort the rows, or leave "
                "--time out if they are evenly spaced"
            )
        return notes.append(f"{name!r} holds no rising times, so rows are taken as evenly spaced")
    period = np.median(steps[rising], overwrite_input=True)
    steps /= period
    steps -= 1
    gaps = follows & ~(np.abs(steps, out=steps) <= _JITTER)
    if gaps.sum() > 0.25 * follows.sum():
        raise ValueError(
            f"its times are uneven: in {name!r}, {gaps.sum():,} of {follows.sum():,} steps are "
            f"more than {_JITTER:.0%} off the usual {period:.6g}. Resample it at a fixed period"
        )
    if gaps.any():
        notes.append(
            f"it is cut wherever {name!r} does not rise by about {period:.6g}: "
            f"{gaps.sum():,} in all, first before row {place[gaps.argmax() + 1]:,}"
        )
    follows &= ~gaps
    if (jitter := steps.max(where=follows, initial=0)) > 0.05:
        notes.append(f"steps up to {jitter:.0%} off the usual {period:.6g} are taken as even")


def _mark_missing(
    column: Any, name: str, needed: Any, may_be_wild: bool, place: Any, notes: list[str]
) -> None:
    """Set to NaN what is not finite, or is so far from all else that it must be a fault."""
    faults = {"has no number": ~np.isfinite(column)}
    sample = column[:: len(column) // 100_000 + 1]
    if may_be_wild and len(sample := sample[np.isfinite(sample)]):
        low, high = np.quantile(np.float64(sample), [0.01, 0.99], method="nearest")
        if margin := _WILD * (high - low):
            wild = (column < low - margin) | (column > high + margin)
            faults["is far beyond all its other values"] = wild & np.isfinite(column)
    for fault, rows in faults.items():
        column[rows] = np.nan
        if (rows := rows & needed).any():
            notes.append(
                f"it is cut wherever {name!r} {fault}: {rows.sum():,} in all, "
                f"first in row {place[rows.argmax()]:,}"
            )
