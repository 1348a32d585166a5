"""Reading tables of settings, and laying them over each other to make a `Config`."""

import difflib
import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from functools import reduce
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from minidreamer.common.errors import UserError
from minidreamer.config.schema import Config
from minidreamer.config.words import parse_count

type Table = dict[str, Any]

PRESETS = Path(__file__).parent.parent / "presets"
_NO_LIMITS = {"steps": None, "minutes": None}
# What other libraries call our settings.
_SYNONYMS = {
    "lr": "rate",
    "learning_rate": "rate",
    "gamma": "discount",
    "batch_size": "batch",
    "batch_length": "length",
    "seq_len": "length",
    "buffer_size": "capacity",
    "total_timesteps": "steps",
    "learning_starts": "random_steps",
    "n_envs": "count",
    "num_envs": "count",
    "frame_skip": "action_repeat",
    "ent_coef": "entropy_weight",
    "max_grad_norm": "clip",
    "eval_freq": "eval_every",
}


def resolve(*layers: Table) -> Config:
    """Lay each table over the defaults and over those before it, then validate the result.

    A setting that the chosen parts lack is refused, unless a later layer replaced its part.
    """
    config, unused = draft(*layers), {}
    given = {key: (at, x) for at, layer in enumerate(layers) for key, x in flatten(layer).items()}
    for key, need in config.unused():
        chosen_at = max(given.get(x.key, (0, None))[0] for x in (need, *need.otherwise))
        for name, (at, value) in given.items():
            # Nothing is lost by turning off what is not there.
            if f"{name}.".startswith(f"{key}.") and at >= chosen_at and value:
                unused[name] = need
    if config.world.encoder == "mixed_limbs" and not any("format" in layer for layer in layers):
        raise UserError("world.encoder = 'mixed_limbs' is for stored runs only. Use flat or limbs.")
    if unused:
        chosen = flatten(config.model_dump())
        raise UserError(
            "\n".join(
                f"{key} would be ignored: it needs {need}, "
                f"and {need.key} is {chosen[need.key]!r}. Remove it, or change that."
                for key, need in unused.items()
            )
        )
    return config


def draft(*layers: Table) -> Config:
    """As `resolve`, but it drops any setting that the chosen parts lack."""
    table = Config().model_dump()
    tables = set(_table_keys(table))
    for layer in layers:
        # Checked here, since a later layer would hide the mistake.
        for key in flatten(layer).keys() & tables:
            raise UserError(f"{key} is a table of settings, not a value. Set {key}.NAME instead.")
        if layer.get("training", {}).keys() & _NO_LIMITS:
            layer = merge({"training": _NO_LIMITS}, layer)
        table = merge(table, layer)
    return _validate(table)


def _validate(table: Table) -> Config:
    try:
        return Config.model_validate(table)
    except ValidationError as error:
        # Only the schema knows where `100k` is a number, and where it is a name.
        values = flatten(table)
        for each in error.errors():
            key, text = ".".join(map(str, each["loc"])), each["input"]
            is_count = each["type"] == "int_parsing" and key in values
            if is_count and (count := parse_count(str(text))) is not None:
                return _validate(merge(table, nest({key: count})))
        raise UserError("\n".join(map(_explain, error.errors()))) from None


def _table_keys(table: Table, prefix: str = "") -> Iterator[str]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield prefix + key
            yield from _table_keys(value, f"{prefix}{key}.")


def _explain(error: ErrorDetails) -> str:
    key = ".".join(map(str, error["loc"]))
    if error["type"] == "extra_forbidden":
        return f"Unknown setting {key}. {_suggest(key)}"
    reason = error["msg"].removeprefix("Value error, ")
    if isinstance(error["input"], dict):
        return f"Bad settings{key and ' in '}{key}: {reason}."
    return f"Bad setting {key} = {error['input']!r}: {reason[0].lower()}{reason[1:]}."


def _suggest(key: str) -> str:
    defaults = Config().model_dump()
    known = [*flatten(defaults), *_table_keys(defaults)]
    name = key.rpartition(".")[2]
    ending = f".{_SYNONYMS.get(name, name)}"
    misplaced = [other for other in known if other.endswith(ending)]
    close = misplaced or difflib.get_close_matches(key, set(known) - {key}, n=1)
    return f"Did you mean {' or '.join(close)}?" if close else "See docs/settings.md."


def merge(under: Table, over: Mapping[str, Any]) -> Table:
    """A copy of `under` with the values of `over`, table by table."""
    merged = dict(under)
    for key, value in over.items():
        both_tables = isinstance(value, dict) and isinstance(under.get(key), dict)
        merged[key] = merge(under[key], value) if both_tables else value
    return merged


def nest(settings: Mapping[str, Any]) -> Table:
    """`{"a.b": 1}` as `{"a": {"b": 1}}`."""
    table: Table = {}
    for key, value in settings.items():
        branch = reduce(lambda inner, name: {name: inner}, reversed(key.split(".")), value)
        table = merge(table, branch)
    return table


def flatten(table: Table, prefix: str = "") -> Table:
    """`{"a": {"b": 1}}` as `{"a.b": 1}`."""
    flat: Table = {}
    for key, value in table.items():
        is_table = isinstance(value, dict)
        flat |= flatten(value, f"{prefix}{key}.") if is_table else {f"{prefix}{key}": value}
    return flat


def read_toml(path: Path) -> Table:
    """The tables of a TOML file in UTF-8 or UTF-16, with or without a byte-order mark."""
    try:
        text = path.read_text(json.detect_encoding(path.read_bytes()))
        return tomllib.loads(text)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except RecursionError:
        raise UserError(f"{path} is nested too deeply.") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not Unicode text. Save it as UTF-8.") from None
    except ValueError as error:
        # The repr shows what an editor hides, such as a no-break space.
        lines = [text.split("\n")[int(n) - 1] for n in re.findall(r"at line (\d+)", str(error))]
        culprit = "".join(f" in {line!r}" for line in lines)
        raise UserError(f"{path} is not valid TOML: {error}{culprit}.") from None


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.toml"))


def read_preset(name: str) -> Table:
    if name not in preset_names():
        raise UserError(f"Unknown preset {name!r}. Choose from {', '.join(preset_names())}.")
    return read_extending(PRESETS / f"{name}.toml")


def read_extending(path: Path) -> Table:
    """A preset's file, laid over what applies of the one that it `extends`."""
    table = read_toml(path)
    if not (name := table.pop("extends", None)):
        return table
    base = read_extending(PRESETS / f"{name}.toml")
    unused = dict(draft(base, table).unused())
    return merge(nest({key: x for key, x in flatten(base).items() if key not in unused}), table)
