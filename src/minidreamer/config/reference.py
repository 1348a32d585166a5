"""The manual's page of settings: `python -m minidreamer.config.reference docs/settings.md`."""

import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from minidreamer.config.kinds import Kinds
from minidreamer.config.schema import Config
from minidreamer.config.section import Section

_INTRODUCTION = """\
# Settings

Presets, `--config FILE.toml`, `--set KEY=VALUE` and `minidreamer.train(settings=...)` share this
schema; [commands.md](commands.md#where-settings-come-from) gives their order. In a file, the key
`replay.batch` is `batch` under `[replay]`. An *agent step* is one decision, which lasts
`env.action_repeat` simulator steps.

Some keys belong to one kind of part. Giving one while another kind is chosen is an error, but
choosing another kind drops the keys that a preset or an earlier file gave the old one.

This page is written by `python -m minidreamer.config.reference docs/settings.md`.
"""
_BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}


def page() -> str:
    return "\n".join([_INTRODUCTION, *_tables(Config(), "")])


def _tables(section: Section, prefix: str) -> Iterator[str]:
    """One for the keys that always apply, then one for each part."""
    fields, parts = type(section).model_fields, defaultdict[str, str](str)
    for name, value in sorted(section, key=lambda item: bool(section.needs_of(item[0]))):
        if not isinstance(value, Section):
            parts[_condition(section, name)] += _row(name, fields[name], value)
    for condition, rows in parts.items():
        yield f"{condition}| Key | Default | Allowed | Meaning |\n|---|---|---|---|\n{rows}"
    for name, value in section:
        if isinstance(value, Section):
            yield f"## {prefix}{name}\n"
            if description := fields[name].description:
                yield f"{description}\n"
            yield from _tables(value, f"{prefix}{name}.")


def _condition(section: Section, name: str) -> str:
    needs = ", and ".join(map(str, section.needs_of(name))).replace("'", "`")
    return needs and f"**With {needs}:**\n\n"


def _row(name: str, field: FieldInfo, default: object) -> str:
    allowed = [
        f"{sign} {getattr(rule, bound)}"
        for rule in field.metadata
        for bound, sign in _BOUNDS.items()
        if hasattr(rule, bound)
    ]
    if get_origin(field.annotation) is Literal:
        allowed = [f"`{choice}`" for choice in get_args(field.annotation)]
    for rule in field.metadata:
        if isinstance(kinds := getattr(rule, "func", None), Kinds):
            allowed = [*(f"`{kind}`" for kind in kinds.ours), "[your own](own-parts.md)"]
    shown = "unset" if default is None else f"`{json.dumps(default)}`"
    meaning = " ".join((field.description or "").split()).replace("|", r"\|")
    return f"| `{name}` | {shown} | {', '.join(allowed)} | {meaning} |\n"


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(page(), "utf-8")
