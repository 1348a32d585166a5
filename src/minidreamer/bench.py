"""Time the very programs that training runs, each in a process of its own."""

import functools
import json
import math
import operator
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from minidreamer.agent import Learner
from minidreamer.autograd import Variable
from minidreamer.common.errors import UserError
from minidreamer.common.machine import peak_memory
from minidreamer.common.spec import Batch, Spec, Steps
from minidreamer.compiler import Program, jit
from minidreamer.compiler.cpu.pool import thread_count
from minidreamer.compiler.jit import backend
from minidreamer.compiler.kernel import matrix_flop
from minidreamer.config import Config, read_preset, resolve
from minidreamer.config.pace import for_many_steps

IMAGE = (64, 64, 3)
MINIGRID = Spec(math.prod(IMAGE), 0, (7,), IMAGE)
# The preset and the environment's sizes of each benchmark.
WORKS: dict[str, tuple[str | None, Spec]] = {
    "default": (None, Spec(17, 6)),
    "dreamerv3-1m": ("dreamerv3-1m", Spec(376, 17)),
    "dreamerv3-12m": ("dreamerv3-12m", Spec(376, 17)),
    "humanoid": ("humanoid", Spec(45, 17)),
    "act": ("humanoid", Spec(45, 17)),
    "dreamerv3-1m-pixels": ("dreamerv3-1m", Spec(math.prod(IMAGE), 17, (), IMAGE)),
    "planet": ("planet", MINIGRID),
    "planet-plan": ("planet", MINIGRID),
}
DECISIONS = ("act", "planet-plan")  # The others time an update.
TIMING_SECONDS = 3
FEWEST_CALLS = 5
RATE_WIDTH = 256  # of weights that stay in a core's own cache
RATE_PRODUCTS = 8


def run(names: Sequence[str], device: str = "cpu") -> dict[str, dict[str, float]]:
    for name in names:
        if name not in WORKS:
            raise UserError(f"Unknown benchmark {name!r}. Choose from {', '.join(WORKS)}.")

    backend(device)
    results = {}
    for name in names or WORKS:
        command = [sys.executable, "-m", __name__, name, device, str(time.time())]
        results[name] = json.loads(
            subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        )
    rate = matrix_rate(device)
    for result in results.values():
        result["matrix_gflops"] = rate
        result["matrix_share"] = result["gflop"] / result["seconds"] / rate
    return results


def matrix_rate(device: str) -> float:
    """The best GFLOP/s in float32 products, with the compiler's own or with BLAS's on a CPU."""
    if device != "cpu":
        square = _noise(8192, 8192)
        return _best_rate(_cuda_product(square), square, square)

    # Calls of a few milliseconds, inside the caches: among hundreds, some meet no disturbance.
    rows = _noise(4 * RATE_WIDTH * thread_count(), RATE_WIDTH)
    weights = _noise(RATE_WIDTH, RATE_WIDTH)
    x, w, result, out = Variable(rows), Variable(weights), Variable(rows), np.empty_like(rows)
    chain = jit(lambda: result.assign(functools.reduce(operator.matmul, [x] + [w] * RATE_PRODUCTS)))
    own = RATE_PRODUCTS * _best_rate(chain, rows, weights)
    with threadpool_limits(thread_count()):
        return max(own, _best_rate(lambda: np.matmul(rows, weights, out=out), rows, weights))


def _noise(rows: int, columns: int) -> np.ndarray:
    """Real data draws more power than ones do, which can lower the clock."""
    noise = np.random.default_rng(0).standard_normal((rows, columns), np.float32)
    return noise / np.float32(math.sqrt(columns))


def _best_rate(call: Callable[[], object], a: np.ndarray, b: np.ndarray) -> float:
    return 2 * len(a) * b.size / min(_times(call, seconds=1)) / 1e9


def _cuda_product(square: np.ndarray) -> Callable[[], object]:
    """A call that multiplies as compiled programs do, in TF32, and waits for the result."""
    from minidreamer.autograd.device import load_cupy
    from minidreamer.compiler.cuda.cublas import Branch
    from minidreamer.compiler.views import View

    cupy, branch, size = load_cupy(), Branch(), len(square)
    x, out = cupy.asarray(square), cupy.asarray(square)
    views = [View.whole(shape) for shape in ((size, 1, size), (1, size, size), (size, 1, size))]

    def call() -> None:
        branch.multiply(views, [x.data.ptr, x.data.ptr, out.data.ptr])
        cupy.cuda.runtime.deviceSynchronize()

    return call


def random_steps(spec: Spec, length: int, batch: int, seed: int = 0) -> Steps[np.ndarray]:
    """A batch [length, batch, ...] of noise, with an episode end about every fifty steps."""
    rng = np.random.default_rng(seed)
    ends = rng.random((length + 1, batch)) < 0.02
    readings = rng.standard_normal((length, batch, spec.numbers))
    actions = rng.uniform(-1, 1, (length, batch, spec.actions))
    columns = (readings, actions, rng.random((length, batch)), ends[:-1], ends[1:])
    steps: Steps[np.ndarray] = Steps(*[column.astype(np.float32) for column in columns])
    pixels = rng.integers(256, size=(length, batch, spec.pixels), dtype=np.uint8)
    return steps._replace(readings=np.dstack([steps.readings, pixels]) if spec.numbers else pixels)


def prepare(name: str, device: str) -> tuple[Learner, Program, Callable[[], object]]:
    """A benchmark's agent and program, and the call to time."""

    preset, spec = WORKS[name]
    config = resolve(read_preset(preset) if preset else {}, for_many_steps(preset, Config()))
    learner = Learner(spec, config.world, config.behavior, device=device)
    steps = random_steps(spec, config.replay.length, config.replay.batch)
    latent = np.zeros((config.replay.batch, learner.latent_size), np.float32)
    call: Callable[[], object]
    if name in DECISIONS:
        actor = learner.actor(1)
        inputs = steps.readings[0, :1], steps.action[0, :1], np.zeros(1, np.float32)
        call = lambda: actor(*inputs)  # noqa: E731
        program = actor.program
    else:
        learner.track(Steps(*[column[0] for column in steps]))
        mask = np.ones_like(steps.first) if config.replay.within_episodes else None
        call = lambda: learner.start_update(Batch(steps, latent, mask)).result()  # noqa: E731
        program = learner.update_program(Batch(steps, latent, mask))
    return learner, program, call


def measure(name: str, device: str, started: float) -> dict[str, float]:
    from minidreamer.compiler.cuda.schedule import Schedule

    learner, program, call = prepare(name, device)
    call()
    first_call = time.time() - started
    seconds = statistics.median(_times(call, TIMING_SECONDS))
    peak = peak_memory()
    return {
        "seconds": seconds,
        "first_call_seconds": first_call,
        "parameters": learner.parameter_count,
        "gflop": matrix_flop(program.plan.steps) / 1e9,
        "peak_rss_mb": peak / 1e6,
        "cuda_launches": Schedule(program.plan).launch_count,
    }


def _times(call: Callable[[], object], seconds: float) -> list[float]:
    times: list[float] = []
    stop = time.perf_counter() + seconds
    while len(times) < FEWEST_CALLS or time.perf_counter() < stop:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], sys.argv[2], float(sys.argv[3]))))
