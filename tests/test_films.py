"""Films of MuJoCo bodies. Those that draw need a GL library, and skip without one."""

import os
import subprocess
import sys
from types import SimpleNamespace

import gymnasium
import mujoco
import numpy as np
import pytest
from PIL import Image

from minidreamer.config import Config
from minidreamer.diagnostics import video
from minidreamer.envs.body import Body
from toys import Cart

SLIDER = """<mujoco><worldbody>
<body><joint type="slide" axis="1 0 0"/><geom size="0.1"/></body>
</worldbody></mujoco>"""

DRAWING = """
import gc, sys
from pathlib import Path
from types import SimpleNamespace
import gymnasium, numpy as np

def make():
    view = {"width": 32, "height": 32, "default_camera_config": {"lookat": np.zeros(3)}}
    env = gymnasium.make("InvertedPendulum-v5", render_mode="rgb_array", **view)
    return gymnasium.wrappers.AddRenderObservation(env)

def seen(env):
    return np.stack([env.reset(seed=0)[0], *(env.step(np.ones(1))[0] for _ in range(2))])

try:
    plain = seen(kept := make())
except Exception:
    sys.exit(77)
from minidreamer.config import EnvSettings
from minidreamer.diagnostics.video import filming
from minidreamer.envs import make_env
from minidreamer.envs.contract import examine
from minidreamer.envs.origin import Origin

kept.close = lambda: None
with filming(SimpleNamespace(make_env=lambda: kept), Path(sys.argv[1]), {}) as env:
    assert np.array_equal(seen(env), plain)
assert plain.any() and np.array_equal(seen(kept), plain)

gc.disable()
examine(EnvSettings(), Origin(make))
env = make_env(EnvSettings(), make)
gc.collect()
assert np.array_equal(seen(env), plain)
"""


class Composed(Cart):
    """As a composer task through Shimmy: a new simulator at each reset, and no true render_fps."""

    metadata = {"render_fps": 10}  # noqa: RUF012
    dt = 0.01

    def __init__(self):
        super().__init__(length=12)
        self.reset()

    def reset(self, **arguments):
        self.model = mujoco.MjModel.from_xml_string(SLIDER)
        self.data = mujoco.MjData(self.model)
        return super().reset(**arguments)

    def step(self, action):
        self.data.qpos += 10
        return super().step(action)


def test_a_body_is_filmed_moving_at_its_real_speed_and_in_one_episode(tmp_path, monkeypatch):
    studio = SimpleNamespace(render=lambda q: np.full((4, 4, 3), q, "B"), close=lambda: None)
    monkeypatch.setattr(video, "Studio", lambda *_: studio)
    with video.filming(SimpleNamespace(make_env=Composed), tmp_path / "a.gif", {}) as env:
        for seed in range(2):
            env.reset(seed=seed)
            for _ in range(12):
                env.step(np.zeros(1, np.float32))
    film, shades = Image.open(tmp_path / "a.gif"), []
    for frame in range(film.n_frames):
        film.seek(frame)
        shades.append(film.convert("L").getpixel((0, 0)))
    assert shades == [0, 30, 60, 90, 120] and film.info["duration"] == 30


def test_readings_are_traced_to_a_simulator_that_each_reset_replaces():
    class Seen(Composed):
        def step(self, action):
            _, *rest = super().step(action)
            return np.r_[0, self.data.qpos, 0], *rest

    assert Body.of(Seen(), np.float32).readings("qpos") == [1]


@pytest.mark.skipif(sys.platform != "linux", reason="uses EGL")
def test_neither_a_film_nor_a_closed_copy_changes_what_an_environment_draws(tmp_path):
    command = [sys.executable, "-c", DRAWING, tmp_path / "a.webp"]
    variables = os.environ | {"MUJOCO_GL": "egl"}
    ended = subprocess.run(command, env=variables, capture_output=True, text=True)
    if ended.returncode == 77:
        pytest.skip("needs EGL")
    assert ended.returncode == 0, ended.stderr
    assert np.ptp(np.asarray(Image.open(tmp_path / "a.webp"))) > 50


def test_cartpole_is_filmed_with_no_screen_and_no_complaint(tmp_path, monkeypatch, capfd):
    for name in ("XDG_RUNTIME_DIR", "SDL_VIDEODRIVER", "DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    agent = SimpleNamespace(make_env=lambda **x: gymnasium.make("CartPole-v1", **x))
    agent.config = Config()
    with video.filming(agent, tmp_path / "a.webp", {}) as env:
        env.reset(seed=0)
    assert Image.open(tmp_path / "a.webp").size == (600, 400)
    assert not capfd.readouterr().err and "SDL_VIDEODRIVER" not in os.environ
