import json

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.wrappers import FrameStackObservation, TransformObservation

import minidreamer
from minidreamer import UserError, bench, nn
from minidreamer.agent import Learner
from minidreamer.api import configure
from minidreamer.autograd import Tensor
from minidreamer.common.spec import Batch, Spec, Steps
from minidreamer.compiler import jit
from minidreamer.config import EnvSettings, ReplaySettings, preset_names, read_preset, resolve
from minidreamer.envs import Interface, make_env
from minidreamer.envs.contract import interface_of
from minidreamer.envs.observations import Observations, surveyed
from minidreamer.envs.origin import Origin
from minidreamer.envs.spaces import from_json, to_json
from minidreamer.replay import Replay, step_bytes
from minidreamer.training import checkpoint
from pictures import SMALL_IMAGES, Lamp, every_convolution, plain_convolution
from toys import Sampled, train


def test_pooling_and_upsampling_layers_match_their_definitions():
    rng = np.random.default_rng(0)
    x, pool, grow = (
        rng.normal(size=(2, 4, 6, 3)),
        nn.ConvPool(3, 2, 5, rng),
        nn.UpsampleConv(3, 2, 5, rng),
    )
    pooled = plain_convolution(x, pool.weight.numpy(), 1, 2).reshape(2, 2, 2, 3, 2, 2).max((2, 4))
    np.testing.assert_allclose(pool(Tensor(x)), pooled, atol=1e-5)
    grown = plain_convolution(x.repeat(2, 1).repeat(2, 2), grow.weight.numpy(), 1, 2)
    np.testing.assert_allclose(grow(Tensor(x)), grown, atol=1e-5)


@pytest.mark.parametrize("count", [1, 200])
def test_compiled_convolutions_agree_with_eager_ones(count):
    function, x = every_convolution(), Tensor(np.random.default_rng(1).random((count, 8, 12, 3)))
    for compiled, eager in zip(jit(function)(x), function(x), strict=True):
        np.testing.assert_allclose(compiled, eager, atol=1e-4 * float(abs(eager).max()))


def test_the_patches_of_a_whole_batch_never_lie_in_memory():
    """Those of `planet` would take 2.3 GB."""
    config = resolve(read_preset("planet"))
    learner, steps = (
        Learner(bench.MINIGRID, config.world, config.behavior),
        bench.random_steps(bench.MINIGRID, 32, 32),
    )
    schedule = learner.update_program(Batch(steps, np.zeros((32, learner.latent_size)))).schedule
    assert 4 * schedule.arena_size < 1.6e9 and 4 * schedule.scratch_size < 10e6


@pytest.mark.parametrize(
    ("space", "width_axis", "channels"),
    [
        (Box(0, 255, (56, 56, 3), np.uint8), 1, 3),
        (Box(0, 255, (84, 84, 1), np.uint8), 1, 1),
        (Box(0, 255, (48, 64, 3), np.uint8), 1, 3),
        (Box(0, 255, (48, 64), np.uint8), 1, 1),
        (Box(0, 255, (4, 48, 64), np.uint8), 2, 4),
        (Box(-1, 1, (3, 64, 64), np.float64), 2, 3),
        (Box(0, 255, (4, 48, 48, 3), np.uint8), 2, 12),
        (Box(0, 255, (2, 3, 48, 64), np.uint8), 3, 6),
        (Box(0, 255, (1, 3, 48, 48), np.uint8), 3, 3),
    ],
    ids=str,
)
def test_any_image_becomes_a_square_and_comes_back(space, width_axis, channels):
    width = space.shape[width_axis]
    lit = np.arange(width) >= width // 2
    image = np.where(
        np.expand_dims(lit, tuple(range(1, len(space.shape) - width_axis))), space.high, space.low
    )
    observations = Observations(from_json(json.loads(json.dumps(to_json(space)))))
    readings = observations.encode(image)
    assert observations.image == (64, 64, channels)
    square = readings.reshape(observations.image)
    assert (square[:, :31] == 0).all() and (square[:, 33:] == 255).all()
    (decoded,) = observations.decode(readings[None])
    assert np.abs(decoded - image).mean() < 0.02 * space.high.max()
    assert ("resized to 64×64" in observations.notes()[0]) == (space.shape != (3, 64, 64))


