"""Which runs a sweep consists of, and which of them are still to do."""

import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from minidreamer.common.credentials import masked
from minidreamer.common.errors import UserError
from minidreamer.config import Config, Table, parse_assignments, resolve
from minidreamer.training.run import Run, changes

_FREE_TO_CHANGE = re.compile(r"training\.(steps|minutes)|(env|data)\.path|parts_path")


def parse_grid(assignments: Iterable[str]) -> dict[str, list[Any]]:
    """Read `KEY=A,B` words. Commas within brackets belong to a value."""
    grid: dict[str, list[Any]] = {}
    for assignment in assignments:
        (key,) = parse_assignments([assignment])
        values = re.findall(r"(?:\[[^]]*\]|[^,])+", assignment.partition("=")[2])
        grid.setdefault(key, []).extend(parse_assignments([f"x={each}"])["x"] for each in values)
    return grid


def lay_out(
    folder: Path,
    grid: Mapping[str, Sequence[Any]],
    seeds: int,
    configure: Callable[[Table], Config],
) -> dict[Path, Config]:
    """Each run's folder and settings. Every point of the grid has one seed before any has two."""
    if seeds < 1:
        raise UserError(f"seeds must be at least 1, not {seeds}.")
    for key, values in grid.items():
        if isinstance(values, str) or not isinstance(values, Sequence) or not values:
            raise UserError(f"The grid needs a list of values for {key}, as in --grid {key}=A,B.")
        if key == "training.seed":
            raise UserError("Seeds are no part of the grid. Give their number with --seeds.")
    points: dict[str, Config] = {}
    for values in itertools.product(*grid.values()):
        point = dict(zip(grid, values, strict=True))
        config = configure(point)
        name = ",".join(_label(key, value, grid[key]) for key, value in point.items())
        if name in points or config in points.values():
            raise UserError(f"{name} repeats a point of the grid, or another flag overrides it.")
        points[name] = config
    runs = {}
    for offset, (name, config) in itertools.product(range(seeds), points.items()):
        seed = config.training.seed + offset
        runs[folder / name / f"seed-{seed}"] = resolve(config.table(), {"training": {"seed": seed}})
    return runs


def is_finished(run: Run, config: Config) -> bool:
    """Refuses a folder that holds anything but this very run, at whatever length."""
    if not run.config_path.exists():
        run.require_empty()
        return False
    for key, before, now in changes(run.config(), config, _FREE_TO_CHANGE):
        raise UserError(
            f"{run.path} was started with {key} = {before!r}, not {now!r}. "
            "Repeat the sweep's own command, or choose another --out."
        )
    return run.has_begun and run.is_finished(config, run.latest_facts(config))


def _label(key: str, value: Any, values: Sequence[Any]) -> str:
    """A value goes by its place in the grid if it holds a credential, or would share a folder."""
    # macOS and Windows ignore case in a name, and Windows its last dots.
    folders = [_plain(each).casefold().rstrip(".") for each in values]
    is_shared = folders.count(folders[values.index(value)]) > 1
    if is_shared or masked(f"{key}={value}") != f"{key}={value}":
        return f"{key}.{values.index(value) + 1}"
    return f"{key}={_plain(value)}"


def _plain(value: Any) -> str:
    return re.sub(r"[^\w.+-]+", "_", str(value)).strip("_")
