"""Operations on tensors that are composed from the primitives."""

import functools
import itertools
import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from minidreamer.autograd import primitives as ops
from minidreamer.autograd import tensor

if TYPE_CHECKING:
    from minidreamer.autograd.tensor import Operand, Shape, Tensor

common_shape = functools.lru_cache(4096)(np.broadcast_shapes)


@functools.lru_cache(4096)
def full(shape: Shape, value: float) -> Tensor:
    """One number in any shape. It takes no memory, and compiles to a literal."""
    data = ops.FULL.forward(shape, value)
    return tensor.Tensor.node(ops.FULL, shape, params=(float(value),), data=data)


def as_tensor(x: Operand) -> Tensor:
    if isinstance(x, tensor.Tensor):
        return x
    return full((), float(x)) if isinstance(x, Real) else tensor.Tensor(x)


def elementwise(op: ops.Primitive, *operands: Operand) -> Tensor:
    """Broadcast the operands against each other and apply `op`."""
    items = [x if isinstance(x, float | int) else as_tensor(x) for x in operands]
    shape = common_shape(*[x.shape for x in items if isinstance(x, tensor.Tensor)])
    inputs = [
        x.broadcast_to(shape) if isinstance(x, tensor.Tensor) else full(shape, x) for x in items
    ]
    return tensor.Tensor.apply(op, shape, inputs)


def where(test: Operand, yes: Operand, no: Operand) -> Tensor:
    return elementwise(ops.WHERE, test, yes, no)


def maximum(x: Operand, y: Operand) -> Tensor:
    return elementwise(ops.MAXIMUM, x, y)


def minimum(x: Operand, y: Operand) -> Tensor:
    return -maximum(-x, -y)


def stop_gradient(x: Tensor) -> Tensor:
    return elementwise(ops.IDENTITY, x)


def straight_through(value: Tensor, surrogate: Tensor) -> Tensor:
    """`value` going forward; going backward, the gradient passes to `surrogate`."""
    return elementwise(ops.IDENTITY, value, surrogate)


def matmul(x: Tensor, w: Tensor) -> Tensor:
    """NumPy's `@`."""
    if w.ndim == 1:
        return matmul(x, w[:, None])[..., 0]
    if w.ndim == 2:
        return x.reshape(-1, x.shape[-1]).block_matmul(w).reshape(*x.shape[:-1], w.shape[1])
    if x.ndim == 1:
        return matmul(x[None], w)[..., 0, :]
    batch = common_shape(x.shape[:-2], w.shape[:-2])
    x, w = (y.broadcast_to(batch + y.shape[-2:]).reshape(-1, *y.shape[-2:]) for y in (x, w))
    product = x.swapaxes(0, 1).block_matmul(w).swapaxes(0, 1)
    return product.reshape(*batch, *product.shape[1:])


