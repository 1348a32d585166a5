"""One instance, ever: as an environment, and in a loop of the user's own."""

import json
import signal
import threading

import numpy as np
import psutil
import pytest
from gymnasium import spaces

import minidreamer
import toys
from minidreamer import UserError
from minidreamer.cli import main
from plants import Doors, Port
from test_data import replay_of
from toys import Cart, latest, same_learner

ONE = toys.TINY | {"env.count": 1, "training.eval_episodes": 1}
IN_STEP = ONE | {"training.real_time": False}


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


def test_a_stopped_run_is_saved_and_goes_on_with_no_action_replayed(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, Port(trouble=lambda: signal.raise_signal(signal.SIGINT), at=20), steps=50)
    before = Port.actions()
    assert (latest(tmp_path).facts["steps"], Port.events[-1]) == (20, "closed")
    Port.events.clear()
    minidreamer.resume(tmp_path, env=Port)
    assert episodes() == [13, 13, 4] and not set(before) & set(Port.actions())
    assert len(replay_of(tmp_path)["reward"]) == 50 + 5


def test_a_rig_that_raises_is_closed_and_its_run_saved(tmp_path):
    with pytest.raises(UserError, match="after step 19: ZeroDivisionError"):
        train(tmp_path, Port(trouble=lambda: 1 / 0, at=20), steps=50)
    assert (latest(tmp_path).facts["steps"], Port.events[-1]) == (19, "closed")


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


def own_loop(out, env, count, settings=IN_STEP, **arguments):
    both = env.observation_space, env.action_space
    with minidreamer.online(*both, out=out, settings=settings, **arguments) as learner:
        for step in range(count):
            if step % 10 == 0:  # It cuts episodes as it likes.
                observation, info = env.reset(seed=step)
                action = learner.reset(observation, info=info)
            *result, info = env.step(action)
            action = learner.step(*result, mask=info.get("action_mask"))
            if result[2] or result[3]:
                with pytest.raises(UserError, match="Begin one with reset"):
                    learner.step(*result)
                observation, info = env.reset()
                action = learner.reset(observation, info=info)
        return learner


def test_an_own_loop_repeats_and_its_folder_is_a_run_that_goes_on(tmp_path):
    one, other = tmp_path / "one", tmp_path / "other"
    own_loop(one, Cart(), 60)
    own_loop(other, Cart(), 60, ONE)  # It finds by itself that this plant can wait.
    assert same_learner(one, other) and latest(one).facts["updates"] > 5
    assert own_loop(one, Cart(), 20, steps=80).done
    assert replay_of(one)["readings"][:, 2].tolist() == list(range(11)) * 8
    assert sum(row.get("train/episodes", 0) for row in rows(one)) == 6
    assert minidreamer.evaluate(minidreamer.load(one, env=Cart), 1)["length_mean"] == 13
    with pytest.raises(UserError, match=r"minidreamer\.online"):
        minidreamer.resume(one, steps=100)
    wider = spaces.Box(0, 1, (4,)), Cart.action_space
    with (
        pytest.raises(UserError, match=r"\(3,\)(?s:.*)\(4,\)"),
        minidreamer.online(*wider, out=one),
    ):
        pass


def test_an_own_loop_heeds_masks_within_a_repeat_and_is_saved_when_it_raises(tmp_path):
    class Unplugged(Doors):
        def reset(self, *, seed=None, options=None):
            if seed == 90:
                raise OSError("unplugged")
            return super().reset(seed=seed)

    with pytest.raises(OSError, match="unplugged"):
        own_loop(tmp_path, Unplugged(), 100, IN_STEP | {"env.action_repeat": 2}, masked=True)
    assert latest(tmp_path).facts["steps"] == 90 and latest(tmp_path).facts["updates"]
