"""MuJoCo tasks from pixels. They need a GL library, and skip without one."""

from contextlib import closing

import gymnasium
import mujoco
import numpy as np
import pytest

from minidreamer import UserError
from minidreamer.config import EnvSettings
from minidreamer.envs import make_env
from minidreamer.envs.rendering import NoGL

# The camera looks down from 1 m with a right angle of view, so the picture spans ±1 m.
PUCK = """<mujoco><worldbody><camera pos="0 0 1" fovy="90"/>
<body><joint type="slide" axis="1 0 0"/><joint type="slide" axis="0 1 0"/>
<geom type="box" size="0.1 0.1 0.001" rgba="1 0 0 1"/></body></worldbody></mujoco>"""


class Puck(gymnasium.Env):
    """Each action is where it goes. As a composer task does, it builds a new model at a reset."""

    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (2,))

    def __init__(self):
        self.reset()

    def reset(self, *, seed=None, options=None):
        self.model = mujoco.MjModel.from_xml_string(PUCK)
        self.data = mujoco.MjData(self.model)
        return self.step([0, 0])[0], {}

    def step(self, action):
        self.data.qpos = action
        mujoco.mj_forward(self.model, self.data)
        return np.float32(action), 0.0, False, False, {}


def seen(**settings):
    try:
        return make_env(EnvSettings(pixels=True, **settings), Puck)
    except NoGL:
        pytest.skip("no GL library")


def place_in(picture):
    rows, columns = np.nonzero(picture[..., 0] > picture[..., 1])
    return np.array([columns.mean() + 0.5, len(picture) - rows.mean() - 0.5]) / len(picture) * 2 - 1


def test_the_picture_shows_where_things_are_whatever_other_copies_do():
    with closing(seen(image_size=32)) as env:
        for place in ([0.5, 0.25], [-0.25, -0.5]):
            assert env.reset()[0] in env.observation_space
            with closing(seen()) as other:
                other.reset()
            np.testing.assert_allclose(place_in(env.step(place)[0]), place, atol=0.04)


def test_a_task_with_no_picture_and_no_camera_is_refused():
    with pytest.raises(UserError, match="AddRenderObservation"):
        make_env(EnvSettings(id="Pendulum-v1", pixels=True))
