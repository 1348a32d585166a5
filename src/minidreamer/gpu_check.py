"""Check a real GPU: `python -m minidreamer.gpu_check`. It needs no simulator and no LLVM."""

import math
import sys
import time
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from minidreamer import bench, nn
from minidreamer.agent import Learner
from minidreamer.autograd import Generator, Tensor, grad, maximum, where
from minidreamer.common.errors import UserError
from minidreamer.common.spec import Batch, Spec, Steps
from minidreamer.compiler.jit import backend, jit
from minidreamer.config import Table, nest, read_preset, resolve
from minidreamer.nn.convolutions import convolve, convolve_transposed

EXACT, TF32 = 1e-4, 1e-2  # tolerances without and with matrix products
QUICK_LEARNER = {
    "world.deter": 32,
    "world.hidden": 32,
    "world.optimizer.rate": 2e-3,
    "behavior.discount": 0.5,
    "behavior.actor": [32],
    "behavior.critic": [32, 32],
    "behavior.actor_optimizer.rate": 2e-3,
    "behavior.critic_optimizer.rate": 2e-3,
}


class CheckError(Exception):
    """The GPU gave a wrong result."""


def kernels() -> str:
    """Each operation, rows of every kind, products in every orientation, convolutions, and NaN."""

    def operations(x: Tensor, y: Tensor) -> list[Tensor]:
        positive = y.exp()
        arithmetic = [x + y, x - y, x * y, x / positive, -x, positive, positive.log()]
        choices = [x < y, x.equal(maximum(x, y)), maximum(x, y), where(x < y, x, positive)]
        return [*arithmetic, positive.sqrt(), x.tanh(), x.sigmoid(), *choices]

    def rows(x: Tensor) -> list[Tensor]:
        broken = maximum((x - 3).log(), 0)
        sums = [nn.softmax(x), x.sum(0), x.max(1), x.square().sum(), x[..., :3].tanh().sum(-1)]
        return [*sums, x.exp().equal(x.exp().max(-1, keepdims=True)), nn.is_finite(broken)]

    def products(x: Tensor, w: Tensor) -> list[Tensor]:
        blocks, flat = x.block_matmul(w), x[:, 0] @ w[0]
        return [blocks, flat, *grad(blocks.square().sum() + flat.square().sum(), [x, w])]

    def convolutions(x: Tensor, w: Tensor) -> list[Tensor]:
        images, kernel = x.reshape(-1, 6, 10, 3), w[:, :16].reshape(4, 4, 3, -1)
        there_and_back = convolve_transposed(convolve(images, kernel, 2, 1), kernel, 2, 1)
        return [there_and_back, *grad(there_and_back.square().sum(), [x, w])]

    rng = np.random.default_rng(0)
    x, w = Tensor(rng.normal(size=(70, 3, 300))), Tensor(rng.normal(size=(3, 300, 17)))
    in_rows = max(_both_ways(operations, [x[0], x[1]], EXACT), _both_ways(rows, [x], EXACT))
    in_products = max(_both_ways(each, [x, w], TF32) for each in (products, convolutions))
    return f"largest errors {in_rows:.1e} in rows and {in_products:.1e} in products"


def noise() -> str:
    generator, twin = Generator(1), Generator(1)
    draw = jit(lambda: generator.next().uniform((1000,)), "cuda")
    first, second = draw().numpy(), draw().numpy()
    if np.array_equal(first, second):
        raise CheckError("two replays drew the same noise")
    _compare("noise", [first, second], [twin.next().uniform((1000,)).numpy() for _ in range(2)], 0)
    return "two replays differ, and both have the CPU's bits"


def updates() -> str:
    agents = {name: read_preset(name) for name in ("dreamerv3-1m", "points")}
    agents["default"] = nest({"behavior.cloning": 1})
    errors = (f"{update_error(table):.1e} in {name}" for name, table in agents.items())
    return f"largest errors {', '.join(errors)}"