def test_replay_keeps_a_byte_for_each_pixel():
    spec, settings = Spec(2 + 12, 1, image=(2, 2, 3)), ReplaySettings(capacity=2, batch=1, length=2)
    replay, readings = Replay(settings, spec, 1, 1), np.float32([[0.5, -300, *range(244, 256)]])
    for _ in range(2):
        replay.add(Steps(readings, *np.zeros((4, 1), np.float32)), np.zeros((1, 1)))
    np.testing.assert_array_equal(
        replay.sample(np.random.default_rng(0)).steps.readings[0], readings
    )
    stored = sum(column.nbytes for column in replay.read(0).values())
    assert stored == 2 * step_bytes(settings, spec, 1) == 2 * (12 + 4 * 7)


def test_two_cameras_and_numbers_train_act_and_predict(tmp_path, capsys):
    space = Dict(
        depth=Box(0, 5, (32, 40)), gear=Discrete(3), view=Box(0, 255, (3, 48, 32), np.uint8)
    )
    settings = SMALL_IMAGES | {"world.convolutions": "pooled", "env.pixels": True}
    train(tmp_path, lambda: Sampled(space), settings, steps=60)
    assert "['view'] is an image of shape (3, 48, 32), resized to 8×8×3" in capsys.readouterr().err
    agent, observation = minidreamer.load(tmp_path), space.sample()
    action = agent.policy()(observation)
    future = agent.predict([observation], [], [action] * 2).observations
    shapes = {key: value.shape for key, value in future.items()}
    assert shapes == {"depth": (2, 32, 40), "gear": (2,), "view": (2, 3, 48, 32)}
    assert future["depth"].mean() == pytest.approx(2.5, abs=1)


def test_minigrid_gives_only_its_view_and_gets_the_defaults_for_images():
    config = configure("MiniGrid-Empty-5x5-v0", settings={"env.pixels": True})
    assert Interface.of(make_env(config.env)).spec == Spec(64 * 64 * 3, 0, (7,), (64, 64, 3))
    assert config.replay.capacity == 100_000


@pytest.mark.parametrize("preset", preset_names())
def test_every_preset_takes_images(preset):
    settings = {"env.readings": "all", "env.image_size": 16}
    settings |= {} if preset == "planet" else {"behavior.horizon": 1}
    settings |= {"world.deter": 16, "world.hidden": 8}
    config, spec = configure(Lamp, preset, settings=settings), Spec(256, 0, (2,), (16, 16, 1))
    learner = Learner(spec, config.world, config.behavior)
    steps, latent = bench.random_steps(spec, 2, 1), np.zeros((1, learner.latent_size))
    _, metrics = learner.update(Batch(Steps(*map(Tensor, steps)), Tensor(latent)))
    assert float(metrics["loss/image"]) > 0 == float(metrics["skipped"])


def test_what_cannot_work_with_images_says_what_to_change(tmp_path):
    with pytest.raises(UserError, match=r"CartPole-v1 hold none.*env.pixels=false"):
        make_env(EnvSettings(id="CartPole-v1", pixels=True))
    with pytest.raises(UserError, match="'observed' cannot take images"):
        train(tmp_path, Lamp, {"world.latent": "observed"}, steps=1)
    with pytest.raises(UserError, match="image_size must be a multiple of 16"):
        configure(Lamp, settings={"env.image_size": 84})


def lamp_between(dark, bright, space, change=lambda picture: picture):
    def seen(picture):
        return change(np.where(picture > 0, bright, dark).astype(space.dtype))

    return lambda: TransformObservation(Lamp(), seen, space)


def with_a_sky(picture):
    picture[:4] = 145
    return picture


LOOSE = {
    "heat": lamp_between(0.1, 0.4, Box(0, 255, (32, 32))),
    "depth": lamp_between(0.9, 1.1, Box(0, 145, (32, 32)), with_a_sky),
    "huge bounds": lamp_between(-1, 1, Box(-1e10, 1e10, (32, 32))),
    "no bounds": lamp_between(290, 310, Box(-np.inf, np.inf, (32, 32))),
    "mask": lamp_between(0, 1, Box(0, 255, (32, 32), np.uint8)),
}


@pytest.mark.parametrize("name", LOOSE)
def test_an_image_is_scaled_by_what_it_holds(name):
    interface = interface_of(EnvSettings(image_size=32), Origin(LOOSE[name]))
    observations = Interface.from_json(json.loads(json.dumps(interface.to_json()))).observations
    picture, _ = LOOSE[name]().reset(seed=0)
    readings = observations.encode(picture)
    assert np.ptp(readings.reshape(32, 32)[-1]) > 160
    (decoded,) = observations.decode(readings[None])
    np.testing.assert_allclose(decoded[-1], picture[-1], atol=np.ptp(picture[-1]) / 50)


