"""Every operation there is, with its NumPy rule. `derivatives.py` has their gradients.

Elementwise primitives take operands of one shape, and reductions act on the last axis. `Tensor`
composes everything else from these.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

MIX_ROUNDS = ((16, 0x7FEB352D), (15, 0x846CA68B))


@dataclass(frozen=True, eq=False)
class Primitive:
    name: str
    forward: Callable[..., Any]  # (*arrays, *params) -> array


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


def _matmul(x: Any, w: Any) -> Any:
    return np.swapaxes(np.swapaxes(x, 0, -2) @ w, 0, -2)


def _slice(x: Any, axis: int, picked: range) -> Any:
    stop = picked.stop if picked.stop >= 0 else None
    return x[(slice(None),) * axis + (slice(picked.start, stop, picked.step),)]


def _windows(x: Any, axis: int, size: int, step: int) -> Any:
    starts = range(0, x.shape[axis] - size + 1, step)
    return np.stack(tuple(_slice(x, axis, range(at, at + size)) for at in starts), axis)


ADD = Primitive("add", np.add)
SUB = Primitive("sub", np.subtract)
MUL = Primitive("mul", np.multiply)
DIV = Primitive("div", np.divide)
NEG = Primitive("neg", np.negative)
EXP = Primitive("exp", np.exp)
LOG = Primitive("log", np.log)
SQRT = Primitive("sqrt", np.sqrt)
TANH = Primitive("tanh", np.tanh)
SIGMOID = Primitive("sigmoid", _sigmoid)
LESS = Primitive("less", lambda x, y: (x < y).astype(x.dtype))
EQUAL = Primitive("equal", lambda x, y: (x == y).astype(x.dtype))
UNIFORM = Primitive("uniform", _uniform)
MAXIMUM = Primitive("maximum", np.maximum)
WHERE = Primitive("where", lambda test, x, y: np.where(test != 0, x, y))
# The value of its first operand, with the gradient going to its second, if there is one.
IDENTITY = Primitive("identity", lambda x, *_: x)

SUM = Primitive("sum", lambda x: x.sum(-1, keepdims=True))
MAX = Primitive("max", lambda x: x.max(-1, keepdims=True))
# [M, K] @ [K, N] -> [M, N], or in blocks [M, G, K] @ [G, K, N] -> [M, G, N]
MATMUL = Primitive("matmul", _matmul)

RESHAPE = Primitive("reshape", np.reshape)
TRANSPOSE = Primitive("transpose", np.transpose)
BROADCAST = Primitive("broadcast", np.broadcast_to)
SLICE = Primitive("slice", _slice)
CONCAT = Primitive("concat", lambda *args: np.concatenate(args[:-2], args[-2]))
WINDOWS = Primitive("windows", _windows)
# `fold` is composed of other primitives. This passes its value on, with a cheaper gradient.
FOLD = Primitive("identity", IDENTITY.forward)

# Sources, which have no operand to differentiate.
FULL = Primitive("full", lambda shape, value: np.broadcast_to(np.float32(value), shape))
CONSTANT = Primitive("constant", np.asarray)
INPUT = Primitive("input", np.asarray)  # an argument of a traced function
READ = Primitive("read", np.asarray)  # what a variable holds
COMPILED = Primitive("compiled", np.asarray)  # a result of a compiled function
