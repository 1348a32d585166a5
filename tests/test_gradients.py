"""Gradients against finite differences, and values against NumPy, in float64."""

import numpy as np
import pytest

from minidreamer import nn
from minidreamer.autograd import (
    Tensor,
    Variable,
    concat,
    derivatives,
    grad,
    maximum,
    stack,
    stop_gradient,
    straight_through,
    where,
)
from minidreamer.autograd.gradient import ancestors
from minidreamer.nn.convolutions import convolve, convolve_transposed
from pictures import plain_convolution, plain_transposed_convolution


def same(function):
    return function, function


# name: (shapes of the operands, the function of tensors, the same of arrays)
CASES = {
    "arithmetic": ([(3, 4), (4,)], *same(lambda x, y: -x * y + x / (y * y + 1) - y)),
    "broadcast": ([(2, 1, 4), (3, 1), ()], *same(lambda x, y, z: x * y + z * x + y)),
    "powers": ([(5,)], *same(lambda x: x**3 + (x * x + 1) ** -2 + (x * x + 1) ** 0.5 + abs(x))),
    "exp": ([(5,)], Tensor.exp, np.exp),
    "log": ([(5,)], lambda x: abs(x).log(), lambda x: np.log(abs(x))),
    "sqrt": ([(5,)], lambda x: abs(x).sqrt(), lambda x: np.sqrt(abs(x))),
    "tanh": ([(5,)], Tensor.tanh, np.tanh),
    "sigmoid": ([(5,)], Tensor.sigmoid, lambda x: 1 / (1 + np.exp(-x))),
    "softplus": ([(5,)], nn.softplus, lambda x: np.logaddexp(x, 0)),
    "symlog": ([(5,)], lambda x: nn.symexp(nn.symlog(x)), lambda x: x),
    "softmax": ([(3, 5)], nn.softmax, lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True)),
    "maximum": ([(9,), (9,)], maximum, np.maximum),
    "clip": ([(20,)], *same(lambda x: x.clip(-0.5, 0.25))),
    "where": (
        [(9,), (9,)],
        lambda x, y: where(x <= y, x * y, y),
        lambda x, y: np.where(x <= y, x * y, y),
    ),
    "sum": (
        [(3, 4, 5)],
        *same(lambda x: x.sum((0, 2), keepdims=True) + x.sum(1)[:, None] + x.sum()),
    ),
    "long sum": ([(40_000, 2)], *same(lambda x: x.sum(0))),
    "max": ([(80, 4)], *same(lambda x: x.max(0) + x.min(-1, keepdims=True))),
    "matmul": ([(2, 3, 4), (4, 5)], *same(lambda x, w: x @ w)),
    "vectors": ([(4,), (2, 4, 4)], *same(lambda v, w: v @ w @ v)),
    "blocks": ([(2, 3, 4), (5, 1, 4, 2)], *same(lambda x, w: x @ w)),
    "recurrence": (
        [(2, 3), (3, 3), (3,)],
        *same(lambda x, w, b: ((x @ w + b) @ w + b)[:1] @ w + b),
    ),
    "transpose": ([(2, 3, 4)], *same(lambda x: x.transpose(1, 2, 0).reshape(6, -1).T)),
    "index": (
        [(4, 5, 6)],
        *same(lambda x: x[1, ::-2, None, 1::3] * x[-1, 0, :2] + x[..., 0, 0][:2]),
    ),
    "windows": ([(9,)], *same(lambda x: x[:-2] * x[1:-1] + x[2:] * x[2:])),
    "concat": (
        [(2, 3), (2, 1)],
        lambda x, y: concat([x, y, x], 1),
        lambda x, y: np.hstack([x, y, x]),
    ),
    "stack": (
        [(2, 3)],
        lambda x: stack([stack([x, -x], -1)] * 2),
        lambda x: np.stack([np.stack([x, -x], -1)] * 2),
    ),
    "convolution": (
        [(2, 6, 4, 3), (4, 4, 3, 2)],
        lambda x, kernel: convolve(x, kernel, 2, 1),
        lambda x, kernel: plain_convolution(x, kernel, 2, 1),
    ),
    "transposed convolution": (
        [(2, 3, 2, 2), (4, 4, 3, 2)],
        lambda x, kernel: convolve_transposed(x, kernel, 2, 1),
        lambda x, kernel: plain_transposed_convolution(x, kernel, 2, 1),
    ),
    "surrogate": ([(5,)], lambda x: straight_through(stop_gradient(x) * x, x * x), np.square),
}


def operands(name):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape) for shape in CASES[name][0]]


@pytest.mark.parametrize("name", CASES)
def test_value_and_gradient(name):
    (_, function, truth), arrays, rng = CASES[name], operands(name), np.random.default_rng(1)
    tensors = [Tensor(x, np.float64) for x in arrays]
    result = function(*tensors)
    assert result.shape == truth(*arrays).shape
    np.testing.assert_allclose(result, truth(*arrays), rtol=1e-9)

    projection = rng.normal(size=result.shape)
    gradients = grad((result * Tensor(projection, np.float64)).sum(), tensors)
    for position, gradient in enumerate(gradients):
        nudge = 1e-6 * rng.normal(size=arrays[position].shape)
        above, below = (
            truth(*[x + sign * nudge if i == position else x for i, x in enumerate(arrays)])
            for sign in (1, -1)
        )
        change = ((above - below) * projection).sum() / 2
        assert (gradient.numpy() * nudge).sum() == pytest.approx(change, rel=1e-5)


def test_the_cases_cover_every_differentiable_primitive():
    results = [case[1](*map(Tensor, operands(name))) for name, case in CASES.items()]
    used = {node.op for node in ancestors(results, lambda node: node.inputs)}
    assert [op.name for op in derivatives.RULES if op not in used] == []


def test_gradients_can_be_differentiated_again():
    x = Tensor(0.5)
    assert float(grad(grad(x.exp() * x, x), x)) == pytest.approx(2.5 * np.exp(0.5))


def test_stopped_and_unused_tensors_get_no_gradient():
    x, unused = Tensor([1, 2]), Tensor([3])
    gradients = grad((x * stop_gradient(x)).sum(), [x, unused])
    assert [g.numpy().tolist() for g in gradients] == [[1, 2], [0]]


def test_a_result_keeps_the_value_that_a_variable_had():
    weight = Variable(3)
    loss = weight * weight
    weight.assign(10)
    assert (float(loss), float(grad(loss, weight))) == (9, 6)


def test_gradients_stay_finite_where_functions_saturate():
    x = Tensor([-100, 0, 100])
    np.testing.assert_allclose(grad(x.sigmoid().sum(), x), [0, 0.25, 0], atol=1e-30)
    np.testing.assert_allclose(grad(nn.softplus(x).sum(), x), [0, 0.5, 1], atol=1e-30)
    np.testing.assert_allclose(grad(nn.symlog(x).sum(), x), [1 / 101, 1, 1 / 101], rtol=1e-6)
