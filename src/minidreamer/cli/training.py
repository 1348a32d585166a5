"""Commands that make runs, or prepare for one."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from minidreamer.cli.options import (
    TARGET_HELP,
    ConfigFile,
    Data,
    Device,
    EnvArgs,
    Minutes,
    Preset,
    RunName,
    Settings,
    StepLimit,
    Target,
)


def train(
    target: Annotated[
        str | None,
        Argument(metavar="TARGET", help=f"{TARGET_HELP} With --data, it may be left out."),
    ] = None,
    preset: Preset = None,
    config: ConfigFile = None,
    settings: Settings = None,
    env_args: EnvArgs = None,
    steps: StepLimit = None,
    minutes: Minutes = None,
    seed: Annotated[int | None, Option(metavar="S", help="Seed of the run.")] = None,
    device: Device = None,
    out: Annotated[Path | None, Option(metavar="RUN", help="By default, runs/TARGET.")] = None,
    data: Data = None,
) -> None:
    """Train an agent in a new run folder."""
    from minidreamer import api
    from minidreamer.config import parse_assignments

    agent = api.train(
        target,
        preset=preset,
        config=config,
        settings=parse_assignments(settings or ()),
        env_args=parse_assignments(env_args or ()),
        steps=steps,
        minutes=minutes,
        seed=seed,
        device=device,
        out=out,
        data=data,
    )
    print(agent.run)


def resume(run: RunName, steps: StepLimit = None, minutes: Minutes = None) -> None:
    """Go on from a run's latest checkpoint."""
    from minidreamer import api

    print(api.resume(run, steps=steps, minutes=minutes).run)


def check(
    target: Target,
    preset: Preset = None,
    config: ConfigFile = None,
    settings: Settings = None,
    env_args: EnvArgs = None,
) -> None:
    """Show how an environment will be used, and what a run will need."""
    from minidreamer import api
    from minidreamer.config import parse_assignments
    from minidreamer.training.check import check

    assignments = parse_assignments(settings or ()), parse_assignments(env_args or ())
    for topic, finding in check(api.configure(target, preset, config, *assignments)):
        print(f"{topic:15}" + finding.replace("\n", "\n" + " " * 15), flush=True)
