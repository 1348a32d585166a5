"""Time the very programs that training runs, each in a process of its own."""

import json
import math
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence

import numpy as np

from minidreamer.common.errors import UserError
from minidreamer.common.spec import Spec, Steps

IMAGE = (64, 64, 3)
MINIGRID = Spec(math.prod(IMAGE), 0, (7,), IMAGE)
# The preset and the environment's sizes of each benchmark.
WORKS = {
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


def run(names: Sequence[str], device: str = "cpu") -> dict[str, dict[str, float]]:
    for name in names:
        if name not in WORKS:
            raise UserError(f"Unknown benchmark {name!r}. Choose from {', '.join(WORKS)}.")
    from minidreamer.compiler.jit import backend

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
    """The best GFLOP/s in a large float32 product."""
    size = 2048 if device == "cpu" else 8192
    square = np.ones((size, size), np.float32)
    calls = _cpu_products(square) if device == "cpu" else [_cuda_product(square)]
    return 2 * size**3 / min(min(_times(call, seconds=1)) for call in calls) / 1e9


def _cpu_products(square: np.ndarray) -> list[Callable[[], object]]:
    """The compiler's own and BLAS's, since either may be the faster on a given processor."""
    from minidreamer import Variable, jit

    x, result, out = Variable(square), Variable(square), np.empty_like(square)
    return [jit(lambda: result.assign(x @ x)), lambda: np.matmul(square, square, out=out)]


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


def measure(name: str, device: str, started: float) -> dict[str, float]:
    from minidreamer.agent import Learner
    from minidreamer.compiler.cuda.schedule import Schedule
    from minidreamer.compiler.kernel import matrix_flop
    from minidreamer.config import Config, read_preset, resolve
    from minidreamer.config.pace import for_many_steps

    preset, spec = WORKS[name]
    config = resolve(read_preset(preset), for_many_steps(preset, Config()))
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
        call = lambda: learner.start_update(steps, latent, mask).result()  # noqa: E731
        program = learner.update_program(steps, latent, mask)
    call()
    first_call = time.time() - started
    seconds = statistics.median(_times(call, TIMING_SECONDS))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "seconds": seconds,
        "first_call_seconds": first_call,
        "parameters": learner.parameter_count,
        "gflop": matrix_flop(program.plan.steps) / 1e9,
        "peak_rss_mb": peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024),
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
