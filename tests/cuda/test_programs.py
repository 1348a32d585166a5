"""The real back end, from the schedule to the captured graph, against eager NumPy."""

import os
import sys

import fake_cupy
import numpy as np
import pytest

from minidreamer import nn
from minidreamer.autograd import Generator, Tensor, Variable, concat, maximum, stack, where
from minidreamer.autograd.device import device_of
from minidreamer.compiler import DeviceError, jit
from minidreamer.compiler.cuda import cublas
from minidreamer.compiler.cuda.schedule import Schedule
from pictures import every_convolution
from random_graphs import random_program


def normal(*shape, seed=0):
    return Tensor(np.random.default_rng(seed).normal(size=shape))


def assert_close(actual, expected, tolerance=2e-4):
    for x, y in zip(actual, expected, strict=True):
        scale = np.abs(y.numpy()[np.isfinite(y.numpy())]).max(initial=1e-3)
        np.testing.assert_allclose(x.numpy(), y.numpy(), tolerance, tolerance * scale, strict=True)


def check(function, *inputs):
    """Returns the number of launches."""
    compiled = jit(function, "cuda")
    with np.errstate(all="ignore"):
        assert_close(compiled(*inputs), function(*inputs))
    return compiled.program(*inputs).schedule.launch_count


@pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_GRAPHS", 12))))
def test_random_graphs(seed):
    function, inputs, variables = random_program(seed)
    twin, _, twin_variables = random_program(seed)
    compiled = jit(function, "cuda")
    for _ in range(2):
        assert_close(compiled(*inputs), twin(*inputs))
        assert_close(variables, twin_variables)


@pytest.mark.parametrize("seed", range(8))
def test_random_graphs_run_eagerly_on_the_device(seed):
    function, inputs, variables = random_program(seed)
    twin, _, twin_variables = random_program(seed)
    for variable in variables:
        variable.move("cuda")
    results = function(*[x.to("cuda") for x in inputs])
    assert device_of(results[0].array()) == "cuda"
    assert_close([*results, *variables], [*twin(*inputs), *twin_variables])


def test_convolutions_and_their_gradients():
    function, images = every_convolution(), normal(3, 8, 12, 3)
    check(function, images)
    assert_close(function(images.to("cuda")), every_convolution()(images))


def test_reductions_of_every_width_and_direction():
    shapes = [(1, 5000), (3, 700), (5, 100), (9, 33), (300, 2), (67, 45), (1100, 257)]
    check(
        lambda *xs: [y for x in xs for y in (nn.softmax(x), x.sum(0), x.max(0), x.T.max(-1))],
        *[normal(*shape) for shape in shapes],
    )


def test_nan_and_infinity_are_as_in_numpy():
    def function(x):
        pair = x[:, None], x[None]
        unary = [x.exp(), x.log(), x.sqrt(), x.tanh(), x.sigmoid(), nn.is_finite(x), x * np.inf]
        binary = [maximum(*pair), pair[0] < pair[1], pair[0].equal(pair[1]), where(*pair, -2)]
        return [*unary, *binary, (pair[0] / pair[1]).max(-1), (x[1:] + np.nan).max()]

    check(function, Tensor([np.nan, np.inf, -np.inf, 0, -1, 2, -100]))


def test_noise_has_numpys_bits_across_a_carry():
    generator, twin = Generator(0), Generator(0)
    draw = jit(lambda: generator.next().uniform((40, 33)), "cuda")
    for each in (generator, twin):
        each.counter.assign(np.array([2**24 - 1, 5]))
    for _ in range(3):
        np.testing.assert_array_equal(draw().numpy(), twin.next().uniform((40, 33)).numpy())


@pytest.mark.parametrize("groups", [1, 3])
def test_products_in_every_orientation(groups):
    def function(x, w):
        results = []
        for m, k, n in np.ndindex(2, 2, 2):
            m, k, n = 1 + 4 * m, 1 + 5 * k, 1 + 6 * n
            lefts = x[:m, :, :k], x[:k, :, :m].T, x[:m, :1, :k].broadcast_to((m, groups, k))
            rights = w[:, :k, :n], w[:, :n, :k].swapaxes(1, 2), w[0, :k, :n][None]
            products = [
                a.block_matmul(b.broadcast_to((groups, k, n))) for a in lefts for b in rights
            ]
            results.append(concat(products, -1))  # each is written into a wider matrix
        return results

    check(function, normal(8, groups, 9), normal(groups, 10, 8, seed=1))


