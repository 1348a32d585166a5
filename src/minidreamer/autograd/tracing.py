"""While a function is traced, operations record shapes and compute nothing."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Trace:
    """By variable: the tensor that it holds at this point of the trace, and the last assigned."""

    values: dict[Any, Any] = field(default_factory=dict)
    assigned: dict[Any, Any] = field(default_factory=dict)


active: ContextVar[Trace | None] = ContextVar("trace", default=None)
