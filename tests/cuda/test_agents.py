"""Every preset, a whole run and the GPU check."""

import re

import fake_cublas
import numpy as np
import nvrtc
import pytest

import minidreamer
from minidreamer import bench, gpu_check
from minidreamer.agent import Learner
from minidreamer.agent.assembly import make_chooser
from minidreamer.autograd import Generator
from minidreamer.common.spec import Batch, Spec
from minidreamer.compiler import jit
from minidreamer.compiler.cuda import source
from minidreamer.compiler.cuda.schedule import Schedule
from minidreamer.config import draft, nest, preset_names, read_preset, resolve

PRESETS = [name for name in preset_names() if name != "dreamerv3-12m"]  # the 1m, but wider
SMALL = {
    "world.deter": 16,
    "world.hidden": 12,
    "world.stoch": 4,
    "world.layers": 1,
    "world.bins": 15,
    "behavior.horizon": 2,
    "behavior.actor": [8],
    "behavior.critic": [8],
    "behavior.bins": 15,
}


def schedules(preset):
    """Of an update and of a policy step, at the preset's own sizes."""
    config, spec = resolve(read_preset(preset)), Spec(376, 17, (5,) * (preset == "discrete"))
    if config.env.pixels or preset == "points":
        spec = bench.MINIGRID
    learner = Learner(spec, config.world, config.behavior)
    update, generator, networks = learner.update, Generator(0), learner.networks
    planner = config.behavior.planner
    choose = make_chooser(networks, planner, config.behavior.discount, True, generator.counter)
    steps = bench.random_steps(spec, config.replay.length, config.replay.batch)
    latent = np.zeros((config.replay.batch, learner.latent_size))

    def act(*inputs):
        latent = networks.see(*inputs, noise := generator.next())
        return choose(latent, noise), latent

    acting = jit(act).plan(latent, steps.readings[0], steps.action[0], steps.first[0])
    bonus = steps.reward if config.replay.pays_bonus else None
    return Schedule(jit(update).plan(Batch(steps, latent, None, bonus))), Schedule(acting)


def module(*schedules):
    launches = [x for schedule in schedules for each in schedule.rounds for x in each.launches]
    return source.print_module([launch.tasks for launch in launches])[0]


@pytest.mark.parametrize("preset", PRESETS)
def test_every_kernel_compiles_for_the_oldest_gpu(preset):
    nvrtc.library()
    code = module(*schedules(preset))
    assert nvrtc.compile_source(code, "sm_75", "--Ofast-compile=max")[1] == ""


def test_the_launches_of_dreamerv3_are_few_and_lean():
    update, acting = schedules("dreamerv3-1m")
    assert update.launch_count < 2500
    ptx, _ = nvrtc.compile_source(module(acting), "sm_90")
    assert "ld.global" in ptx
    assert not re.search(r"\.local|ld\.global\.nc", ptx)  # no copied parameters, no stale reads


@pytest.mark.parametrize("preset", PRESETS)
def test_an_update_agrees_with_numpy(preset):
    gpu_check.update_error(draft(read_preset(preset), nest(SMALL)).table(), tolerance=1e-4)


def test_a_run_moves_between_devices(tmp_path):
    settings = {
        **{key: SMALL[key] for key in SMALL.keys() - {"world.stoch", "world.layers", "world.bins"}},
        "replay.batch": 4,
        "training.random_steps": 64,
        "training.steps_per_update": 32,
        "training.eval_episodes": 1,
        "training.eval_length": 5,
    }
    run = {"target": "Pendulum-v1", "steps": 128, "settings": settings}
    gpu, cpu = (minidreamer.train(**run, device=x, out=tmp_path / x) for x in ("cuda", "cpu"))
    observation, _ = gpu.make_env().reset(seed=0)
    np.testing.assert_allclose(gpu.policy()(observation), cpu.policy()(observation), atol=1e-3)

    config = tmp_path / "cpu" / "config.toml"
    config.write_text(config.read_text().replace('device = "cpu"', 'device = "cuda"'))
    assert minidreamer.resume(tmp_path / "cpu", steps=160).config.training.device == "cuda"


def test_the_gpu_check_passes_with_tf32_products(monkeypatch):
    monkeypatch.setattr(fake_cublas, "tf32", True)
    gpu_check.kernels()
    gpu_check.noise()


def test_the_matrix_rate_times_a_product(monkeypatch):
    calls = []
    monkeypatch.setattr(fake_cublas, "cublasSgemm_v2", lambda *call: calls.append(call[3:6]))
    bench._cuda_product(np.ones((8, 8), np.float32))()
    assert calls == [(8, 8, 8)]


@pytest.mark.parametrize("operation", source.EXPRESSIONS)
def test_the_gpu_check_fails_if_any_operation_is_off_by_a_thousandth(monkeypatch, operation):
    monkeypatch.setitem(
        source.EXPRESSIONS, operation, f"1.001f * ({source.EXPRESSIONS[operation]})"
    )
    with pytest.raises(gpu_check.CheckError):
        gpu_check.noise() if operation == "uniform" else gpu_check.kernels()


def test_the_gpu_check_fails_on_a_kernel_that_loses_nan(monkeypatch):
    monkeypatch.setitem(source.EXPRESSIONS, "maximum", "{0} > {1} ? {0} : {1}")  # loses NaN
    with pytest.raises(gpu_check.CheckError, match="compiled result 6 of rows"):
        gpu_check.kernels()


def test_the_gpu_checks_task_is_learned_but_not_at_once():
    gpu_check.learning("cpu")
    with pytest.raises(gpu_check.CheckError):
        gpu_check.learning("cpu", count=12)
