"""Compiled programs give what eager NumPy gives."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from minidreamer import nn
from minidreamer.autograd import Generator, Tensor, Variable, grad, maximum, stack, stop_gradient
from minidreamer.compiler import jit
from minidreamer.compiler.cpu.native import host
from minidreamer.compiler.kernel import matrix_flop
from random_graphs import random_program

SEEDS = int(os.environ.get("RANDOM_GRAPHS", "60"))


def assert_close(actual, expected, tolerance=2e-4):
    expected = np.asarray(expected)
    scale = np.abs(expected).max()
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * scale + 1e-6)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_graphs(seed):
    function, inputs, variables = random_program(seed)
    twin, _, twin_variables = random_program(seed)
    compiled = jit(twin)
    for _ in range(2):
        for actual, expected in zip(compiled(*inputs), function(*inputs), strict=True):
            assert_close(actual, expected)
    for actual, expected in zip(twin_variables, variables, strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize(
    "setting",
    [{"MINIDREAMER_THREADS": "5"}, {"MINIDREAMER_THREADS": "1", "MINIDREAMER_CPU": "generic"}],
)
def test_other_machines(setting):
    tests = [f"{__file__}::test_random_graphs", f"{__file__}::test_products"]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests]
    result = subprocess.run(
        command, env=os.environ | setting | {"RANDOM_GRAPHS": "8"}, text=True, capture_output=True
    )
    assert result.returncode == 0, result.stdout


def test_vectors_of_sixteen_on_any_processor(monkeypatch):
    """LLVM splits what is too wide, so the code for AVX-512 can run here."""
    monkeypatch.setattr(host().target, "lanes", 16)
    for seed in range(3):
        test_random_graphs(seed)
    test_products(23, 2, 330, 40, transposed=True)
    test_products(23, 1, 70, 131, transposed=False)


@pytest.mark.parametrize(
    ("rows", "groups", "depth", "columns"),
    [
        (1, 1, 70, 131),
        (5, 3, 7, 9),
        (300, 1, 700, 33),
        (16, 8, 256, 160),
        (9, 1, 600, 512),
        (40, 1, 5000, 24),
        (23, 2, 330, 40),
        (7, 1, 5, 19),
    ],
)
@pytest.mark.parametrize("transposed", [False, True])
def test_products(rows, groups, depth, columns, transposed):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(rows, groups, depth)), rng.normal(size=(groups, depth, columns))
    if transposed:
        product = jit(lambda a, b: a.T.block_matmul(b.swapaxes(1, 2)))(a.T, b.swapaxes(1, 2))
    else:
        product = jit(Tensor.block_matmul)(Tensor(a), b)
    assert_close(product, np.einsum("mgk,gkn->mgn", a, b), 1e-5)


@pytest.mark.parametrize(
    ("name", "truth"),
    [
        ("exp", np.exp),
        ("log", np.log),
        ("tanh", np.tanh),
        ("sigmoid", lambda x: 1 / (1 + np.exp(-x))),
    ],
)
def test_series_are_accurate_and_keep_special_values(name, truth):
    sizes = np.r_[np.geomspace(1e-30, 80, 2000), 0, 200, 1e30, np.inf, np.nan]
    x = np.r_[sizes, -sizes].astype(np.float32)
    with np.errstate(all="ignore"):
        expected = truth(x.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(jit(lambda x: getattr(x, name)())(x), expected, rtol=1e-6)


def test_nan_survives_maxima():
    x = np.array([[1, np.nan, 3], [4, 5, 6]])
    largest, floored, finite = jit(lambda x: (x.max(-1), maximum(x, 2), nn.is_finite(x)))(x)
    np.testing.assert_array_equal(largest, [np.nan, 6])
    np.testing.assert_array_equal(floored, np.maximum(x, 2))
    np.testing.assert_array_equal(finite, np.isfinite(x))


def test_random_bits_are_the_same_as_eager():
    eager, traced = Generator(3), Generator(3)
    draw = jit(lambda: traced.next().uniform((37, 5)))
    for _ in range(3):
        np.testing.assert_array_equal(draw(), eager.next().uniform((37, 5)))


def test_variables_can_be_swapped_and_reversed():
    a, b, c = Variable(np.arange(50)), Variable(-np.arange(50)), Variable(np.arange(50))

    def shuffle():
        old = a.read()
        a.assign(b)
        b.assign(old)
        c.assign(c.flip(0) + 1)

    jit(shuffle)()
    np.testing.assert_array_equal([a, b, c], [-np.arange(50), np.arange(50), 50 - np.arange(50)])


def test_every_tile_reads_a_variable_before_any_assigns_it():
    scale, matrix = Variable(np.ones(128)), Variable(np.eye(128))

    def step(x):
        scaled = (x @ matrix) * scale
        scale.assign(scale + 1)
        return scaled

    np.testing.assert_array_equal(jit(step)(np.ones((640, 128))), 1)
    np.testing.assert_array_equal(scale, 2)


def test_eager_code_sees_what_compiled_code_assigned():
    count = Variable(0)
    before = count + 0
    step = jit(lambda: count.assign(count + 1))
    step()
    step()
    assert (float(before), float(count + 0)) == (0, 2)


def test_nested_arguments_and_static_values():
    function = jit(lambda pair, power: {"sum": pair["x"] ** power + pair["y"][0], "power": power})
    for power in (2, 3):
        result = function({"x": np.full(2, 2), "y": [Tensor(1)]}, power=power)
        assert result["power"] == power
        np.testing.assert_array_equal(result["sum"], [2**power + 1] * 2)


def test_reading_a_traced_value_raises():
    with pytest.raises(RuntimeError, match="traced"):
        jit(lambda x: x if x.sum() > 0 else -x)(np.ones(3))


def test_a_gradient_through_a_compiled_call_is_refused_and_not_zero():
    weight = Variable(2)
    result = jit(lambda: weight * weight)()
    with pytest.raises(ValueError, match="jit"):
        grad(result * weight, weight)
    assert float(grad(stop_gradient(result) * weight, weight)) == 4


def recurrence_plan(steps):
    cell = nn.GRUCell(5, 12, np.random.default_rng(0))

    def gradients(inputs, state):
        states = [state := cell(x, state) for x in inputs]
        return grad(stack(states).square().sum(), [inputs, *cell.parameters()])

    return jit(gradients).plan(np.zeros((steps, 4, 5)), np.zeros((4, 12)))


def test_work_grows_with_the_sequence_and_kernels_do_not():
    short, long = recurrence_plan(32), recurrence_plan(320)
    assert matrix_flop(long.steps) == 10 * matrix_flop(short.steps)
    assert sum(step.kernel is None for step in long.steps) == 2 * 320 + 1
    touched = [sum(np.prod(v.shape) for s in p.steps for v in s.views) for p in (short, long)]
    assert touched[1] < 10.5 * touched[0]
    assert len({s.kernel for s in long.steps}) == len({s.kernel for s in short.steps})


def test_a_damaged_cache_is_rebuilt(tmp_path):
    script = "import minidreamer as m; print(float(m.jit(lambda x: x.sum())(m.Tensor([1, 2]))))"

    def run():
        environment = os.environ | {"MINIDREAMER_CACHE": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)

    assert run() == "3.0\n"
    stored = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert stored
    for path, code in stored.items():
        path.write_bytes(code[:100])
    assert run() == "3.0\n"
    assert all(len(Path.read_bytes(path)) == len(code) for path, code in stored.items())
