"""Commands that make runs, or prepare for one."""

import sys
from contextlib import closing, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from minidreamer.cli.options import (
    ConfigFile,
    Data,
    Device,
    EnvArgs,
    Minutes,
    Preset,
    Rig,
    RunName,
    Settings,
    StepLimit,
    Target,
    TargetOrData,
    Trust,
)


def _column(what: str, metavar: str = "COL") -> Any:
    return Option(metavar=metavar, help=f"A table's {what}.")


def _parsed(options: dict[str, Any]) -> dict[str, Any]:
    """A command's options as the keywords of its function, which have the same names."""
    from minidreamer.config import parse_assignments

    return options | {
        key: parse_assignments(options[key] or ()) for key in ("settings", "env_args")
    }


def train(
    target: TargetOrData = None,
    preset: Preset = None,
    config: ConfigFile = None,
    settings: Settings = None,
    env_args: EnvArgs = None,
    steps: StepLimit = None,
    minutes: Minutes = None,
    seed: Annotated[int | None, Option(metavar="S", help="Seed of the run.")] = None,
    device: Device = None,
    out: Annotated[Path | None, Option(metavar="RUN", help="By default, runs/TARGET.")] = None,
    rig: Rig = False,
    start_from: Annotated[
        str | None, Option("--from", metavar="RUN", help="Start from that run's weights.")
    ] = None,
    trust: Trust = False,
    data: Data = None,
    observations: Annotated[str | None, _column("columns of readings", "A,B")] = None,
    actions: Annotated[str | None, _column("columns of actions", "A,B")] = None,
    reward: Annotated[str | None, _column("rewards. With none, only a model is learned")] = None,
    episode: Annotated[str | None, _column("column that tells episodes apart")] = None,
    time: Annotated[str | None, _column("column of times, to find gaps")] = None,
) -> None:
    """Train an agent in a new run folder."""
    arguments = _parsed(locals())
    from minidreamer import api

    print(api.train(**arguments).run)


def resume(
    run: RunName, steps: StepLimit = None, minutes: Minutes = None, trust: Trust = False
) -> None:
    """Go on from a run's latest checkpoint."""
    from minidreamer import api

    print(api.resume(run, steps=steps, minutes=minutes, trust=trust).run)


def sweep(
    seeds: Annotated[int, Option(metavar="N", min=1, help="Runs for each point of the grid.")],
    out: Annotated[Path, Option(metavar="FOLDER", help="Where the runs go.")],
    target: TargetOrData = None,
    grid: Annotated[
        list[str] | None, Option(metavar="KEY=A,B", help="Values to try for a setting.")
    ] = None,
    workers: Annotated[
        int | None, Option(metavar="N", min=1, help="Runs at a time. By default, one a core.")
    ] = None,
    ray: Annotated[
        str | None,
        Option(
            metavar="ADDRESS",
            help="A Ray cluster: ray://HOST:10001, or on one of its nodes HOST:PORT or auto.",
        ),
    ] = None,
    preset: Preset = None,
    config: ConfigFile = None,
    settings: Settings = None,
    env_args: EnvArgs = None,
    steps: StepLimit = None,
    minutes: Minutes = None,
    seed: Annotated[int | None, Option(metavar="S", help="The first seed.")] = None,
    device: Device = None,
    data: Data = None,
    trust: Trust = False,
) -> None:
    """Train seeds and grids of settings side by side."""
    arguments = _parsed(locals())
    from minidreamer.sweeps import launch
    from minidreamer.sweeps.grid import parse_grid

    arguments["grid"] = parse_grid(grid or ())
    with redirect_stdout(sys.stderr):  # Ray prints, and so do some environments.
        runs = launch.sweep(**arguments)
    print(*runs, sep="\n")


def check(
    target: Target,
    preset: Preset = None,
    config: ConfigFile = None,
    settings: Settings = None,
    env_args: EnvArgs = None,
    rig: Rig = False,
    trust: Trust = False,
) -> None:
    """Show how an environment will be used, and what a run will need."""
    arguments = _parsed(locals())
    from minidreamer import api
    from minidreamer.envs.origin import Origin
    from minidreamer.training.check import check
    from minidreamer.training.configuring import configure

    with api.guarded(), closing(Origin()) as origin:
        for topic, finding in check(configure(**arguments, origin=origin), origin):
            print(f"{topic:15}" + finding.replace("\n", "\n" + " " * 15), flush=True)
