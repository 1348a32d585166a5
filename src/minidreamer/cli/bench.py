"""The command that times the engine."""

import json
from typing import Annotated

from typer import Argument

from minidreamer.cli.options import AsJson, Device
from minidreamer.cli.text import number, table
from minidreamer.common.errors import UserError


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
    rows = [[name, *(number(row[key]) for key in columns)] for name, row in results.items()]
    print(json.dumps(results) if as_json else table([["name", *columns], *rows]))
