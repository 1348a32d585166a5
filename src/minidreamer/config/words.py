"""Values as people type them."""

import ast
import datetime
import re
import tomllib
import warnings
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from typing import Any

from minidreamer.common.errors import UserError

_COUNT = re.compile(r"(\d{1,3}(?:[,_]\d{3}){1,5}|\d{1,18}(?:\.\d+)?(?:[eE]\+?\d{1,2})?)([kKM]?)")
_MULTIPLES = {"": 1, "k": 1000, "K": 1000, "M": 1_000_000}


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Read `KEY=VALUE` words. A value is TOML, or a Python literal, or else a string."""
    table = {}
    for assignment in assignments:
        key, equals, text = map(str.strip, assignment.partition("="))
        if not (key and equals):
            raise UserError(f"Expected KEY=VALUE, got {assignment!r}.")
        table[key] = _parse_value(text)
    return table


def parse_count(text: str) -> int | None:
    """`100000`, `100,000`, `1e5`, `100k` or `0.1M`."""
    if not (found := _COUNT.fullmatch(text)):
        return None
    count = Decimal(found[1].replace(",", "")) * _MULTIPLES[found[2]]
    return int(count) if count == int(count) else None


def _parse_value(text: str) -> Any:
    if text.lower() in ("true", "false"):  # As a string, `FALSE` would count as true.
        return text.lower() == "true"
    with suppress(ValueError, RecursionError):
        value = tomllib.loads(f"value = {text}")["value"]
        return text if isinstance(value, datetime.date | datetime.time) else value
    unreadable = (ValueError, TypeError, SyntaxError, MemoryError, RecursionError)
    with suppress(*unreadable), warnings.catch_warnings(action="ignore"):
        if not text[:1].isdigit() or "," not in text:  # `3,4` selects readings
            return ast.literal_eval(text)
    return text
