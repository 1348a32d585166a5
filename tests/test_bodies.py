from contextlib import closing

import gymnasium
import mujoco
import numpy as np
import pytest

import minidreamer
from minidreamer import Tensor, UserError, nn
from minidreamer.config import EnvSettings
from minidreamer.envs import make_env, rendering
from minidreamer.envs.body import Body
from minidreamer.envs.mirror import anatomy_of
from minidreamer.envs.observations import Observations
from minidreamer.world.encoders import LimbEncoder


def made(name, selection="all"):
    env = make_env(EnvSettings(id=name))
    return env, Body.of(env, Observations(env.observation_space, selection).encode)


def played(env, steps):
    """Observations, true poses, and the bodies that the simulator has on the floor."""
    env.reset(seed=3)
    env.action_space.seed(3)
    model, data, rows = env.unwrapped.model, env.unwrapped.data, []
    for _ in range(steps):
        observation = env.step(env.action_space.sample())[0]
        mujoco.mj_forward(model, data)
        touching = {model.geom_bodyid[c.geom2] for c in data.contact if c.geom1 == 0}
        rows.append((observation, data.qpos.copy(), touching, data.xpos[1, 2]))
    return map(np.array, zip(*rows, strict=True))


@pytest.mark.parametrize(
    ("name", "blocks"),
    [
        ("Humanoid-v4", [(0, 22), (22, 45), (55, 185), (191, 269), (275, 292), (298, 376)]),
        ("Humanoid-v5", [(0, 22), (22, 45), (45, 175), (175, 253), (253, 270), (270, 348)]),
    ],
)
def test_a_humanoids_readings_are_found_and_grouped(name, blocks):
    _, body = made(name)
    quantities = ("qpos", "qvel", "cinert", "cvel", "qfrc_actuator", "cfrc_ext")
    assert [body.readings(each) for each in quantities] == [[*range(*x)] for x in blocks]
    assert body.parts == ["root", "torso", "right leg", "left leg", "right arm", "left arm"]
    assert body.readings("qpos", part="root") == [0, 1, 2, 3, 4]
    assert body.readings("qpos", "qvel", part="left arm") == [19, 20, 21, 42, 43, 44]
    assert len(body.readings(part="right leg")) == 3 * 4 + 3 * 22  # 4 joints and 3 bodies
    assert body.pairs == [("left leg", "right leg"), ("left arm", "right arm")]
    names = [body.name(body.sources[index]) for index in (0, 5, 27, 44)]
    assert names == ["root height", "abdomen_z", "root yaw velocity", "left_elbow velocity"]


def test_readings_are_found_in_any_order():
    env = gymnasium.make("Hopper-v5")
    env = gymnasium.wrappers.TransformObservation(env, lambda x: x[::-1], None)
    body = Body.of(env, np.float32)
    assert body.readings("qpos", part="leg") == [6, 7, 8]
    assert Body.of(gymnasium.make("Pendulum-v1"), np.float32) is None


