"""A table of text as a spreadsheet or a logger saved it: its header, separator and numbers."""

import csv
import io
import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl

_HEAD = 2**20  # bytes that the layout is told from
_LONGEST_TITLE = 200  # lines above the header
_SEPARATORS = ",;\t| "
_TRUTHS = {"true": "1", "false": "0", "on": "1", "off": "0", "yes": "1", "no": "0"}
_TIME_FORMATS = [
    f"{day}{clock}"
    for day in ("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%m/%d/%Y", "%d/%m/%Y", "%d-%m-%Y")
    for clock in (" %H:%M:%S%.f", "T%H:%M:%S%.f", " %H:%M", " %I:%M:%S %p", " %I:%M %p", "")
] + ["%Y-%m-%dT%H:%M:%S%.f%#z", "%Y-%m-%d %H:%M:%S%.f%#z", "%Y-%m-%dT%H:%M"]


class Sheet(NamedTuple):
    header: list[str]
    cells: pl.LazyFrame  # with columns named "0", "1", ..., maybe more than the header has
    first_row: int  # the number by which a user finds the first of them
    separator: str = ""


def open_text(path: Path, fits: Callable[[Sequence[str]], int]) -> Sheet:
    """The header is the first of the lines that `fits` best, under any separator."""
    with path.open("rb") as file:
        head = file.read(_HEAD)
    source: Path | bytes = path
    if (encoding := json.detect_encoding(head)) not in ("utf-8", "utf-8-sig") or b"\n" not in head:
        source = head = path.read_text(encoding, "replace").encode()  # which mends line ends too
    lines = [_decoded(line) for line in head[:_HEAD].split(b"\n")]
    lines = lines[:-1] if len(head) >= _HEAD else lines
    splits = [
        (number, separator, _split([line], separator)[0])
        for number, line in enumerate(lines[:_LONGEST_TITLE])
        for separator in _SEPARATORS
    ]
    number, separator, header = max(splits, key=lambda split: fits(split[2]))
    if not fits(header):  # The line with the most names is the best guess, for the message.
        number, separator, header = max(splits, key=lambda x: _names_in(x[2]) * (x[1] != " "))
    rows = _split(lines[number + 1 :], separator)
    width = max(map(len, [header, *rows])) + 1  # Without a spare column, a long line would pass.
    cells = pl.scan_csv(
        source,
        has_header=False,
        separator=separator,
        skip_lines=number + 1,
        schema={str(column): pl.String for column in range(width)},
        encoding="utf8-lossy",
        missing_columns="insert",
        raise_if_empty=False,
        glob=False,
    )
    return Sheet(header, cells, number + 2, separator)


def _names_in(cells: Sequence[str]) -> int:
    return sum(not re.fullmatch(r"[\W\deE]*", cell) for cell in cells)


def _decoded(line: bytes) -> str:
    try:
        return line.decode("utf-8-sig").rstrip("\r")
    except UnicodeDecodeError:  # as Excel saves it on Windows
        return line.decode("cp1252", "replace").rstrip("\r")


def _split(lines: list[str], separator: str) -> list[list[str]]:
    rows = csv.reader(io.StringIO("\n".join(lines) + "\n"), delimiter=separator)
    return [[cell.strip() for cell in row] for row in rows] or [[]]


def number_parser(sample: Sequence[str], separator: str) -> Callable[[pl.Expr], pl.Expr]:
    """For cells like these. "1,234" could mean two things, so the other cells decide."""

    def is_decimal(mark: str, other: str) -> bool:
        grouped = re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+(\{other}\d*)?")
        return any(re.search(rf"\d\{mark}\d", x) and not grouped.fullmatch(x) for x in sample)

    comma, point = is_decimal(",", "."), is_decimal(".", ",")
    has_words = any(cell.lower() in _TRUTHS for cell in sample)

    def parse(text: pl.Expr) -> pl.Expr:
        text = text.str.strip_chars().str.replace("−", "-", literal=True)
        if has_words:
            text = text.str.to_lowercase().replace(_TRUTHS)
        if comma and not point:
            text = text.str.replace_all(r"\.(\d{3})", "$1")
        elif not comma and (point or separator == ","):
            return text.str.replace_all(r",(\d{3})", "$1").cast(pl.Float64, strict=False)
        return text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)

    return parse


def seconds(column: pl.Expr, sample: pl.Series, separator: str) -> pl.Expr:
    """Times of any kind as numbers, read in the way that suits most of the `sample`."""
    if sample.dtype.is_numeric():
        return column.cast(pl.Float64)
    if sample.dtype == pl.Time or sample.dtype == pl.Duration:
        return column.cast(pl.Duration("us")).dt.total_microseconds() / 1e6
    if sample.dtype.is_temporal():
        return column.dt.epoch("us") / 1e6
    text = column.cast(pl.String).str.strip_chars()
    stamp = text.str.replace(",", ".", literal=True)
    ways = [number_parser(sample.cast(pl.String).drop_nulls().to_list(), separator)(text)]
    ways += [stamp.str.to_datetime(x, strict=False).dt.epoch("us") / 1e6 for x in _TIME_FORMATS]
    ways += [stamp.str.to_time(x, strict=False).to_physical() / 1e9 for x in ("%T%.f", "%R")]
    tried = [sample.to_frame().select(way).to_series() for way in ways]
    # Of day first and month first, the wrong one leaps.
    costs = [(x.null_count(), x.diff().abs().sum()) for x in tried]
    return ways[costs.index(min(costs))]
