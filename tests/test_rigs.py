"""One instance, ever: as an environment, and in a loop of the user's own."""

import json
import signal
import threading
from functools import partial

import numpy as np
import psutil
import pytest
from gymnasium import spaces

import minidreamer
import toys
from minidreamer import UserError
from minidreamer.cli import main
from minidreamer.rigs.rhythm import Rhythm
from plants import Doors, Port
from test_data import replay_of
from toys import Cart, latest, same_learner

ONE = toys.TINY | {"env.count": 1, "training.eval_episodes": 1}
IN_STEP = ONE | {"training.real_time": False, "training.hold_random": False}


@pytest.fixture(autouse=True)
def _fresh_port_and_no_process_left():
    Port.events.clear()
    before = psutil.Process().children()
    yield
    assert set(psutil.Process().children()) <= set(before)


def train(out, target="plants:Port", settings=IN_STEP, **arguments):
    return minidreamer.train(target, out=out, rig=True, settings=settings, **arguments)


def rows(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def episodes():
    """The steps of each episode that the port has seen."""
    text = "".join("|" if each == "reset" else "." for each in Port.events[1:-1])
    return [len(each) for each in text.split("|")[1:]]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run of 100 steps, with its port's events and the rows that its callback got."""
    Port.events.clear()
    run, seen = tmp_path_factory.mktemp("rig"), []
    settings = IN_STEP | {"training.eval_every": 50, "training.eval_share": 1}
    train(run, settings=settings, steps=100, callback=seen.append)
    return run, Port.events.copy(), seen


def test_every_step_counts_and_is_stored_and_no_episode_is_cut(trained):
    run, Port.events[:], seen = trained
    assert (Port.events[0], Port.events[-1]) == ("made", "closed")
    assert episodes() == [13] * 7 + [9]
    stored = replay_of(run)
    taken = stored["action"][stored["first"] == 0, 0]
    np.testing.assert_allclose(2 * taken, Port.actions(), atol=1e-6)
    assert latest(run).facts["steps"] == 100 and latest(run).facts["updates"] >= 20
    assert seen == rows(run)
    assert max(row.get("slowest_decision_ms", 0) for row in seen) > 0


def test_best_holds_the_weights_that_played_its_episode(trained):
    run, Port.events[:], seen = trained
    judged = {row["steps"]: row["eval/return_mean"] for row in seen if "eval/return_mean" in row}
    assert list(judged) == [65, 91]  # when due, and in the last episode that fits
    end = max(judged, key=judged.get)
    stored = replay_of(run)
    start = end - 13 + (end - 13) // 13
    assert stored["reward"][start : start + 14].sum() == pytest.approx(judged[end], rel=1e-5)
    policy = minidreamer.load(run, checkpoint="best").policy()
    again = [policy(each)[0] for each in stored["readings"][start : start + 13]]
    np.testing.assert_allclose(again, Port.actions()[end - 13 : end], atol=1e-5)


@pytest.mark.parametrize(
    ("command", "steps"),
    [
        ("evaluate RUN --episodes 2", [13, 13]),
        ("collect RUN --episodes 1 --out OUT", [13]),
        ("collect plants:Port --episodes 1 --out OUT", [13]),
        ("check plants:Port --rig", []),
    ],
)
def test_other_commands_make_one_instance_and_close_it(trained, tmp_path, command, steps):
    Port.events.clear()
    with pytest.raises(SystemExit, match="0"):
        main([{"RUN": str(trained[0]), "OUT": str(tmp_path)}.get(x, x) for x in command.split()])
    assert (episodes(), Port.events[-1]) == (steps, "closed")


def test_a_finished_run_leaves_the_rig_alone_and_a_sweep_refuses_one(trained, tmp_path):
    Port.events.clear()
    minidreamer.resume(trained[0])
    with pytest.raises(UserError, match="one instance"):
        minidreamer.sweep("plants:Port", seeds=2, out=tmp_path, settings={"env.rig": True})
    assert not Port.events


def test_without_the_flag_the_error_names_it(tmp_path):
    with pytest.raises(UserError, match=r"(?s)the port is busy.*--rig"):
        toys.train(tmp_path, "plants:Port", steps=10)


def test_a_rig_that_stops_or_raises_is_closed_and_saved_and_no_action_is_replayed(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, Port(trouble=lambda: signal.raise_signal(signal.SIGINT), at=20), steps=99)
    before = Port.actions()
    assert (latest(tmp_path).facts["steps"], Port.events[-1]) == (20, "closed")
    Port.events.clear()
    with pytest.raises(UserError, match="after step 49: ZeroDivisionError"):
        minidreamer.resume(tmp_path, env=Port(trouble=lambda: 1 / 0, at=30))
    assert episodes() == [13, 13, 4] and not set(before) & set(Port.actions())
    assert (latest(tmp_path).facts["steps"], Port.events[-1]) == (49, "closed")
    assert len(replay_of(tmp_path)["reward"]) == 49 + 5


def test_a_frozen_learner_delays_no_step_and_a_dead_one_stops_the_rig(tmp_path):
    """Far more is reported meanwhile than a pipe can hold."""
    others = set(psutil.Process().children())

    class Freezing(Port):
        def step(self, action):
            self.steps = getattr(self, "steps", 0) + 1
            if self.steps in (50, 1000):
                (learner,) = set(psutil.Process().children()) - others
                learner.suspend() if self.steps == 50 else learner.kill()
                threading.Event().wait(0.1)
            return Cart.step(self, action)

    with pytest.raises(UserError, match="The learning process"):
        train(tmp_path, rig := Freezing(), ONE | {"training.real_time": True}, steps=10**6)
    assert rig.steps >= 1000 and Port.events[-1] == "closed"


@pytest.mark.parametrize(
    ("seconds", "keeps_time"),
    [
        ([0.0] * 9, True),
        ([0.0, 0.0, 0.02] * 20, False),  # a simulator on a busy machine
        ([0.0] * 150 + [0.02] * 10, True),  # It has worked off what piled up while we compiled.
        ([0.02] * 10 + [0.0] * 150, True),  # It catches up after a stall.
    ],
)
def test_only_a_plant_that_never_kept_time_is_made_to_wait(seconds, keeps_time):
    rhythm = Rhythm(None)
    for each in seconds:
        rhythm.add(each)
    assert rhythm.keeps_time == keeps_time


def own_loop(learner, count):
    """It cuts every other episode, and leaves the last within a repeat."""
    env = Doors()
    for step in range(count):
        if step % 10 in (0, 7):
            observation, info = env.reset(seed=step)
            action = learner.reset(observation, info=info)
        *result, info = env.step(action)
        action = learner.step(*result, mask=info["action_mask"])


def test_an_own_loop_repeats_and_its_folder_is_a_run_that_goes_on(tmp_path):
    one, other = tmp_path / "one", tmp_path / "other"
    online = partial(minidreamer.online, Doors.observation_space, Doors.action_space, masked=True)
    for run, settings in {one: IN_STEP, other: ONE}.items():  # It finds that this plant can wait.
        with online(out=run, settings=settings | {"env.action_repeat": 2}) as learner:
            own_loop(learner, 90)
    assert same_learner(one, other) and latest(one).facts["updates"] > 5
    with pytest.raises(OSError, match="unplugged"), online(out=one, steps=100) as learner:
        with pytest.raises(UserError, match="Begin one with reset"):
            learner.step(np.zeros(5), 0)
        own_loop(learner, 11)
        raise OSError("unplugged")
    assert learner.done and latest(one).facts["steps"] == 101
    assert sum(row.get("train/episodes", 0) for row in rows(one)) == 17 + 2
    assert minidreamer.evaluate(minidreamer.load(one, env=Doors), 1)["length_mean"] == 7
    with pytest.raises(UserError, match=r"minidreamer\.online"):
        minidreamer.resume(one, steps=200)
    narrower = minidreamer.online(spaces.Box(0, 1, (4,)), Doors.action_space, out=one)
    with pytest.raises(UserError, match=r"\(5,\)(?s:.*)\(4,\)"), narrower:
        pass


def test_a_part_that_was_given_to_online_needs_no_trust_afterwards(tmp_path):
    settings = IN_STEP | {"behavior.bonus": "plugins:LastReading", "behavior.bonus_args.weight": 7}
    box = spaces.Box(-1, 1, (1,))
    with minidreamer.online(box, box, out=tmp_path, settings=settings) as learner:
        learner.reset([0])
    assert minidreamer.load(tmp_path).learner.networks.world.bonuses["own"].weight == 7
