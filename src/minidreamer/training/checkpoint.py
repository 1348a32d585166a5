"""Files of arrays and JSON facts: safetensors with a format version, replaced atomically."""

import json
import os
import shutil
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from minidreamer.errors import UserError

FORMAT = "1"
SCRATCH = ".partial"

type Arrays = dict[str, NDArray[Any]]


class Checkpoint(NamedTuple):
    groups: dict[str, Arrays]  # stored as "group/name"
    facts: dict[str, Any]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a path to write to, which takes the place of `path` only once it is on the disk."""
    scratch = path.parent / SCRATCH
    scratch.mkdir(parents=True, exist_ok=True)
    try:
        partial = scratch / path.name
        partial.touch()
        mode = partial.stat().st_mode
        yield partial
        partial.chmod(mode)  # safetensors makes files that only their owner can read.
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        shutil.rmtree(scratch)


def write(path: Path, checkpoint: Checkpoint) -> None:
    arrays = {
        f"{group}/{name}": np.asarray(array, order="C")
        for group, members in checkpoint.groups.items()
        for name, array in members.items()
    }
    metadata = {"minidreamer_format": FORMAT, "facts": json.dumps(checkpoint.facts)}
    with replacing(path) as partial:
        try:
            save_file(arrays, partial, metadata)
        except SafetensorError as error:
            raise OSError(str(error)) from error


def read(path: Path, groups: Container[str] | None = None) -> Checkpoint:
    """The facts of a file, with the named groups of arrays or else all of them."""
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            _require_format(path, metadata.get("minidreamer_format"))
            checkpoint = Checkpoint({}, json.loads(metadata["facts"]))
            for key in file.keys():  # noqa: SIM118
                group, _, name = key.partition("/")
                if groups is None or group in groups:
                    checkpoint.groups.setdefault(group, {})[name] = file.get_tensor(key)
            return checkpoint
    except FileNotFoundError:
        raise UserError(f"{path} is missing. Restore it from a copy of the run.") from None
    except (SafetensorError, OSError, KeyError, ValueError) as error:
        raise UserError(
            f"{path} is cut off or is not a checkpoint ({error}). Restore it from a copy."
        ) from None


def _require_format(path: Path, found: str | None) -> None:
    if found is None:
        raise UserError(f"{path} was not written by minidreamer.")
    if found != FORMAT:
        raise UserError(
            f"{path} has format {found}, and this minidreamer reads format {FORMAT}. "
            "Install the version that is named in the run's versions.json."
        )
