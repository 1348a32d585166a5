"""Objects that own variables."""

from collections.abc import Iterator
from typing import Any

from minidreamer.autograd import Variable


class Parameter(Variable):
    """A variable that gradients train."""

    __slots__ = ()


class Module:
    """Finds the variables among its public attributes, and in modules and lists there."""

    def variables(self) -> dict[str, Variable]:
        """By dotted path. A variable that is shared appears once, under its first path."""
        paths: dict[Variable, str] = {}
        for path, variable in _walk(self, ""):
            paths.setdefault(variable, path[1:])
        return {path: variable for variable, path in paths.items()}

    def parameters(self) -> list[Parameter]:
        return [x for x in self.variables().values() if isinstance(x, Parameter)]


def _walk(item: Any, path: str) -> Iterator[tuple[str, Variable]]:
    if isinstance(item, Variable):
        yield path, item
    elif isinstance(item, Module):
        yield from _walk({k: v for k, v in vars(item).items() if not k.startswith("_")}, path)
    elif isinstance(item, dict | list | tuple):
        for key, child in item.items() if isinstance(item, dict) else enumerate(item):
            yield from _walk(child, f"{path}.{key}")
