"""Every operation there is: its NumPy rule and its gradient, side by side.

Elementwise primitives take operands of one shape, and reductions act on the last axis. `Tensor`
composes everything else from these.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from minidreamer.autograd import functions as fn

if TYPE_CHECKING:
    from minidreamer.autograd.tensor import Tensor


class Use(NamedTuple):
    """One use of a tensor: the result that it went into, and the gradient of that result."""

    gradient: Tensor
    result: Tensor
    position: int


# Takes all uses of a tensor at one operand position, so that it can batch them, and yields terms
# of that tensor's gradient.
type Rule = Callable[[list[Use]], Iterator[Tensor]]


@dataclass(frozen=True, eq=False)
class Primitive:
    name: str
    forward: Callable[..., Any]  # (*arrays, *params) -> array
    rules: tuple[Rule | None, ...] = ()  # by operand; the last also serves any further ones

    def rule(self, position: int) -> Rule | None:
        return self.rules[min(position, len(self.rules) - 1)] if self.rules else None


def each(term: Callable[..., Tensor]) -> Rule:
    """A rule that takes the uses one by one: `term(gradient, result, *operands)`."""
    return lambda uses: (term(g, out, *out.inputs) for g, out, _ in uses)


def elementwise(
    name: str, forward: Callable[..., Any], *terms: Callable[..., Tensor] | None
) -> Primitive:
    return Primitive(name, forward, tuple(term and each(term) for term in terms))


def _sigmoid(x: Any) -> Any:
    return np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x)))


def _mix(x: Any) -> Any:
    """Chris Wellons's lowbias32 integer hash."""
    for shift, factor in MIX_ROUNDS:
        x = (x ^ (x >> np.uint32(shift))) * np.uint32(factor)
    return x ^ (x >> np.uint32(16))


def _uniform(*words: Any) -> Any:
    index, stream, low, high = (word.astype(np.uint32) for word in words)
    with np.errstate(over="ignore"):
        key = _mix(_mix(high) ^ low)
        bits = _mix(_mix(index + key) ^ _mix(_mix(stream + high) + low))
    return ((bits >> np.uint32(9)).astype(np.float32) + 0.5) * np.float32(2**-23)


MIX_ROUNDS = ((16, 0x7FEB352D), (15, 0x846CA68B))

ADD = elementwise("add", np.add, lambda g, *_: g, lambda g, *_: g)
SUB = elementwise("sub", np.subtract, lambda g, *_: g, lambda g, *_: -g)
MUL = elementwise("mul", np.multiply, lambda g, _, x, y: g * y, lambda g, _, x, y: g * x)
DIV = elementwise("div", np.divide, lambda g, _, x, y: g / y, lambda g, out, x, y: -g * out / y)
NEG = elementwise("neg", np.negative, lambda g, *_: -g)
EXP = elementwise("exp", np.exp, lambda g, out, x: g * out)
LOG = elementwise("log", np.log, lambda g, _, x: g / x)
SQRT = elementwise("sqrt", np.sqrt, lambda g, out, x: g * 0.5 / out)
TANH = elementwise("tanh", np.tanh, lambda g, out, x: g * (1 - out * out))
SIGMOID = elementwise("sigmoid", _sigmoid, lambda g, out, x: g * out * (1 - out))
LESS = elementwise("less", lambda x, y: (x < y).astype(x.dtype))
EQUAL = elementwise("equal", lambda x, y: (x == y).astype(x.dtype))
UNIFORM = elementwise("uniform", _uniform)
MAXIMUM = elementwise(
    "maximum",
    np.maximum,
    lambda g, _, x, y: fn.where(x < y, 0, g),
    lambda g, _, x, y: fn.where(x < y, g, 0),
)
WHERE = elementwise(
    "where",
    lambda test, x, y: np.where(test != 0, x, y),
    None,
    lambda g, _, test, x, y: fn.where(test, g, 0),
    lambda g, _, test, x, y: fn.where(test, 0, g),
)
# The value of its first operand, with the gradient going to its second, if there is one.
IDENTITY = elementwise("identity", lambda x, *_: x, None, lambda g, *_: g)


def _share_among_ties(g: Tensor, out: Tensor, x: Tensor) -> Tensor:
    ties = x.equal(out)
    return ties * (g / ties.sum(-1, keepdims=True))


SUM = Primitive(
    "sum", lambda x: x.sum(-1, keepdims=True), (each(lambda g, _, x: g.broadcast_to(x.shape)),)
)
MAX = Primitive("max", lambda x: x.max(-1, keepdims=True), (each(_share_among_ties),))


def _by_shape(uses: list[Use]) -> Iterator[list[Use]]:
    groups = defaultdict(list)
    for use in uses:
        groups[use.result.shape].append(use)
    return iter(groups.values())


