"""Keeping passwords and tokens out of any text that is shown."""

import re
from collections.abc import Mapping
from typing import Any

MASK = "***"

_NAME = (
    r"(?:token|secret|password|passwd|passphrase|pwd|credentials?|authorization|cookie|signature"
    r"|(?<![a-z])(?:auth|pass|sig)|(?:api|access|secret|private|licen[sc]e|auth)[_-]?key)"
)
_VALUE = r"""(?:"[^"]*"|'[^']*'|["']?[^\s,;&'")}\]]+)"""
_IN_AN_ADDRESS = re.compile(r"(://(?:[^\s/:@]*:)?)([^\s/]+)(?=@)")
_ASSIGNED = re.compile(
    rf"""({_NAME}(?:\s?=\s?|["']:\s?))((?:Bearer |Basic )?{_VALUE})""",
    re.IGNORECASE,
)
_SHORTEST = 3  # A shorter value would be found all over any text.
_known: set[str] = set()


def remember(arguments: Mapping[str, Any]) -> None:
    """Mask the credentials among these arguments from now on, however a text quotes them."""
    for name, value in arguments.items():
        is_credential = re.search(rf"{_NAME}$", str(name), re.IGNORECASE)
        for each in value if isinstance(value, list | tuple) else [value]:
            if isinstance(each, Mapping):
                remember(each)
            elif is_credential and type(each) in (str, int):
                _known.add(str(each))
            elif isinstance(each, str):
                for pattern in (_IN_AN_ADDRESS, _ASSIGNED):
                    _known.update(found[2] for found in pattern.finditer(each))


def masked(text: str) -> str:
    """With no password of an address, no value of a name such as `token`, and none remembered."""
    for value in sorted(_known, key=len, reverse=True):
        if len(value) >= _SHORTEST:
            text = re.sub(rf"(?<![^\W_]){re.escape(value)}(?![^\W_])", MASK, text)
    for pattern in (_IN_AN_ADDRESS, _ASSIGNED):
        text = pattern.sub(rf"\1{MASK}", text)
    return text
