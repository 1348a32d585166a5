"""The user's own parts are code that a run names, so they fall under the rule of trust."""

import sys
from pathlib import Path

from minidreamer.common.errors import UserError
from minidreamer.config import Config, EnvSettings, Table
from minidreamer.envs.modules import module_folder
from minidreamer.envs.trust import is_trusted, note_as_own


def located(config: Config) -> Table:
    """Where later commands will find them."""
    folders = [folder for call in _calls(config) if (folder := module_folder(call))]
    return {"parts_path": folders[0] if folders else ""}


def put_on_path(config: Config) -> None:
    for call in _calls(config):
        if (folder := module_folder(call)) and folder not in sys.path:
            sys.path.insert(0, folder)


def adopt(config: Config) -> None:
    """May raise `OSError`."""
    for call in _calls(config):
        note_as_own(call)


def taken_from(config: Config, run: Path, trust: bool) -> Table:
    """For a new run with this one's settings. Its folder serves its own parts, and no others."""
    require_trusted_parts(config, run, trust)
    return {"parts_path": config.parts_path if config.own_parts else ""}


def require_trusted_parts(config: Config, run: Path, trust: bool) -> None:
    for call in _calls(config):
        if not (trust or is_trusted(call, run)):
            source = f" from {folder!r}" if (folder := module_folder(call)) else ""
            raise UserError(
                f"The agent of {run} has a part that would import and call {call.id}{source} with "
                f"{call.args!r}, and you have not trained with that here.\n"
                "If you trust that code, add --trust (in Python: trust=True)."
            )


def _calls(config: Config) -> list[EnvSettings]:
    """Each as the rule of trust knows it: a callable, its arguments and its folder."""
    return [
        EnvSettings(id=name, args=args, path=config.parts_path) for name, args in config.own_parts
    ]
