"""Making a part that the user wrote, and checking its shapes before anything rests on them."""

import inspect
import pkgutil
from collections.abc import Callable
from typing import Any

import numpy as np

from minidreamer.autograd import Tensor
from minidreamer.common.errors import UserError
from minidreamer.compiler import jit

type Shape = tuple[int, ...]


def make(name: str, base: type, args: dict[str, Any], *sizes: object) -> Any:
    """An instance of the class `module:Class`, from the sizes and then its own arguments."""
    try:
        kind = pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise UserError(
            f"Cannot find the part {name}: {error}. Define it in a module, and install that, run "
            "from its folder or set parts_path."
        ) from error
    if not (isinstance(kind, type) and issubclass(kind, base)):
        raise UserError(f"{name} must be a subclass of minidreamer.parts.{base.__name__}.")
    if missing := sorted(getattr(kind, "__abstractmethods__", ())):
        raise UserError(f"{name} must define {' and '.join(missing)}.")
    try:
        inspect.signature(kind).bind(*sizes, **args)
    except TypeError as error:
        raise UserError(
            f"{name} is given {len(sizes)} values and then its arguments {args}: {error}."
        ) from None
    return kind(*sizes, **args)


def require_shape(part: Any, takes: Shape, gives: Shape, leading: Shape = (3, 5)) -> None:
    """That it maps [*leading, *takes] to [*leading, *gives]. It is traced, and not run."""
    jit(checking(part, lambda x: leading + gives)).graph(np.empty(leading + takes))


def checking(part: Any, expected: Callable[..., Shape]) -> Callable[..., Tensor]:
    """A wrong shape would often broadcast, and go unnoticed."""

    def call(*inputs: Any) -> Tensor:
        result, shape = part(*inputs), expected(*inputs)
        if not isinstance(result, Tensor) or result.shape != shape:
            given = next(x.shape for x in inputs if isinstance(x, Tensor))
            found = result.shape if isinstance(result, Tensor) else type(result).__name__
            raise UserError(
                f"Given a Tensor of shape {given}, {type(part).__name__} must return one of shape "
                f"{shape}, not {found}."
            )
        return result

    return call