@pytest.mark.parametrize("name", ["Humanoid-v4", "Humanoid-v5"])
def test_a_mirrored_step_is_the_mirror_image_of_the_step(name):
    env, body = made(name)
    env, model, (readings, actions, *_) = env.unwrapped, env.unwrapped.model, anatomy_of(body)
    model.joint("left_knee").stiffness = model.joint("right_knee").stiffness
    model.joint("left_hip_y").armature = model.joint("right_hip_y").armature
    mujoco.mj_setConst(model, env.data)

    def step(observation, action):
        env.reset()
        env.set_state(np.r_[0, 0, observation[:22]], observation[22:45])
        return env.step(action)[0]

    observations, *_ = played(env, 30)
    assert observations[:, -78:].any()  # The forces of contacts are put to the test too.
    for observation in observations:
        action = env.action_space.sample()
        expected = readings(step(observation, action))
        got = step(readings(observation), actions(action))
        np.testing.assert_allclose(got, expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("kind", ["limbs", "mixed_limbs"])
def test_left_and_right_limbs_share_their_encoders(kind):
    body, rng = made("Humanoid-v5")[1], np.random.default_rng(0)
    anatomy = anatomy_of(body)
    encoder = LimbEncoder(anatomy, 2, nn.Layers(128, nn.RMSNorm, rng), kind == "mixed_limbs")
    encoder.fuse = lambda codes: codes

    def codes(readings):
        """Of the trunk, the left and right leg, and the left and right arm."""
        return encoder(Tensor(readings[None])).numpy().reshape(5, -1)

    readings = rng.standard_normal(348)
    before = codes(readings)
    np.testing.assert_allclose(codes(anatomy.readings(readings))[[2, 1, 4, 3]], before[1:], 1e-4)
    readings[body.readings(part="right leg")] += 1
    changed = (codes(readings) != before).any(1)
    assert changed.tolist() == [False, kind == "mixed_limbs", True, False, False]


def test_a_body_aware_agent_is_stored_whole(tmp_path):
    settings = {"world.latent": "gaussian", "world.encoder": "limbs", "training.random_steps": 64}
    settings |= {"training.steps_per_update": 16, "training.eval_episodes": 1, "replay.batch": 4}
    minidreamer.train("Humanoid-v5", steps=128, settings=settings, out=tmp_path)
    agent = minidreamer.resume(tmp_path, steps=160)
    assert agent.interface.spec.anatomy == anatomy_of(made("Humanoid-v5")[1])
    assert isinstance(agent.learner.networks.world.encoder, LimbEncoder)


@pytest.mark.parametrize(("name", "selection"), [("Humanoid-v5", "0:12"), ("Hopper-v5", "all")])
def test_what_has_no_mirror_image_is_refused(name, selection):
    with pytest.raises(UserError, match="Mirroring needs"):
        anatomy_of(made(name, selection)[1])


@pytest.mark.parametrize("name", ["Humanoid-v4", "Ant-v5", "Walker2d-v5", "Reacher-v5"])
def test_the_pose_and_contacts_from_readings_are_the_simulators(name):
    env, body = made(name)
    observations, qpos, touching, heights = played(env, 40)
    posed, unseen = body.pose(observations), {"Walker2d-v5": 1, "Reacher-v5": 0}.get(name, 2)
    assert body.can_pose
    np.testing.assert_allclose(np.exp(1j * posed[:, unseen:]), np.exp(1j * qpos[:, unseen:]))
    travel = qpos[:, :unseen] - qpos[0, :unseen]
    assert np.abs(posed[:, :unseen] - travel).sum() <= 0.25 * np.abs(travel).sum()
    np.testing.assert_allclose(body.height(posed), heights)
    found = [set(np.flatnonzero(np.isfinite(row))) for row in body.clearances(posed)]
    assert found == list(touching)


def test_impossible_poses_are_measured():
    _, body = made("Humanoid-v5")
    qpos = np.tile(body.model.qpos0, (2, 1))
    qpos[:, body.model.joint("right_knee").qposadr] = np.radians([[-10], [28]])  # at most -2
    qpos[:, body.model.joint("left_knee").qposadr] = np.radians(-10)
    np.testing.assert_allclose(np.degrees(body.beyond_limits(qpos)), [0, 30], atol=1e-6)
    qpos[:, 2] = 1.0, 0.9
    deep, deeper = body.clearances(qpos[[0, 0]] - np.outer([0, 0.1], np.eye(24)[2])).min(1)
    assert deep < 0 and deeper == pytest.approx(deep - 0.1)
    assert not made("Pusher-v5")[1].can_pose
    assert not made("Humanoid-v5", "1:45")[1].can_pose


def test_the_camera_follows_and_the_floor_does_not_end():
    _, body = made("Humanoid-v5")
    try:
        studio = rendering.Studio(body.model, 64, 48)
    except rendering.NoGL:
        pytest.skip("no GL library")
    with closing(studio):
        near, far = (
            studio.render(body.model.qpos0 + np.eye(24)[0] * x, (1, 0, 0)) for x in (0, 99)
        )
    assert 20 < np.count_nonzero(near[..., 0] / 2 > near[..., 1]) < 500  # the red body
    assert near[-1].mean() < near[0].mean() - 10  # the floor, under a lighter sky
    assert np.abs(near.astype(int) - far).mean() < 0.5
