"""While a function is traced, operations record shapes and compute nothing."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from minidreamer.autograd.tensor import Tensor
    from minidreamer.autograd.variable import Variable


@dataclass
class Trace:
    """What each variable holds at this point of the traced function, and which were assigned."""

    values: dict[Variable, Tensor] = field(default_factory=dict)
    assigned: dict[Variable, Tensor] = field(default_factory=dict)


active: ContextVar[Trace | None] = ContextVar("trace", default=None)
