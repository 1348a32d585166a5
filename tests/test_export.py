"""onnxruntime is the judge: it shares no code with the compiler."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import minidreamer
import toys
from minidreamer import Agent, UserError
from minidreamer.api import configure
from minidreamer.cli import main
from minidreamer.envs import Interface
from minidreamer.envs.images import Contrast
from minidreamer.envs.observations import Observations
from minidreamer.envs.spaces import assemble, is_text, leaves
from minidreamer.onnx_export.printer import Printer
from minidreamer.onnx_export.spaces import observation_inputs
from minidreamer.training.trainer import make_learner
from pictures import SMALL_IMAGES
from plants import Doors

onnxruntime = pytest.importorskip("onnxruntime")

STATE = Box(-3, 3, (5,), np.float64)
TORQUES = Box(np.array([-0.4, 0.1]), np.array([0.4, 8]), dtype=np.float64)
NESTED = Dict(a=Tuple([Discrete(3, start=-1), Box(0, 1, ())]), b=MultiDiscrete([2, 3]), c=STATE)
MIXED = Dict(a=MultiDiscrete([3, 4]), b=Box(0, 5, (2,), int), c=MultiBinary(2), d=Box(-1, 2, ()))
CAMERAS = Dict(eye=Box(0, 255, (56, 56, 3), np.uint8), text=spaces.Text(3), arm=STATE)
POOLED = {"world.convolutions": "pooled", "world.latent": "categorical", "world.scale": "symlog"}


def start(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options)


def inputs(observation, space):
    return {
        leaf.dotted("observation"): np.asarray(leaf.pick(observation))
        for leaf in leaves(space)
        if not is_text(leaf.space)
    }


def untrained(observation_space, action_space, settings, tiny=True):
    make = partial(toys.Sampled, observation_space, action_space)
    if settings.get("world.latent") == "categorical":
        settings = {"world.stoch": 4, "world.classes": 4} | settings
    config = configure(make, settings=(toys.TINY if tiny else {}) | settings)
    interface = Interface.of(make(), config.env.readings, config.env.image_size)
    learner, rng = make_learner(config, interface.spec, "cpu"), np.random.default_rng(0)
    # Every weight and statistic must matter, and a new actor's output is next to nothing.
    shaken = {
        name: x * rng.uniform(1, 2, x.shape)
        + ("variance" not in name) * rng.normal(0, 0.2, x.shape)
        for name, x in learner.weights().items()
    }
    learner.load_weights(shaken)
    return Agent(config, interface, learner, Path(), make)


def assert_parity(agent, path):
    """Over 200 steps and two resets. Returns the actions."""
    session, policy, env = start(path), agent.policy(), agent.make_env()
    env.observation_space.seed(0)
    actions = []
    for t in range(200):
        if t in (0, 71, 140):
            policy.reset()
            state = np.zeros(session.get_inputs()[-1].shape, np.float32)
        observation = env.observation_space.sample()
        feed = inputs(observation, env.observation_space) | {"state": state}
        *outputs, state = session.run(None, feed)
        assert assemble(env.action_space, iter(outputs)) in env.action_space
        expected = policy(observation)
        for leaf, output in zip(leaves(env.action_space), outputs, strict=True):
            np.testing.assert_allclose(output, leaf.pick(expected), atol=1e-4, rtol=0)
        actions.append(np.concatenate([output.ravel() for output in outputs]))
    return np.array(actions)


@pytest.mark.parametrize(
    ("observation_space", "action_space", "settings"),
    [
        (STATE, TORQUES, {"world.latent": "observed", "env.readings": "0:2,4"}),
        (STATE, TORQUES, {"world.latent": "gaussian", "env.action_repeat": 3}),
        (NESTED, Discrete(3, start=-1), {"world.latent": "categorical", "world.blocks": 2}),
        (NESTED, MIXED, {"world.latent": "observed", "world.norm": "layer"}),
        (Box(0, 1, (2, 48, 40)), MIXED, SMALL_IMAGES),
        (CAMERAS, TORQUES, SMALL_IMAGES | POOLED),
        (CAMERAS, TORQUES, SMALL_IMAGES | {"world.latent": "points"}),
    ],
    ids=["observed", "repeated", "discrete", "mixed", "pixels", "pixels and state", "points"],
)
def test_onnxruntime_acts_as_the_policy_does(
    tmp_path, observation_space, action_space, settings, tiny=True
):
    agent = untrained(observation_space, action_space, settings)
    actions = assert_parity(agent, minidreamer.export(agent, tmp_path / "policy.onnx"))
    assert actions.std(0).max() > 0.05


@pytest.mark.parametrize(
    "shape", [(56, 56, 3), (84, 84), (210, 160, 3), (3, 64, 48), (2, 64, 64, 3)]
)
@pytest.mark.parametrize("fitted", [False, True])
def test_images_are_resized_to_the_very_same_pixels(shape, fitted):
    space, onnx = Box(0, 255, shape, np.uint8, seed=0), Printer()
    observations = Observations(space)
    if fitted:
        channels = np.arange(observations.image[2])
        observations = Observations(space, treatments=[Contrast(90 + channels, 20.0 + channels)])
    onnx.output("readings", observation_inputs(onnx, observations), "f", (observations.size,))
    session = start(onnx.model().SerializeToString())
    for image in (space.sample() for _ in range(8)):
        (readings,) = session.run(None, {"observation": image})
        assert np.array_equal(readings, observations.encode(image))


@pytest.mark.parametrize("key", ["eye", "arm"])
def test_a_value_that_is_not_finite_gives_no_action_until_the_next_episode(tmp_path, key):
    space = Dict(eye=Box(0, 1, (32, 32)), arm=STATE)
    agent = untrained(space, Dict(gear=Discrete(2), push=TORQUES), SMALL_IMAGES | POOLED)
    session = start(minidreamer.export(agent, tmp_path / "policy.onnx"))
    state = np.zeros(session.get_inputs()[-1].shape, np.float32)
    faulty = space.sample()
    faulty[key].flat[3] = np.nan if key == "arm" else np.inf
    for observation in (faulty, space.sample()):
        gear, push, state = session.run(None, inputs(observation, space) | {"state": state})
        assert gear == np.iinfo(np.int64).min and np.isnan(push).all() and np.isnan(state).all()


def test_the_command_exports_a_trained_run_and_overwrites_nothing(tmp_path):
    agent, path = toys.train(tmp_path / "run", steps=200), tmp_path / "new" / "cart.onnx"
    with pytest.raises(SystemExit, match="0"):
        main(["export", str(agent.run), "--out", str(path)])
    assert_parity(agent, path)
    with pytest.raises(UserError, match="exists"):
        minidreamer.export(agent.run, path)


@pytest.mark.parametrize(("where", "repeat"), [("info", 3), ("observation", 1)])
def test_the_exported_policy_keeps_to_the_mask(tmp_path, where, repeat):
    settings = {"env.action_repeat": repeat}
    agent = toys.train(tmp_path / "run", Doors, settings, env_args={"where": where}, steps=1)
    session = start(minidreamer.export(agent, tmp_path / "policy.onnx"))
    env, policy = agent.make_env(), agent.policy()
    observation, info = env.reset(seed=0)
    state = np.zeros(session.get_inputs()[-1].shape, np.float32)
    for _ in range(40):
        feed = inputs(observation, env.observation_space) | info | {"state": state}
        action, state = session.run(None, feed)
        assert action == policy(observation, mask=info.get("action_mask"))
        observation, *_, info = env.step(action)  # A shut door raises.


def test_of_an_agent_that_plans_only_an_actor_is_exported(tmp_path, capsys):
    planning = {"behavior.planner": {"horizon": 2, "candidates": 4, "elites": 2, "rounds": 1}}
    both = untrained(STATE, TORQUES, planning)
    assert_parity(both.using("actor"), minidreamer.export(both, tmp_path / "actor.onnx"))
    assert "Only its actor" in capsys.readouterr().err
    planner = untrained(STATE, TORQUES, planning | {"behavior.actor_critic": False}, tiny=False)
    with pytest.raises(UserError, match="can only plan"):
        minidreamer.export(planner, tmp_path / "planner.onnx")
    assert not (tmp_path / "planner.onnx").exists()


def test_the_exported_walker_walks(tmp_path):
    agent = minidreamer.load("pretrained:humanoid")
    session, env = start(minidreamer.export(agent, tmp_path / "walker.onnx")), agent.make_env()
    distances = []
    for seed in range(3):
        observation, over = env.reset(seed=seed)[0], False
        state = np.zeros(session.get_inputs()[-1].shape, np.float32)
        while not over:
            action, state = session.run(None, {"observation": observation, "state": state})
            observation, _, terminated, truncated, info = env.step(action)
            over = terminated or truncated
        distances.append(info["x_position"])
    assert np.mean(distances) > 30
