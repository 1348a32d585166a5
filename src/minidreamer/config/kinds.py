"""Settings that choose a part of ours by name, or the user's own as `module:Class`."""

import json
import re
from dataclasses import dataclass
from typing import Annotated, Any

import tomli_w
from pydantic import AfterValidator

from minidreamer.config.section import Need, Needs


@dataclass
class Kinds:
    """A validator. It takes a class for its name."""

    ours: tuple[str, ...]
    retired: tuple[str, ...] = ()  # which only stored runs may have

    def __call__(self, kind: object) -> str:
        name = f"{kind.__module__}:{kind.__qualname__}" if isinstance(kind, type) else str(kind)
        if "<locals>" in name:
            raise ValueError("a run finds its class by name, so define that outside any function")
        if name not in self.ours + self.retired and not is_own(name):
            raise ValueError(f"choose {' or '.join(self.ours)}, or your own class as module:Class")
        return name


def is_own(kind: str) -> bool:
    return bool(re.fullmatch(r"\w+(\.\w+)*(?<!\.py):\w+(\.\w+)*", kind))


def own(key: str) -> Needs:
    return (Need(key, "set to a class of your own", is_own),)


def _can_be_stored(args: dict[str, Any]) -> dict[str, Any]:
    try:
        stored: dict[str, Any] = json.loads(json.dumps(args))
        tomli_w.dumps(stored)
    except TypeError:
        raise ValueError(
            "only numbers, booleans, strings, lists and tables can be stored with a run; "
            "pass other values in a function or class of your own"
        ) from None
    return stored  # Tuples become lists now, not only on resume.


Arguments = Annotated[dict[str, Any], AfterValidator(_can_be_stored)]
