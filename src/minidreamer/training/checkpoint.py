"""Files of arrays and JSON facts: safetensors with a format version and a checksum."""

import json
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from minidreamer.common.errors import UserError
from minidreamer.common.files import replacing
from minidreamer.training import migrations

type Arrays = dict[str, NDArray[Any]]


class Checkpoint(NamedTuple):
    groups: dict[str, Arrays]  # stored as "group/name"
    facts: dict[str, Any]


class Unreadable(UserError):
    """The file is missing or damaged."""


def write(path: Path, checkpoint: Checkpoint) -> None:
    arrays = {
        f"{group}/{name}": np.asarray(array, order="C")
        for group, members in checkpoint.groups.items()
        for name, array in members.items()
    }
    facts = json.dumps(checkpoint.facts)
    checksum = zlib.crc32(facts.encode())
    for key in sorted(arrays):
        checksum = _add(checksum, key, arrays[key])
    metadata = {
        "minidreamer_format": str(migrations.FORMAT),
        "facts": facts,
        "checksum": str(checksum),
    }
    with replacing(path) as partial:
        try:
            save_file(arrays, partial, metadata)
        except SafetensorError as error:
            raise OSError(str(error)) from error


def read(path: Path, keeps: Callable[[str], bool] = lambda key: True) -> Checkpoint:
    """The facts of a file, with those arrays whose "group/name" it `keeps`."""
    try:
        with safe_open(path, "numpy", backend="pread") as file:  # A mapping would stay resident.
            metadata = file.metadata() or {}
            if (found := metadata.get("minidreamer_format")) is None:
                raise Unreadable(f"{path} was not written by minidreamer.")
            migrations.require_format(path, found)
            checkpoint = Checkpoint({}, dict(json.loads(metadata["facts"])))
            checksum = zlib.crc32(metadata["facts"].encode())
            for key in sorted(file.keys()):
                checksum = _add(checksum, key, array := file.get_tensor(key))
                group, _, name = key.partition("/")
                if keeps(key):
                    checkpoint.groups.setdefault(group, {})[name] = array
    except FileNotFoundError:
        raise Unreadable(f"{path} is missing. Restore it from a copy of the run.") from None
    except (SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise Unreadable(
            f"{path} is damaged: it is cut off or is not a checkpoint ({error}). "
            "Restore it from a copy."
        ) from None
    if metadata.get("checksum", str(checksum)) != str(checksum):  # Version 0.1.0 wrote none.
        raise Unreadable(f"{path} is damaged: its checksum is wrong. Restore it from a copy.")
    with taking_in(path):
        return Checkpoint(*migrations.upgrade(int(found), *checkpoint))


def is_weight(key: str) -> bool:
    """Whether an array is needed for more than training."""
    return key.startswith("learner/") and not key.startswith("learner/trainer.")


@contextmanager
def taking_in(path: Path) -> Iterator[None]:
    """Blame the file if what was read from it is not what a checkpoint holds."""
    try:
        yield
    except (
        ArithmeticError,
        AssertionError,
        AttributeError,
        LookupError,
        TypeError,
        ValueError,
    ) as error:
        raise Unreadable(f"{path} does not fit its run ({error!r:.200}).") from error


def require_like(facts: dict[str, Any], example: dict[str, Any]) -> None:
    """Raises `TypeError` now for a fact that would raise it later, in the middle of training."""
    for key in facts.keys() & example.keys():
        if isinstance(example[key], dict):
            require_like(facts[key], example[key])
        elif isinstance(example[key], int | float):
            kind = int if isinstance(example[key], int) else int | float
            if not isinstance(facts[key], kind):
                raise TypeError(f"{key} is {facts[key]!r}")


def _add(checksum: int, key: str, array: NDArray[Any]) -> int:
    checksum = zlib.crc32(f"{key} {array.dtype.name} {array.shape}".encode(), checksum)
    return zlib.crc32(array.reshape(-1).view(np.uint8).data, checksum)
