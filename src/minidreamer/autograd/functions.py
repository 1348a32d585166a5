"""Operations that join, cut and lay out tensors, or steer their gradients."""

import itertools
from collections.abc import Sequence

from numpy.lib.array_utils import normalize_axis_index

from minidreamer.autograd import primitives as ops
from minidreamer.autograd.tensor import Shape, Tensor, elementwise, full


def stop_gradient(x: Tensor) -> Tensor:
    return elementwise(ops.IDENTITY, x)


def straight_through(value: Tensor, surrogate: Tensor) -> Tensor:
    """`value` going forward; going backward, the gradient passes to `surrogate`."""
    return elementwise(ops.IDENTITY, value, surrogate)


def concat(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    shape = parts[0].shape
    axis = normalize_axis_index(axis, len(shape))
    if len({(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in parts}) > 1:
        raise ValueError(f"Cannot join shapes {[x.shape for x in parts]} along axis {axis}.")
    if len(parts) == 1:
        return parts[0].read()
    edges = (0, *itertools.accumulate(x.shape[axis] for x in parts))
    shape = (*shape[:axis], edges[-1], *shape[axis + 1 :])
    return Tensor.apply(ops.CONCAT, shape, parts, axis, edges)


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
    return Tensor.apply(ops.WINDOWS, shape, (x,), axis, size, step)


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
    return Tensor.apply(ops.FOLD, total.shape, (total, x), axis, size, step)
