"""Reverse-mode differentiation."""

import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import overload

from minidreamer.autograd import derivatives
from minidreamer.autograd import primitives as ops
from minidreamer.autograd.derivatives import Rule, Use
from minidreamer.autograd.tensor import Tensor, full


def ancestors(
    roots: Iterable[Tensor], inputs: Callable[[Tensor], Iterable[Tensor]]
) -> list[Tensor]:
    """Everything that `inputs` leads to from the roots, in the order it was made."""
    seen = set(roots)
    frontier = list(seen)
    while frontier:
        for x in inputs(frontier.pop()):
            if x not in seen:
                seen.add(x)
                frontier.append(x)
    return sorted(seen, key=operator.attrgetter("serial"))


@overload
def grad(loss: Tensor, wrt: Tensor) -> Tensor: ...
@overload
def grad(loss: Tensor, wrt: Sequence[Tensor]) -> list[Tensor]: ...
def grad(loss: Tensor, wrt: Tensor | Sequence[Tensor]) -> Tensor | list[Tensor]:
    """The gradient of a scalar with respect to any tensors or variables that went into it."""
    if isinstance(wrt, Tensor):
        return grad(loss, [wrt])[0]
    if loss.shape != ():
        raise ValueError(f"grad needs a scalar loss, not one of shape {loss.shape}.")
    loss, wanted = loss.read(), set(wrt)

    path: dict[Tensor, None] = {}  # what lies between `wrt` and the loss, in order
    for node in ancestors([loss], _differentiable_inputs):
        if node.op is ops.COMPILED and node not in wanted:
            raise ValueError(
                "grad cannot pass back through a `jit` call: take the gradient inside the "
                "function, or apply stop_gradient to its result."
            )
        if _owner(node) in wanted or any(x in path for x in _differentiable_inputs(node)):
            path[node] = None

    uses: dict[Tensor, dict[Rule, list[Use]]] = defaultdict(lambda: defaultdict(list))
    found: dict[Tensor, list[Tensor]] = defaultdict(list)
    for node in reversed(path):
        terms = [term for rule, group in uses.pop(node, {}).items() for term in rule(group[::-1])]
        gradient = full((), 1) if node is loss else _total(terms)
        if _owner(node) in wanted:
            found[_owner(node)].append(gradient)
        for position, x in enumerate(node.inputs):
            if x in path and (rule := derivatives.rule(node.op, position)):
                uses[x][rule].append(Use(gradient, node, position))
    return [_total(found[x]) if x in found else full(x.shape, 0) for x in wrt]


def _differentiable_inputs(node: Tensor) -> list[Tensor]:
    return [x for position, x in enumerate(node.inputs) if derivatives.rule(node.op, position)]


def _owner(node: Tensor) -> Tensor:
    owner: Tensor = node.params[0] if node.op is ops.READ else node
    return owner


def _total(terms: list[Tensor]) -> Tensor:
    return functools.reduce(operator.add, terms)
