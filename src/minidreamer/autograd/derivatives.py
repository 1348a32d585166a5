"""The gradient of each primitive."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from minidreamer.autograd import functions as fn
from minidreamer.autograd import primitives as ops
from minidreamer.autograd.tensor import Tensor, where


class Use(NamedTuple):
    """One use of a tensor: the result that it went into, and the gradient of that result."""

    gradient: Tensor
    result: Tensor
    position: int


# Takes all uses of a tensor at one operand position, so that it can batch them, and yields terms
# of that tensor's gradient.
type Rule = Callable[[list[Use]], Iterator[Tensor]]


def rule(op: ops.Primitive, position: int) -> Rule | None:
    """For the operand at that position, if any gradient reaches it."""
    rules = RULES.get(op)
    return rules[min(position, len(rules) - 1)] if rules else None


def _each(*terms: Callable[..., Tensor] | None) -> list[Rule | None]:
    """Rules that take the uses one by one: `term(gradient, result, *operands)`."""

    def one_by_one(term: Callable[..., Tensor]) -> Rule:
        return lambda uses: (term(g, out, *out.inputs) for g, out, _ in uses)

    return [term and one_by_one(term) for term in terms]


def _share_among_ties(g: Tensor, out: Tensor, x: Tensor) -> Tensor:
    ties = x.equal(out)
    return ties * (g / ties.sum(-1, keepdims=True))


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
        if group[0].result.inputs[1].op is ops.TRANSPOSE and x.ndim == 2:
            yield g.T.block_matmul(x).T  # laid out as the weight is
        else:
            yield x.T.block_matmul(g.swapaxes(0, -2)).swapaxes(0, -2)


def _unbroadcast(uses: list[Use]) -> Iterator[Tensor]:
    for group in _by_shape(uses):
        shape, wide = group[0].result.inputs[0].shape, group[0].result.shape
        terms = [use.gradient for use in group]
        trailing = wide[len(wide) - len(shape) :]
        if len(wide) > len(shape):
            terms = [fn.concat([g.reshape(-1, *trailing) for g in terms]).sum(0)]
        stretched = tuple(axis for axis, size in enumerate(shape) if size != trailing[axis])
        yield from (g.sum(stretched, keepdims=True) for g in terms)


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


# By operand. The last rule also serves any further ones.
RULES: dict[ops.Primitive, list[Rule | None]] = {
    ops.ADD: _each(lambda g, *_: g, lambda g, *_: g),
    ops.SUB: _each(lambda g, *_: g, lambda g, *_: -g),
    ops.MUL: _each(lambda g, _, x, y: g * y, lambda g, _, x, y: g * x),
    ops.DIV: _each(lambda g, _, x, y: g / y, lambda g, out, x, y: -g * out / y),
    ops.NEG: _each(lambda g, *_: -g),
    ops.EXP: _each(lambda g, out, x: g * out),
    ops.LOG: _each(lambda g, _, x: g / x),
    ops.SQRT: _each(lambda g, out, x: g * 0.5 / out),
    ops.TANH: _each(lambda g, out, x: g * (1 - out * out)),
    ops.SIGMOID: _each(lambda g, out, x: g * out * (1 - out)),
    ops.MAXIMUM: _each(
        lambda g, _, x, y: where(x < y, 0, g), lambda g, _, x, y: where(x < y, g, 0)
    ),
    ops.WHERE: _each(
        None, lambda g, _, test, *__: where(test, g, 0), lambda g, _, test, *__: where(test, 0, g)
    ),
    ops.IDENTITY: _each(None, lambda g, *_: g),
    ops.SUM: _each(lambda g, _, x: g.broadcast_to(x.shape)),
    ops.MAX: _each(_share_among_ties),
    ops.MATMUL: [*_each(lambda g, _, x, w: g.block_matmul(w.swapaxes(-1, -2))), _weight_gradient],
    ops.RESHAPE: _each(lambda g, _, x: g.reshape(*x.shape)),
    ops.TRANSPOSE: _each(lambda g, out, x: g.transpose(*np.argsort(out.params[0]).tolist())),
    ops.BROADCAST: [_unbroadcast],
    ops.SLICE: [_unslice],
    ops.CONCAT: [_unconcat],
    ops.WINDOWS: _each(lambda g, out, x: fn.fold(g, out.params[0], out.params[2])),
    ops.FOLD: _each(None, lambda g, out, *_: fn.windows(g, *out.params)),
}