def update_error(table: Table, tolerance: float = 5 * TF32) -> float:
    """The GPU's state after one update goes to the CPU, and both make the next."""
    config = resolve(table)
    image = (16, 16, 1) if config.world.latent == "points" else ()
    spec = Spec(14 + math.prod(image or [0]), 2, (3,), image, masked=True)
    gpu, cpu = (Learner(spec, config.world, config.behavior, device="cuda") for _ in range(2))
    steps = bench.random_steps(spec, length=5, batch=16)
    steps.readings[..., spec.mask] = steps.readings[..., spec.mask] > 0
    latent = np.zeros((16, gpu.latent_size), np.float32)
    gpu.track(Steps(*[column[0] for column in steps]))
    gpu.start_update(Batch(steps, latent)).result()
    cpu.load(gpu.state())  # it only runs eagerly, so its variables stay on the host
    _, metrics = gpu.start_update(Batch(steps, latent)).result()
    _, cpu_metrics = cpu.update(Batch(Steps(*map(Tensor, steps)), Tensor(latent)))
    # Where a gradient is only rounding error, Adam still takes a whole step, in either direction.
    for (name, weight), expected in zip(gpu.weights().items(), cpu.weights().values(), strict=True):
        _compare(name, weight, expected, max(tolerance, TF32))
    return max(_compare(name, metrics[name], x, tolerance) for name, x in cpu_metrics.items())


def learning(device: str = "cuda", count: int = 600) -> str:
    """Each step pays for an action near the two readings seen before it."""
    config, spec, batch = resolve(nest(QUICK_LEARNER)), Spec(2, 2), 32
    learner = Learner(spec, config.world, config.behavior, device=device)
    actor, rng = learner.actor(batch, explore=True), np.random.default_rng(0)
    misses = []
    for _ in range(count):
        readings = rng.uniform(-0.8, 0.8, (3, batch, 2)).astype(np.float32)
        actions, (first, terminal) = np.zeros_like(readings), np.zeros((2, 3, batch), np.float32)
        rewards, first[0] = np.zeros_like(first), 1
        for t in range(2):
            actions[t + 1], _ = actor(readings[t], actions[t], first[t])
            rewards[t + 1] = -np.square(actions[t + 1] - readings[t]).sum(-1)
        steps = Steps(readings, actions, rewards, first, terminal)
        for step in zip(*steps, strict=True):
            learner.track(Steps(*step))
        latent = np.zeros((batch, learner.latent_size), np.float32)
        learner.start_update(Batch(steps, latent)).result()
        misses.append(-rewards[1:].mean())
    before, after = np.mean(misses[:10]), np.mean(misses[-10:])
    summary = f"the squared miss went from {before:.2f} to {after:.2f} in {count} updates"
    if not after < before / 3:
        raise CheckError(summary)
    return summary


def speed() -> str:
    result = bench.run(["dreamerv3-1m"], "cuda")["dreamerv3-1m"]
    milliseconds, launches = result["seconds"] * 1e3, result["cuda_launches"]
    return f"a dreamerv3-1m update takes {milliseconds:.1f} ms, in {launches:,} launches"


def _both_ways(
    function: Callable[..., list[Tensor]], inputs: list[Tensor], tolerance: float
) -> float:
    """The largest error against NumPy, of the function compiled and of it run eagerly on CuPy."""
    with np.errstate(invalid="ignore"):
        expected = function(*inputs)
    compiled, eager = jit(function, "cuda")(*inputs), function(*[x.to("cuda") for x in inputs])
    return max(
        _compare(f"{way} result {n} of {function.__name__}", x, expected[n], tolerance, least=0)
        for way, results in (("compiled", compiled), ("eager", eager))
        for n, x in enumerate(results)
    )


def _compare(
    what: str, actual: ArrayLike, expected: ArrayLike, tolerance: float, least: float = 1
) -> float:
    """The largest difference, as a share of the largest expected value or else of `least`."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    error = float(np.abs(actual - expected).max() / max(np.abs(expected).max(), least))
    if not error <= tolerance:
        raise CheckError(f"{what} differs from the CPU's by {error:.2g}")
    return error


def main() -> int:
    try:
        backend("cuda")
    except UserError as error:
        print(error, file=sys.stderr)
        return 1
    failures = 0
    for check in (kernels, noise, updates, learning, speed):
        start = time.perf_counter()
        try:
            verdict, detail = "ok", check()
        except CheckError as error:
            verdict, detail, failures = "FAILED", str(error), failures + 1
        seconds = time.perf_counter() - start
        print(f"{check.__name__:<9}{verdict:<7}{seconds:4.0f} s  {detail}", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
