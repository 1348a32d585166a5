"""Masks, early ends, and new runs that start from old ones."""

import json
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces

import minidreamer
from minidreamer import UserError
from minidreamer.common.spec import Steps
from minidreamer.envs import Interface
from plants import Doors
from test_data import replay_of
from toys import Cart, Sampled, latest, same_learner, train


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
    started = minidreamer.train(
        lambda: Cart(mass=2),
        start_from=agent.run,
        steps=1,
        settings={"training.steps_per_update": 9},
        out=tmp_path,
    )
    np.testing.assert_equal(started.learner.weights(), agent.learner.weights())
    assert started.config.replay.length == 6 and not started.config.training.random_steps
    assert str(agent.run) not in json.dumps(latest(tmp_path).facts)


def test_old_steps_are_rehearsed_until_new_ones_replace_them_across_a_resume(first, tmp_path):
    whole, halves = tmp_path / "whole", tmp_path / "halves"
    for run, steps in {whole: 60, halves: 20}.items():
        settings = {"replay.capacity": 300, "training.steps_per_update": 2}
        minidreamer.train(Cart, start_from=first[0].run, settings=settings, steps=steps, out=run)
    rehearsed, forgotten = latest(halves).facts["rehearsed"]
    assert rehearsed > forgotten == 22
    old, new = (replay_of(run)["readings"] for run in (first[0].run, halves))
    assert (new[:rehearsed, None] == old).all(2).any(1).all()
    minidreamer.resume(halves, steps=60)
    assert same_learner(whole, halves)
    assert latest(halves).facts["rehearsed"] == [rehearsed, rehearsed]


@pytest.mark.parametrize("is_simulated", [True, False])
def test_a_runs_steps_are_data_for_another(tmp_path, is_simulated):
    seen = spaces.Dict({"level": spaces.Box(0, 1, (3,)), "mode": spaces.Discrete(3, start=5)})
    make = partial(Sampled, seen, spaces.Tuple([spaces.Box(-3, 1), spaces.Discrete(2)]))
    settings = {"env.action_repeat": 2, "env.readings": "1:6"}
    old = train(tmp_path / "old", make, settings, steps=56).run
    settings = {"data.updates": 0, "env.count": 1, "data.held_out": 0.01}
    new = train(tmp_path / "new", make if is_simulated else None, settings, data=old, steps=2).run
    old_rows, new_rows = (
        {
            np.hstack([x[key][t] for key in Steps._fields]).round(5).tobytes()
            for t in range(len(x["first"]))
        }
        for x in map(replay_of, (old, new))
    )
    assert len(old_rows & new_rows) == (
        40 if is_simulated else 30
    )  # or two episodes are kept aside
    with pytest.raises(UserError, match=r"stored its steps with env\.action_repeat = 2, not 1"):
        train(tmp_path / "other", make, {"env.action_repeat": 1}, data=old)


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


def test_steps_from_other_spaces_are_refused_by_name(first, tmp_path):
    with pytest.raises(UserError, match=r"not logged in the spaces of (?s:.*)\(4,\)(?s:.*)\(3,\)"):
        train(tmp_path, "CartPole-v1", data=first[0].run)