def test_steps_that_keep_to_their_rows_share_a_launch():
    def function(x):
        return [nn.softmax(nn.softmax(x).reshape(64, 8, 32)).reshape(64, 256) - x]

    x = normal(64, 256)
    assert len(jit(function).plan(x).steps) == 3
    assert check(function, x) == 1


@pytest.mark.parametrize("cross", [lambda y: y.T, lambda y: y[::-1], lambda y: y[:1]])
def test_steps_that_read_other_rows_do_not(cross):
    assert check(lambda x: [nn.softmax(cross(nn.softmax(x)) + x)], normal(256, 256)) == 2


def test_a_variable_is_read_by_all_blocks_before_it_is_overwritten():
    state, twin = (Variable(normal(256, 256).numpy()) for _ in range(2))

    def step(variable):
        variable.assign(variable.T + variable[::-1].tanh())

    jit(step, "cuda")(state)
    step(twin)
    assert_close([state], [twin])


def test_a_launch_is_split_at_the_parameter_limit():
    inputs = [normal(3, seed=seed) for seed in range(300)]
    assert check(lambda *xs: [stack([x.exp() for x in xs])], *inputs) > 1


def test_runs_and_eager_operations_see_each_other_in_order():
    total = Variable(np.zeros(3))
    program = jit(lambda x: total.assign(total * 10 + x), "cuda").program(np.zeros(3))
    before = total.read()
    program.start([np.full(3, 1)])
    program.start([np.full(3, 2)])
    total.assign(total + 100)
    program.start([np.full(3, 3)])
    assert total.numpy().tolist() == [1123] * 3
    assert before.numpy().tolist() == [0] * 3


def test_device_tensors_may_be_arguments_and_constants():
    x, constant = normal(4).to("cuda"), normal(4, seed=1).to("cuda")
    assert_close([jit(lambda x: x * constant, "cuda")(x)], [x * constant])


def test_a_function_with_no_work_runs():
    assert jit(lambda: None, "cuda")() is None
    assert Schedule(jit(lambda x: None).plan(normal(2))).launch_count == 0


@pytest.mark.parametrize(("first", "second"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_a_variable_stays_with_its_first_program(first, second):
    variable = Variable([1, 2])
    double = jit(lambda: variable * 2, first)
    double()
    with pytest.raises(DeviceError, match=f"compiled for '{first}'"):
        jit(lambda: variable * 3, second)()
    variable.assign(np.array([3, 4]))
    assert double().numpy().tolist() == [6, 8]


def test_what_does_not_fit_is_refused(monkeypatch):
    with pytest.raises(TypeError, match="float32"):
        jit(lambda x: x + 1, "cuda")(Variable([1], np.float64))
    with pytest.raises(DeviceError, match="8 GB"):
        jit(lambda x: x[:, None] * x, "cuda")(normal(50_000))
    compiled = jit(lambda x: x + 1, "cuda")
    monkeypatch.setattr(fake_cupy, "empty", failing(MemoryError()))
    with pytest.raises(DeviceError, match="no room"):
        compiled(normal(2))


def failing(error):
    def function(*_):
        raise error

    return function


def test_without_cupy_the_message_gives_the_fix(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(DeviceError, match=r"needs CuPy.*\.\[cuda\]"):
        jit(abs, "cuda")


@pytest.mark.parametrize(
    ("driver", "message"),
    [
        (0, "no NVIDIA driver"),
        (11080, "for CUDA 11.*Update the driver, or"),
        (12040, r"for CUDA 12.*pip install 'cupy-cuda12x\[ctk\]'"),
        (13010, "NoDevice.*nvidia-smi"),
    ],
)
def test_without_a_device_the_message_gives_the_fix(monkeypatch, driver, message):
    monkeypatch.setattr(fake_cupy.runtime, "driverGetVersion", lambda: driver)
    monkeypatch.setattr(fake_cupy.runtime, "getDeviceCount", failing(RuntimeError("NoDevice")))
    with pytest.raises(DeviceError, match=f"{message}.*--device cpu"):
        jit(abs, "cuda")


def test_without_cublas_the_message_gives_the_fix(monkeypatch):
    monkeypatch.setattr(cublas, "library", failing(RuntimeError("not found\nsearched: ...")))
    with pytest.raises(DeviceError, match=r"cuBLAS \(not found\).*pip install"):
        jit(abs, "cuda")
