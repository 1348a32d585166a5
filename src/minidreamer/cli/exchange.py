"""Commands that write files for use elsewhere."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from minidreamer.cli.options import CheckpointName, EnvArgs, RunName, Trust


def collect(
    source: Annotated[
        str,
        Argument(metavar="RUN_OR_TARGET", help="A run, or a target to play with random actions."),
    ],
    episodes: Annotated[int, Option(metavar="N", min=1, help="Episodes to play.")],
    out: Annotated[Path, Option(metavar="PATH", help="A new folder.")],
    seed: Annotated[int, Option(metavar="S", min=0, help="Seed of the first episode.")] = 0,
    explore: Annotated[
        bool, Option("--explore", help="Sample a run's actions, as training does.")
    ] = False,
    env_args: EnvArgs = None,
    checkpoint: CheckpointName = None,
    trust: Trust = False,
) -> None:
    """Log episodes for `train --data`."""
    from minidreamer import api
    from minidreamer.config import parse_assignments

    arguments = parse_assignments(env_args or ())
    with redirect_stdout(sys.stderr):  # Some environments print.
        api.collect(
            source,
            episodes=episodes,
            out=out,
            seed=seed,
            explore=explore,
            env_args=arguments,
            checkpoint=checkpoint,
            trust=trust,
        )
    print(out)


def export(
    run: RunName,
    out: Annotated[Path, Option(metavar="FILE.onnx", help="A new file.")],
    checkpoint: CheckpointName = None,
    trust: Trust = False,
) -> None:
    """Write a trained policy as an ONNX model."""
    from minidreamer import api

    print(api.export(run, out, checkpoint=checkpoint, trust=trust))
