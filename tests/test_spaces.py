import json

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Text, Tuple

import minidreamer
from minidreamer import UserError
from minidreamer.config import EnvSettings
from minidreamer.envs import Interface, make_env
from minidreamer.envs.actions import Actions
from minidreamer.envs.observations import Observations
from minidreamer.envs.spaces import from_json, leaves, to_json
from toys import Sampled, train

SPACES = [
    Box(-1, 1, (2, 3), np.float64),
    Box(-5, 5, (2,), np.int64),
    Box(0, 1, ()),
    Box(np.float32([3, 0]), np.float32([3, 1])),
    Discrete(3, start=-1),
    MultiDiscrete([3, 4]),
    MultiDiscrete([[2, 3], [4, 5]], start=[[1, 1], [-2, 0]]),
    MultiBinary(3),
    Dict(gear=Discrete(2), torque=Box(-2, 2, (2,))),
    Tuple([Discrete(2), Dict(a=Box(0, 1, ()), b=Tuple([MultiBinary([2, 2])]))]),
]


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_an_observation_becomes_float32_and_comes_back(space):
    observations, sample = Observations(space), space.sample()
    readings = observations.encode(sample)
    assert (readings.dtype, readings.shape) == (np.float32, (observations.size,))
    decoded = observations.decode(readings[None])
    for leaf in leaves(space):
        np.testing.assert_allclose(leaf.pick(decoded)[0], leaf.pick(sample), rtol=1e-6)


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_every_action_is_in_the_space(space):
    actions, rng = Actions(space), np.random.default_rng(0)
    wild = rng.normal(0, 3, (20, actions.size)).astype(np.float32)
    for action in (*actions.decode(wild), *actions.decode(actions.random(20, rng))):
        assert action in space
        (again,) = actions.decode(actions.encode(action)[None])
        for leaf in leaves(space):
            np.testing.assert_allclose(leaf.pick(again), leaf.pick(action), atol=1e-6)


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_a_space_survives_being_stored(space):
    assert from_json(json.loads(json.dumps(to_json(space)))) == space


def test_stored_keys_keep_their_order():
    space = Dict([("z", Discrete(2)), ("a", Discrete(3))], sort_keys=False)
    assert list(from_json(to_json(space))) == ["z", "a"]


def test_actions_span_their_bounds():
    space = Box(np.float32([-0.4, 0]), np.float32([0.4, 800]))
    decoded = Actions(space).decode(np.float32([[-1, -1], [0, 0], [1, 1]]))
    np.testing.assert_array_equal(decoded, [space.low, [0, 400], space.high])


def test_continuous_actions_come_before_one_hot_ones():
    actions = Actions(Dict(gear=Discrete(3), torque=Box(0, 4, (1,))))
    assert (actions.continuous, actions.discrete) == (1, (3,))
    assert actions.encode({"gear": 2, "torque": [3]}).tolist() == [0.5, 0, 0, 1]


def test_a_nan_action_is_never_sent():
    with pytest.raises(UserError, match="not sent"):
        Actions(Discrete(2)).decode(np.float32([[np.nan, 0]]))


def test_readings_that_are_left_out_come_back_as_nan():
    observations = Observations(Box(0, 9, (5,)), "0:2,4")
    readings = observations.encode(np.arange(5))
    np.testing.assert_array_equal(observations.decode(readings[None]), [[0, 1, np.nan, np.nan, 4]])
    with pytest.raises(UserError, match=r"env.readings asks for 2:6.*0:5"):
        Observations(Box(0, 9, (5,)), "2:6")


def test_an_array_whose_axes_are_swapped_is_refused_and_a_flat_one_is_not():
    observations = Observations(Box(0, 9, (2, 3)))
    assert observations.encode(np.arange(6)).tolist() == [*range(6)]
    with pytest.raises(UserError, match=r"shape \(3, 2\), and its space declares \(2, 3\)"):
        observations.encode(np.zeros((3, 2)))


def test_minigrid_loses_its_text_and_keeps_its_codes():
    env = make_env(EnvSettings(id="MiniGrid-FourRooms-v0"))
    observation, _ = env.reset(seed=0)
    interface = Interface.from_json(Interface.of(env).to_json())
    interface.require_fit(env)
    assert interface.observations.notes() == ["observation['mission'] is text and is left out"]
    readings = interface.observations.encode(observation)
    np.testing.assert_array_equal(readings[4:], observation["image"].ravel())


@pytest.mark.parametrize(
    ("spaces", "message"),
    [
        (
            {"observation_space": Dict(camera=Box(0, 255, (13, 32, 32, 5), np.uint8))},
            "64×64×65 = 266,240 values, and the limit is 262,144",
        ),
        (
            {"observation_space": Dict(items=Sequence(Discrete(2)))},
            r"observation\['items'\] is a Sequence space of shape None",
        ),
        ({"observation_space": Box(0, 1, (100_000,))}, "100,000 readings, and the limit is 20,000"),
        ({"observation_space": Discrete(10**12)}, "entries, and the limit is 33,554,432"),
        ({"action_space": Discrete(10**6)}, "choices, and the limit is 20,000"),
        ({"observation_space": Text(5)}, "no numbers"),
        ({"action_space": Box(0, np.inf, (2,))}, r"shape \(2,\) has infinite bounds"),
        ({"action_space": Tuple([Discrete(2), Text(5)])}, r"action\[1\] is a Text"),
    ],
)
def test_an_unsupported_space_is_refused_before_anything_is_written(tmp_path, spaces, message):
    with pytest.raises(UserError, match=message):
        train(tmp_path / "run", lambda: Sampled(**spaces), steps=10)
    assert not (tmp_path / "run").exists()


def test_every_kind_of_space_trains_acts_and_predicts(tmp_path, capsys):
    def make():
        return Sampled(Dict(all=Tuple(SPACES), text=Text(4)), Tuple(SPACES))

    train(tmp_path, make, steps=80)
    assert "observation['text'] is text" in capsys.readouterr().err
    agent, env = minidreamer.load(tmp_path), make()
    observation, _ = env.reset()
    action = agent.policy()(observation)
    assert action in env.action_space
    future = agent.predict([observation], [], [action, action])
    assert future.observations["all"][0].shape == (2, 2, 3)
    assert future.rewards.dtype == np.float32
