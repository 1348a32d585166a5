"""Activations and other maths without state. Those that reduce act on the last axis."""

import math
from collections.abc import Sequence

import numpy as np

from minidreamer.autograd import Tensor, maximum, minimum, stop_gradient, where


def relu(x: Tensor) -> Tensor:
    return maximum(x, 0)


def silu(x: Tensor) -> Tensor:
    return x * x.sigmoid()


def softplus(x: Tensor) -> Tensor:
    return where(x > 0, x, 0) + (1 + (-abs(x)).exp()).log()


def symlog(x: Tensor) -> Tensor:
    """sign(x) ln(1 + |x|)"""
    size = (1 + abs(x)).log()
    return where(x > 0, size, -size)


def symexp(x: Tensor) -> Tensor:
    """The inverse of `symlog`."""
    size = abs(x).exp() - 1
    return where(x > 0, size, -size)


def is_finite(x: Tensor) -> Tensor:
    return abs(x) < math.inf


def _below_zero(logits: Tensor) -> Tensor:
    return logits - stop_gradient(logits.max(-1, keepdims=True))


def softmax(logits: Tensor) -> Tensor:
    weights = _below_zero(logits).exp()
    return weights * (1 / weights.sum(-1, keepdims=True))


def log_softmax(logits: Tensor) -> Tensor:
    logits = _below_zero(logits)
    return logits - logits.exp().sum(-1, keepdims=True).log()


def one_hot_argmax(x: Tensor) -> Tensor:
    """A one at the first of the largest entries."""
    countdown = Tensor(np.arange(x.shape[-1], 0, -1))
    return countdown.equal((x.equal(x.max(-1, keepdims=True)) * countdown).max(-1, keepdims=True))


def quantiles(x: Tensor, fractions: Sequence[float]) -> Tensor:
    """Like `numpy.quantile` over all entries, to 3e-8 of their range or better. No gradient.

    It needs no sort. Each round cuts the bracket of a wanted rank in 32 by counting, and shrinks
    it onto the entries inside, so outliers drop out at once and the result is usually exact.
    """
    x = stop_gradient(x).reshape(-1)
    positions = np.array(fractions) * (x.size - 1)
    ranks = Tensor(np.concatenate([np.floor(positions), np.ceil(positions)]))[:, None]
    low, high = (edge.broadcast_to(ranks.shape) for edge in (x.min(), x.max()))
    for _ in range(5):
        cuts = low + (high - low) * Tensor(np.arange(1, 32) / 32)  # [ranks, 31]
        passed = (x < cuts[..., None]).sum(-1) > ranks
        floor, ceiling = where(passed, low, cuts).max(-1), where(passed, cuts, math.inf).min(-1)
        low = where(x < floor[:, None], math.inf, x).min(-1, keepdims=True)
        high = minimum(high, where(x < ceiling[:, None], x, -math.inf).max(-1, keepdims=True))
    below, above = low.reshape(2, -1)
    return below + (above - below) * Tensor(positions % 1)
