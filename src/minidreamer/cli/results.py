"""Commands that look at a trained agent."""

import json
import math
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from minidreamer.cli.options import AsJson, CheckpointName, EnvArgs, RunName, Trust
from minidreamer.cli.text import number, table


def evaluate(
    run: RunName,
    episodes: Annotated[int, Option(metavar="N", min=1, help="Episodes to play.")] = 20,
    seed: Annotated[int, Option(metavar="S", min=0, help="Seed of the first episode.")] = 0,
    checkpoint: CheckpointName = None,
    env_args: EnvArgs = None,
    video: Annotated[
        Path | None, Option(metavar="FILE", help="Film the first episode: .mp4, .webp or .gif.")
    ] = None,
    trust: Trust = False,
    as_json: AsJson = False,
) -> None:
    """Play fresh episodes with a trained agent."""
    from minidreamer import api
    from minidreamer.config import parse_assignments

    with redirect_stdout(sys.stderr):  # Some environments print.
        agent = api.load(run, checkpoint=checkpoint, trust=trust)
        summary = api.evaluate(agent, episodes, seed, parse_assignments(env_args or ()), video)
    rows = [[name, number(value)] for name, value in summary.items()]
    print(json.dumps(summary) if as_json else table(rows))


def diagnose(
    run: RunName,
    out: Annotated[Path | None, Option(metavar="DIR", help="By default, RUN/diagnosis.")] = None,
    env_args: EnvArgs = None,
    data: Annotated[
        Path | None, Option(metavar="PATH", help="A log to judge the model on.")
    ] = None,
    episodes: Annotated[
        int | None, Option(metavar="N", min=1, help="Episodes to play, or to take from the log.")
    ] = None,
    checkpoint: CheckpointName = None,
    trust: Trust = False,
    as_json: AsJson = False,
) -> None:
    """Write a page that shows where the world model is wrong."""
    from minidreamer import api
    from minidreamer.config import parse_assignments

    with redirect_stdout(sys.stderr):
        arguments = parse_assignments(env_args or ())
        report = api.diagnose(
            run,
            out=out,
            env_args=arguments,
            data=data,
            episodes=episodes,
            checkpoint=checkpoint,
            trust=trust,
        )
    warnings = [report[key]["verdict"] for key in report["warnings"]]
    lines = [f"{report['headline']}.", *warnings, *report["advice"].values(), report["page"]]
    print(json.dumps(report) if as_json else "\n".join(lines))


def compare(
    runs: Annotated[
        list[str], Argument(metavar="RUN_OR_FOLDER...", help="Runs, or folders that hold runs.")
    ],
    x: Annotated[Literal["steps", "minutes"], Option(help="The horizontal axis.")] = "steps",
    y: Annotated[
        str | None, Option(metavar="KEY", help="A key of metrics.jsonl. By default, the returns.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help=".png, .svg or .pdf. By default, compare.png.")
    ] = None,
) -> None:
    """Plot runs together, grouped by the settings in which they differ."""
    from minidreamer.diagnostics import comparison

    metric, groups, figure = comparison.compare(runs, x=x, y=y, out=out)
    rows = [["settings", "seeds", f"last {metric}", "95% interval"]]
    for group in groups:
        last = "-" if math.isnan(group.last) else number(group.last)
        margin = "-" if math.isnan(group.margin) else f"± {number(group.margin)}"
        rows.append([group.label, str(len(group.runs)), last, margin])
    print(table(rows), figure, sep="\n")
