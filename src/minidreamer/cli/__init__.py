"""The `minidreamer` command. Each command imports what it needs, so that `--help` is quick."""

import io
import sys

import typer

from minidreamer.cli import bench, exchange, results, training
from minidreamer.common.errors import UserError

app = typer.Typer(
    help="Train an agent inside a learned model of its environment.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

for command in (
    training.train,
    training.resume,
    training.sweep,
    results.evaluate,
    results.diagnose,
    results.compare,
    training.check,
    exchange.collect,
    exchange.export,
    bench.bench,
):
    app.command()(command)


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # On Windows a pipe takes few characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        # With no default for `--help`, typer loads pydantic to validate its absence: 0.2 s.
        app(
            arguments,
            prog_name="minidreamer",
            default_map={"help": False},
            windows_expand_args=False,
        )
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
    except MemoryError:
        sys.exit("Error: Out of memory. Lower replay.capacity, replay.batch or the widths.")
