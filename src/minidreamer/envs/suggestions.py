"""Targets that work, for a name that does not."""

import difflib
import pkgutil
import re
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import gymnasium

from minidreamer.config import preset_names, read_preset


def advice(name: str) -> str:
    tasks = [each for each in preset_names() if "id" in read_preset(each).get("env", {})]
    targets = [f"{package}:{name}" for package in _registering(name)] or _similar(name, tasks)
    guess = f"Did you mean {' or '.join(targets)}?\n" if targets else ""
    return (
        f"{guess}Give a Gymnasium id, package:Id for one that a package registers, "
        f"module:callable, or a preset ({', '.join(tasks)})."
    )


def _stem(name: str) -> str:
    return re.sub(r"-v\d+$", "", name)


def _similar(name: str, tasks: list[str]) -> list[str]:
    specs = sorted(gymnasium.registry.values(), key=lambda spec: spec.version or 0)
    newest = {_stem(spec.id).lower(): spec.id for spec in specs}
    close = difflib.get_close_matches(_stem(name).lower(), {*newest, *tasks}, n=1, cutoff=0.7)
    return [each for key in close for each in (key * (key in tasks), newest.get(key)) if each]


def _registering(name: str) -> Iterator[str]:
    """Installed packages whose source quotes the id. They are read, and not imported."""
    if ":" in name or name == _stem(name):
        return
    quoted = re.compile(rf"""["']{re.escape(_stem(name))}(-v|{{)""".encode())
    for package in sorted(_candidates(name)):
        with suppress(ImportError, ValueError, OSError):
            if not (spec := find_spec(package)):
                continue
            folders = spec.submodule_search_locations or ()
            files = [file for folder in folders for file in Path(folder).rglob("*.py")]
            sources = (file.read_bytes() for file in files or [Path(spec.origin or "")])
            if any(b"register" in source and quoted.search(source) for source in sources):
                yield package


def _candidates(name: str) -> set[str]:
    """Packages that depend on Gymnasium, or whose name has the id's first word or `gym`."""
    word = re.split(r"[\W_]", name)[0].lower() or "gym"
    modules = (each.name for each in pkgutil.iter_modules())
    found = {each for each in modules if word in each.lower() or "gym" in each}
    for distribution in metadata.distributions():
        with suppress(FileNotFoundError):  # an emptied dist-info folder
            if any(re.match(r"gymnasium\b", each) for each in distribution.requires or ()):
                found |= {file.parts[0] for file in distribution.files or ()}
    return {each for each in found if each.isidentifier()} - {"gymnasium", "minidreamer"}