def _weight_gradient(uses: list[Use]) -> Iterator[Tensor]:
    """One product for all the time steps at which a weight was used."""
    for group in _by_shape(uses):
        x = fn.concat([use.result.inputs[0] for use in group])
        g = fn.concat([use.gradient for use in group])
        if group[0].result.inputs[1].op is TRANSPOSE and x.ndim == 2:
            yield g.T.block_matmul(x).T  # laid out as the weight is
        else:
            yield x.T.block_matmul(g.swapaxes(0, -2)).swapaxes(0, -2)


def _matmul(x: Any, w: Any) -> Any:
    return np.swapaxes(np.swapaxes(x, 0, -2) @ w, 0, -2)


# [M, K] @ [K, N] -> [M, N], or in blocks [M, G, K] @ [G, K, N] -> [M, G, N]
MATMUL = Primitive(
    "matmul",
    _matmul,
    (each(lambda g, _, x, w: g.block_matmul(w.swapaxes(-1, -2))), _weight_gradient),
)


def _unbroadcast(uses: list[Use]) -> Iterator[Tensor]:
    for group in _by_shape(uses):
        shape, wide = group[0].result.inputs[0].shape, group[0].result.shape
        terms = [use.gradient for use in group]
        trailing = wide[len(wide) - len(shape) :]
        if len(wide) > len(shape):
            terms = [fn.concat([g.reshape(-1, *trailing) for g in terms]).sum(0)]
        stretched = tuple(axis for axis, size in enumerate(shape) if size != trailing[axis])
        yield from (g.sum(stretched, keepdims=True) for g in terms)


def _slice(x: Any, axis: int, picked: range) -> Any:
    stop = picked.stop if picked.stop >= 0 else None
    return x[(slice(None),) * axis + (slice(picked.start, stop, picked.step),)]


def _unslice(uses: list[Use]) -> Iterator[Tensor]:
    """Lay the slices' gradients side by side, so that T slices cost T and not T squared."""
    source = uses[0].result.inputs[0].shape
    pieces: dict[tuple[int, int, int], Tensor] = {}
    for g, out, _ in uses:
        axis, picked = out.params
        if picked.step < 0:
            g, picked = g.flip(axis), picked[::-1]
        if picked.step > 1:
            g = fn.dilate(g, axis, picked.step)
        span = (axis, picked[0], picked[-1] + 1)
        pieces[span] = pieces[span] + g if span in pieces else g
    layers: list[list[tuple[int, int, int]]] = []
    for span in sorted(pieces):
        for layer in layers:
            if layer[-1][0] == span[0] and layer[-1][2] <= span[1]:
                layer.append(span)
                break
        else:
            layers.append([span])
    for layer in layers:
        yield fn.scatter({span[1]: pieces[span] for span in layer}, layer[0][0], source)


def _unconcat(uses: list[Use]) -> Iterator[Tensor]:
    for g, out, position in uses:
        axis, edges = out.params
        yield g.slice(axis, range(edges[position], edges[position + 1]))


def _windows(x: Any, axis: int, size: int, step: int) -> Any:
    starts = range(0, x.shape[axis] - size + 1, step)
    return np.stack(tuple(_slice(x, axis, range(at, at + size)) for at in starts), axis)


RESHAPE = Primitive("reshape", np.reshape, (each(lambda g, _, x: g.reshape(*x.shape)),))
TRANSPOSE = Primitive(
    "transpose",
    np.transpose,
    (each(lambda g, out, x: g.transpose(*np.argsort(out.params[0]).tolist())),),
)
BROADCAST = Primitive("broadcast", np.broadcast_to, (_unbroadcast,))
SLICE = Primitive("slice", _slice, (_unslice,))
CONCAT = Primitive("concat", lambda *args: np.concatenate(args[:-2], args[-2]), (_unconcat,))
WINDOWS = Primitive(
    "windows", _windows, (each(lambda g, out, x: fn.fold(g, out.params[0], out.params[2])),)
)
# `fold` is composed of other primitives. This passes its value on, with a cheaper gradient.
FOLD = Primitive(
    "identity", IDENTITY.forward, (None, each(lambda g, out, *_: fn.windows(g, *out.params)))
)

# Sources, which have no operand to differentiate.
FULL = Primitive("full", lambda shape, value: np.broadcast_to(np.float32(value), shape))
CONSTANT = Primitive("constant", np.asarray)
INPUT = Primitive("input", np.asarray)  # an argument of a traced function
READ = Primitive("read", np.asarray)  # what a variable holds
COMPILED = Primitive("compiled", np.asarray)  # a result of a compiled function
