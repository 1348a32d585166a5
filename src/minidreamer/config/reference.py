"""The manual's page of settings: `python -m minidreamer.config.reference docs/settings.md`."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from minidreamer.config.schema import Config

_INTRODUCTION = """\
# Settings

Presets, `--config FILE.toml`, `--set KEY=VALUE` and `minidreamer.train(settings=...)` share this
schema; [commands.md](commands.md#where-settings-come-from) gives their order. In a file, the key
`replay.batch` is `batch` under `[replay]`. An *agent step* is one decision, which lasts
`env.action_repeat` simulator steps.

This page is written by `python -m minidreamer.config.reference docs/settings.md`.
"""
_BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}


def page() -> str:
    return "\n".join([_INTRODUCTION, *_tables(Config(), "")])


def _tables(section: BaseModel, prefix: str) -> Iterator[str]:
    fields = type(section).model_fields
    if rows := [_row(k, fields[k], v) for k, v in section if not isinstance(v, BaseModel)]:
        yield "| Key | Default | Allowed | Meaning |\n|---|---|---|---|\n" + "".join(rows)
    for name, value in section:
        if isinstance(value, BaseModel):
            yield f"## {prefix}{name}\n"
            if description := fields[name].description:
                yield f"{description}\n"
            yield from _tables(value, f"{prefix}{name}.")


def _row(name: str, field: FieldInfo, default: object) -> str:
    allowed = [
        f"{sign} {getattr(rule, bound)}"
        for rule in field.metadata
        for bound, sign in _BOUNDS.items()
        if hasattr(rule, bound)
    ]
    if get_origin(field.annotation) is Literal:
        allowed = [f"`{choice}`" for choice in get_args(field.annotation)]
    shown = "unset" if default is None else f"`{json.dumps(default)}`"
    meaning = " ".join((field.description or "").split()).replace("|", r"\|")
    return f"| `{name}` | {shown} | {', '.join(allowed)} | {meaning} |\n"


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(page(), "utf-8")
