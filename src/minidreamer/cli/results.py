"""Commands that look at a trained agent."""

import json
import sys
from contextlib import redirect_stdout
from typing import Annotated, Literal

from typer import Option

from minidreamer.cli.options import (
    AsJson,
    EnvArgs,
    RunName,
)
from minidreamer.cli.text import number, table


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
    rows = [[name, number(value)] for name, value in summary.items()]
    print(json.dumps(summary) if as_json else table(rows))
