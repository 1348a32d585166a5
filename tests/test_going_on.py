"""Masks, early ends, and new runs that start from old ones."""

import json

import numpy as np
import pytest
from gymnasium import spaces

import minidreamer
from minidreamer import UserError
from minidreamer.envs import Interface
from plants import Doors
from test_data import replay_of
from toys import Cart, Sampled, latest, train


@pytest.mark.parametrize("where", ["info", "observation", "method"])
def test_no_shut_door_is_tried(tmp_path, where):
    """In the trial, at random, in a search, by the actor, within a repeat and in evaluation."""
    settings = {"env.action_repeat": 2, "training.random_share": 0.3, "training.eval_every": 60}
    settings |= {"training.search_steps": 60}
    agent = train(tmp_path / "run", lambda: Doors(where), settings, steps=120)
    minidreamer.collect(agent, episodes=2, out=tmp_path / "own", explore=True)
    minidreamer.collect(lambda: Doors(where), episodes=2, out=tmp_path / "random")
    observation, _ = Doors(where).reset(seed=0)
    policy = agent.policy()
    assert [policy(observation, mask=mask) for mask in np.eye(5)] == [1, 2, 3, 4, 5]
    with pytest.raises(UserError, match="each of the 5 discrete choices"):
        policy(observation, mask=[1, 1])


def test_random_actions_are_even_over_what_a_nested_mask_allows():
    space = spaces.Tuple([spaces.Box(0, 1), spaces.MultiDiscrete([3, 2])])
    interface = Interface.of(Sampled(action_space=space), masked=True)
    readings = interface.observations.encode([0, 0, 0], (None, ([1, 0, 1], [0, 0])))
    masks = interface.mask_in(np.tile(readings, (4000, 1)))
    drawn = interface.actions.random(4000, np.random.default_rng(0), masks)
    np.testing.assert_allclose(drawn[:, 1:].mean(0), [0.5, 0, 0.5, 0.5, 0.5], atol=0.03)
    assert not interface.actions.forbidden(drawn, masks).any()


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A run, and the rows that its callback got before it said to stop."""
    rows = []
    agent = train(
        tmp_path_factory.mktemp("first"),
        settings={"training.log_seconds": 1e-9},
        steps=10_000,
        callback=lambda row: rows.append(row) or row["steps"] >= 80,
    )
    return agent, rows


def test_a_callback_gets_each_row_and_stops_the_run(first):
    agent, rows = first
    lines = (agent.run / "metrics.jsonl").read_text().splitlines()
    assert rows == [json.loads(line) for line in lines]
    assert latest(agent.run).facts["steps"] == 80
    stored = replay_of(agent.run)
    positions = stored["readings"][stored["first"] == 0, 0].reshape(-1, 2).mean(1)
    logged = [row["info/x_position"] for row in rows if "info/x_position" in row]
    np.testing.assert_allclose(logged, positions, atol=1e-6)


def test_a_callback_that_raises_leaves_a_saved_run(tmp_path):
    with pytest.raises(KeyError, match="eval"):
        train(tmp_path, settings={"training.log_seconds": 1e-9}, callback=lambda row: row["eval"])
    assert latest(tmp_path).facts["steps"] == 2


@pytest.mark.parametrize(("target", "stops"), [(-1000, True), (0, False)])
def test_a_target_return_stops_a_run_that_meets_it(tmp_path, capsys, target, stops):
    train(tmp_path, settings={"training.target_return": target}, steps=100)
    assert (latest(tmp_path).facts["steps"] < 50) == stops
    minidreamer.resume(tmp_path, steps=110)
    assert ("higher training.target_return" in capsys.readouterr().err) == stops


def test_a_run_starts_from_anothers_weights_and_settings(first, tmp_path):
    agent, _ = first
    started = minidreamer.train(lambda: Cart(mass=2), start_from=agent.run, steps=2, out=tmp_path)
    np.testing.assert_equal(started.learner.weights(), agent.learner.weights())
    assert started.config.replay.length == 6 and not started.config.training.random_steps
    assert str(agent.run) not in json.dumps(latest(tmp_path).facts)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"target": "CartPole-v1"}, r"Cannot start from (?s:.*)\(3,\)(?s:.*)\(4,\)"),
        ({"settings": {"env.action_repeat": 2}}, "env.action_repeat = 1, not 2"),
        ({"settings": {"world.hidden": 16}}, "with world.hidden changed"),
    ],
)
def test_a_start_that_does_not_fit_is_refused_by_name(first, tmp_path, arguments, message):
    with pytest.raises(UserError, match=message):
        minidreamer.train(**{"target": Cart} | arguments, start_from=first[0].run, out=tmp_path)
    assert not any(tmp_path.iterdir())