def reduce(op: ops.Primitive, x: Tensor, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    shape = x.shape
    for axis in sorted(axes, reverse=True):
        x = _reduce_axis(op, x, axis)
    return x if keepdims else x.reshape(*[n for a, n in enumerate(shape) if a not in axes])


def _reduce_axis(op: ops.Primitive, x: Tensor, axis: int) -> Tensor:
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if size == 1:
        return x.read()
    if math.prod(after) == 1:
        rows = x.reshape(*before, size)
        return tensor.Tensor.apply(op, (*before, 1), (rows,)).reshape(*before, 1, *after)
    # A long column is reduced in runs first: more accurate, parallel, and kinder to the cache.
    run = math.gcd(size, 8 if size <= 512 else 32)
    if size > 64 and run > 1:
        runs = _reduce_axis(op, x.reshape(*before, size // run, run, *after), axis + 1)
        if size // run > 1024:
            return _reduce_axis(op, runs.reshape(*before, -1, *after), axis)
        x = runs
    columns = x.reshape(*before, -1, math.prod(after)).swapaxes(-1, -2)
    return _reduce_axis(op, columns, axis + 1).reshape(*before, 1, *after)


def index(x: Tensor, key: tuple[Any, ...]) -> Tensor:
    """Basic indexing, as one slice an axis and a reshape."""
    if not all(k is None or k is ... or isinstance(k, Integral | slice) for k in key):
        raise TypeError("Tensors take integers, slices, None and ... as indices.")
    unnamed = x.ndim - sum(k is not None and k is not ... for k in key)
    if unnamed < 0:
        raise IndexError(f"Too many indices for shape {x.shape}.")
    at = key.index(...) if ... in key else len(key)
    axis, shape = 0, []
    for item in (*key[:at], *[slice(None)] * unnamed, *key[at + 1 :]):
        if item is None:
            shape.append(1)
            continue
        picked: range | int = range(x.shape[axis])[item]
        if isinstance(picked, range):
            shape.append(len(picked))
        x = x.slice(axis, picked if isinstance(picked, range) else range(picked, picked + 1))
        axis += 1
    return x.reshape(*shape)


def concat(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    shape = parts[0].shape
    axis = normalize_axis_index(axis, len(shape))
    if len({(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in parts}) > 1:
        raise ValueError(f"Cannot join shapes {[x.shape for x in parts]} along axis {axis}.")
    if len(parts) == 1:
        return parts[0].read()
    edges = (0, *itertools.accumulate(x.shape[axis] for x in parts))
    shape = (*shape[:axis], edges[-1], *shape[axis + 1 :])
    return tensor.Tensor.apply(ops.CONCAT, shape, parts, axis, edges)


def stack(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    shape = parts[0].shape
    axis = normalize_axis_index(axis, len(shape) + 1)
    if len({x.shape for x in parts}) > 1:
        raise ValueError(f"Cannot stack shapes {[x.shape for x in parts]}.")
    if axis == len(shape):
        return concat([x[..., None] for x in parts], axis)
    return concat(parts, axis).reshape(*shape[:axis], len(parts), *shape[axis:])


def scatter(pieces: dict[int, Tensor], axis: int, shape: Shape) -> Tensor:
    """Zeros of `shape`, with each piece laid in from its position (rising) along `axis`."""

    def gap(size: int) -> list[Tensor]:
        return [full((*shape[:axis], size, *shape[axis + 1 :]), 0)] if size else []

    parts, end = [], 0
    for start, piece in pieces.items():
        parts += [*gap(start - end), piece]
        end = start + piece.shape[axis]
    return concat(parts + gap(shape[axis] - end), axis)


def dilate(x: Tensor, axis: int, step: int) -> Tensor:
    """Put `step - 1` zeros between neighbours along `axis`."""
    spread = stack([x] + [full(x.shape, 0)] * (step - 1), axis + 1)
    spread = spread.reshape(*x.shape[:axis], -1, *x.shape[axis + 1 :])
    return spread.slice(axis, range(spread.shape[axis] - step + 1))


def pad(x: Tensor, axis: int, before: int, after: int) -> Tensor:
    """Zeros at both ends of `axis`."""
    shape = (*x.shape[:axis], before + x.shape[axis] + after, *x.shape[axis + 1 :])
    return scatter({before: x}, axis, shape)


def windows(x: Tensor, axis: int, size: int, step: int) -> Tensor:
    """Overlapping runs of `size` entries, `step` apart: `axis` becomes [count, size]."""
    count, rest = divmod(x.shape[axis] - size + step, step)
    if count < 1 or rest or size % step:
        raise ValueError(f"Windows of {size}, {step} apart, do not tile {x.shape[axis]} entries.")
    shape = (*x.shape[:axis], count, size, *x.shape[axis + 1 :])
    return tensor.Tensor.apply(ops.WINDOWS, shape, (x,), axis, size, step)


def fold(x: Tensor, axis: int, step: int) -> Tensor:
    """The transpose of `windows`: lay the runs [count, size] `step` apart and add them up."""
    count, size = x.shape[axis : axis + 2]
    # Layer i holds the i-th `step` entries of every run, and lands i places further on.
    layers = [x.slice(axis + 1, range(start, start + step)) for start in range(0, size, step)]
    edges = sorted({i + end for i in range(len(layers)) for end in (0, count)})
    pieces = []
    for start, stop in itertools.pairwise(edges):
        covering = [(i, layer) for i, layer in enumerate(layers) if stop - count <= i <= start]
        terms = [layer.slice(axis, range(start - i, stop - i)) for i, layer in covering]
        pieces.append(sum(terms[1:], terms[0]))
    total = concat(pieces, axis).reshape(*x.shape[:axis], -1, *x.shape[axis + 2 :])
    return tensor.Tensor.apply(ops.FOLD, total.shape, (total, x), axis, size, step)
