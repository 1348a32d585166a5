"""Where the module of an environment lies. Nothing here imports it."""

from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from minidreamer.config import EnvSettings


def module_folder(settings: EnvSettings) -> str:
    """The current folder if it holds the module, or else `env.path`; empty if it is installed."""
    module = settings.id.rpartition(":")[0]
    *packages, name = module.split(".")
    if name.isidentifier() and all(map(str.isidentifier, packages)):
        found = PathFinder.find_spec(name, [str(Path.cwd().joinpath(*packages))])
        if found and found.origin:  # A plain folder of that name has none.
            return str(Path.cwd())
    return settings.path and str(Path(settings.path).absolute())


def installed_in(settings: EnvSettings) -> Path | None:
    """The folder that Python itself takes the module from, such as an editable install's."""
    top = settings.id.rpartition(":")[0].partition(".")[0]
    with suppress(ValueError):  # `__main__` may have no spec.
        if top.isidentifier() and (found := find_spec(top)):
            return Path(next(iter(found.submodule_search_locations or [found.origin or ""]))).parent
    return None
