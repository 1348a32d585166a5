"""The `minidreamer` command. Each command imports what it needs, so that `--help` is quick."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from minidreamer.errors import UserError

app = typer.Typer(
    help="Train an agent inside a learned model of its environment.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Target = Annotated[
    str, Argument(metavar="TARGET", help="A task preset, a Gymnasium id, or module:callable.")
]
RunName = Annotated[str, Argument(metavar="RUN", help="A run folder, or pretrained:NAME.")]
Preset = Annotated[str | None, Option(metavar="NAME", help="Settings to start from.")]
ConfigFile = Annotated[Path | None, Option(metavar="FILE", help="TOML settings, over the preset.")]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting, over the file.")
]
EnvArgs = Annotated[
    list[str] | None,
    Option("--env-arg", metavar="KEY=VALUE", help="A keyword argument for the environment."),
]
StepLimit = Annotated[int | None, Option(metavar="N", help="Simulator steps for the whole run.")]
Minutes = Annotated[float | None, Option(metavar="M", help="Training time for the whole run.")]
Device = Annotated[Literal["cpu", "cuda"] | None, Option(help="Where updates run.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]


@app.command()
def train(
    target: Target,
    preset: Preset = None,
    config: ConfigFile = None,
    settings: Settings = None,
    env_args: EnvArgs = None,
    steps: StepLimit = None,
    minutes: Minutes = None,
    seed: Annotated[int | None, Option(metavar="S", help="Seed of the run.")] = None,
    device: Device = None,
    out: Annotated[Path | None, Option(metavar="RUN", help="By default, runs/TARGET.")] = None,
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
    )
    print(agent.run)


@app.command()
def resume(run: RunName, steps: StepLimit = None, minutes: Minutes = None) -> None:
    """Go on from a run's latest checkpoint."""
    from minidreamer import api

    print(api.resume(run, steps=steps, minutes=minutes).run)


@app.command()
def evaluate(
    run: RunName,
    episodes: Annotated[int, Option(metavar="N", min=1, help="Episodes to play.")] = 20,
    seed: Annotated[int, Option(metavar="S", min=0, help="Seed of the first episode.")] = 0,
    checkpoint: Annotated[
        Literal["best", "latest"] | None, Option(help="By default, the best if there is one.")
    ] = None,
    env_args: EnvArgs = None,
    as_json: AsJson = False,
) -> None:
    """Play fresh episodes with a trained agent."""
    from minidreamer import api
    from minidreamer.config import parse_assignments

    with redirect_stdout(sys.stderr):  # Some environments print.
        agent = api.load(run, checkpoint=checkpoint)
        summary = api.evaluate(agent, episodes, seed, parse_assignments(env_args or ()))
    rows = [[name, _number(value)] for name, value in summary.items()]
    print(json.dumps(summary) if as_json else _table(rows))


@app.command()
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


@app.command()
def bench(
    names: Annotated[
        list[str] | None, Argument(metavar="[NAME]...", help="What to time. By default, all.")
    ] = None,
    device: Device = "cpu",
    as_json: AsJson = False,
) -> None:
    """Time one update of each named model."""
    from minidreamer.bench import run
    from minidreamer.compiler import DeviceError

    try:
        results = run(names or [], device or "cpu")
    except DeviceError as error:
        raise UserError(str(error)) from error
    columns = list(next(iter(results.values())))
    rows = [[name, *(_number(row[key]) for key in columns)] for name, row in results.items()]
    print(json.dumps(results) if as_json else _table([["name", *columns], *rows]))


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _table(rows: list[list[str]]) -> str:
    """The first column flush left, the others flush right."""
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([row[0].ljust(first), *map(str.rjust, row[1:], others)]) for row in rows
    )


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="minidreamer")
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