def test_an_image_that_uses_its_bounds_is_scaled_by_them():
    for make in (Lamp, lamp_between(0.2, 0.7, Box(0, 1, (32, 32)))):
        assert interface_of(EnvSettings(), Origin(make)).observations.treatments == ["bounds"]


def test_one_wild_frame_moves_no_scale_and_values_past_it_keep_their_order():
    space, env = Box(0, 1e9, (32, 32)), LOOSE["heat"]()
    frames = [env.reset(seed=seed)[0] for seed in range(30)]
    wild = frames[0].copy()
    wild[3, 3] = 1e6
    (clean,), spoiled = (surveyed(space, x, False) for x in (frames, [wild, *frames]))
    assert spoiled == [clean]
    encode = Observations(space, side=32, treatments=spoiled).encode
    assert (np.diff([encode(np.full((32, 32), x))[0] for x in (0.4, 0.6, 1, 3, 10)]) > 0).all()


def test_logged_images_are_scaled_by_what_they_hold(tmp_path):
    data = minidreamer.collect(LOOSE["heat"], episodes=3, out=tmp_path / "data")
    train(tmp_path / "run", None, SMALL_IMAGES, data=data, steps=1)
    minidreamer.resume(tmp_path / "run", steps=2)
    encode = minidreamer.load(tmp_path / "run", checkpoint="latest").interface.observations.encode
    assert np.ptp(encode(LOOSE["heat"]().reset(seed=0)[0])) > 160


def test_a_run_keeps_the_scale_of_its_images(tmp_path):
    train(tmp_path, LOOSE["heat"], SMALL_IMAGES, steps=20)
    hotter = lamp_between(50, 90, Box(0, 255, (32, 32)))
    observations = minidreamer.resume(tmp_path, steps=30, env=hotter).interface.observations
    assert observations.encode(np.full((32, 32), 0.25)).tolist() == pytest.approx(
        [127.5] * 64, 0.01
    )
    first = min(tmp_path.glob("replay/steps-*"))
    assert np.ptp(checkpoint.read(first).groups["steps"]["pixels"][0]) > 160


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lamp_between(50, 200, Box(0, 1, (32, 32))), "from 50 to 200, and its bounds from 0 to 1"),
        (
            lamp_between(0, 9, Box(0, 9, (3, 32, 32)), lambda x: np.dstack([x] * 3)),
            r"shape \(32, 32, 3\), and its space declares \(3, 32, 32\)",
        ),
    ],
)
def test_an_image_that_is_not_as_declared_is_refused(tmp_path, make, message):
    with pytest.raises(UserError, match=message):
        train(tmp_path / "run", make, SMALL_IMAGES, steps=1)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("space", "draw"),
    [
        (Box(-1e5, 1e5, (60, 40)), lambda rng: rng.normal(size=(60, 40)) * np.logspace(-2, 4, 40)),
        (Box(-np.inf, np.inf, (4, 40, 40)), lambda rng: rng.random((4, 40, 40)) < 0.01),
    ],
)
def test_a_table_or_a_grid_reaches_the_agent_number_for_number(space, draw):
    rng = np.random.default_rng(0)
    origin = Origin(lambda: TransformObservation(Lamp(), lambda _: draw(rng), space))
    interface = interface_of(EnvSettings(), origin)
    observations, table = Interface.from_json(interface.to_json()).observations, draw(rng)
    np.testing.assert_array_equal(observations.encode(table), np.float32(table).ravel())
    assert "table of numbers" in observations.notes()[0]


def test_stacked_colour_frames_keep_their_order_as_channels():
    def make():
        colour = lamp_between(0, 255, Box(0, 255, (32, 32, 3), "B"), lambda x: np.dstack([x] * 3))
        return FrameStackObservation(colour(), 4)

    observations = interface_of(EnvSettings(image_size=8), Origin(make)).observations
    stack = np.broadcast_to(np.arange(12).reshape(4, 1, 1, 3), (4, 32, 32, 3))
    readings = observations.encode(stack)
    assert readings.reshape(8, 8, 12)[5, 2].tolist() == [*range(12)]
    np.testing.assert_allclose(observations.decode(readings[None])[0], stack, atol=1e-4)
