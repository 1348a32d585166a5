"""Copies in workers, and in a vector environment of the user's."""

import json
import os
import threading
from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import psutil
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TransformObservation

import minidreamer
from minidreamer import UserError
from minidreamer.api import configure
from minidreamer.common.spec import Steps
from minidreamer.config import EnvSettings
from minidreamer.envs import EnvFailure, Interface
from minidreamer.envs.workers import Cost, Workers, workers_for
from minidreamer.training import lanes
from plants import Doors, Slow
from test_data import replay_of
from toys import TINY, Cart, latest, same_learner, simulation, train

OFTEN = {"training.eval_every": 40, "training.eval_share": 100, "training.steps_per_update": 1}


@pytest.fixture(autouse=True)
def _no_process_left():
    before = psutil.Process().children()
    yield
    left = set(psutil.Process().children()) - set(before)
    assert all("resource_tracker" in each.cmdline()[-1] for each in left)  # multiprocessing's


def evaluations(run):
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [row["eval/return_mean"] for row in rows if "eval/return_mean" in row]


@pytest.mark.parametrize(
    ("cost", "steps", "cores", "workers"),
    [
        (Cost(0.020, 0.0001), 1e4, 2, 8),
        (Cost(0.005, 0.005), 1e4, 2, 2),
        (Cost(0.005, 0.005), 1e4, 3, 4),
        (Cost(0.005, 0.005), 1e4, 1, 0),
        (Cost(0.0003, 0.0003), 1e9, 8, 0),
        (Cost(0.020, 0.0001), 100, 2, 0),
    ],
)
def test_workers_start_where_they_pay(cost, steps, cores, workers):
    assert workers_for(EnvSettings(), cost, steps, cores) == workers


def test_workers_learn_what_one_process_does_and_one_that_dies_leaves_a_run(tmp_path):
    here, there, notes = tmp_path / "here", tmp_path / "there", tmp_path / "notes"
    notes.mkdir()
    settings = OFTEN | {"env.count": 3, "env.workers": 0}
    train(here, "plants:Slow", settings, steps=130)
    train(there, "plants:Slow", settings, steps=60)
    config = there / "config.toml"
    config.write_text(config.read_text().replace("workers = 0", "workers = 2"))
    minidreamer.resume(there, steps=130, env=partial(Slow, notes=notes))
    assert len({path.name.split("-")[0] for path in notes.iterdir()}) == 3  # All were closed.
    assert same_learner(here, there)
    assert set(evaluations(here)) <= set(evaluations(there))
    config.write_text(config.read_text().replace("workers = 2", "workers = 1"))
    with pytest.raises(UserError, match=r"process ended with status 3.\nSaved at step \d+"):
        minidreamer.resume(there, steps=999, env=partial(Slow, fate="dies", parent=os.getpid()))
    assert latest(there).facts["steps"] > 130


def test_a_worker_that_raises_is_quoted_and_one_that_hangs_is_stopped():
    settings, fates = EnvSettings(count=2, timeout=0.3), iter(["raises", "hangs"])
    made = Workers(settings, lambda: Slow(fate=next(fates)), Cart(), Interface.of(Cart()), 1, 0)
    with closing(made) as workers:
        for index, message in enumerate([r"step 30 .* diverged \(plants.py", "gave no answer"]):
            with pytest.raises(EnvFailure, match=message):
                for order in [("reset", 0)] + [("act", np.float32([0]))] * 30:
                    workers.tell(index, *order)
                    workers.ask(index)


class Tuned(Slow):
    gain = 1

    def step(self, action):
        return super().step(action * self.gain)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (partial(Slow, fate=threading.Lock()), "cannot pickle"),
        (Tuned, "there, the same seed and actions give other steps"),
    ],
)
def test_a_slow_simulator_that_a_worker_cannot_make_stays(capsys, monkeypatch, make, reason):
    monkeypatch.setattr("minidreamer.training.opening.workers_for", lambda *_: 1)
    monkeypatch.setattr(Tuned, "gain", 0.5)
    with simulation(configure(Cart, settings=TINY), make) as source:
        source.advance()
    assert f"cannot run in other processes: {reason}" in capsys.readouterr().err


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_gives_each_real_transition_in_any_mode(tmp_path, mode):
    def make():
        # Gymnasium keeps no copy of a last observation that `reset` overwrites.
        carts = Cart(length=3, end="terminated"), Cart(length=5)
        makers = [partial(TransformObservation, cart, np.copy, None) for cart in carts]
        return SyncVectorEnv(makers, copy=False, autoreset_mode=mode)

    train(tmp_path, make, {"env.count": 8}, steps=80)
    stored = {name: x.reshape(-1, 2, *x.shape[1:]) for name, x in replay_of(tmp_path).items()}
    position, _, count = np.moveaxis(stored["readings"], -1, 0)
    assert len(count) > 40
    np.testing.assert_array_equal(count, np.arange(len(count))[:, None] % [4, 6])
    np.testing.assert_array_equal(stored["first"], count == 0)
    np.testing.assert_array_equal(stored["terminal"], count == [3, -1])
    np.testing.assert_allclose(stored["reward"], -abs(position) * (count > 0), 1e-6)
    velocity = stored["readings"][..., 1]
    noise = velocity[1:] - 0.9 * velocity[:-1] - 2 * stored["action"][1:, :, 0]
    assert abs(noise[count[1:] > 0]).max() < 0.5
    agent = minidreamer.resume(tmp_path, steps=100, env=make)
    assert minidreamer.evaluate(agent, 2)["length_mean"] == 3


@pytest.mark.parametrize(("where", "mode"), [("info", "SameStep"), ("method", "Disabled")])
def test_a_vector_instance_has_its_masks_heeded_and_stays_open(tmp_path, where, mode):
    vector = SyncVectorEnv([lambda: Doors(where)] * 2, autoreset_mode=mode)
    train(tmp_path, vector, steps=70)
    assert latest(tmp_path).facts["updates"] and not vector.closed


def test_a_vector_whose_worker_dies_leaves_a_run(tmp_path):
    makers = [partial(Slow, fate="dies", parent=os.getpid())]
    with pytest.raises(UserError, match=r"one of its processes has ended.*\nSaved at step 29"):
        train(tmp_path, lambda: AsyncVectorEnv(makers, context="spawn"), steps=99)


def test_a_vector_that_is_one_array_trains(tmp_path):
    train(tmp_path, lambda: gymnasium.make_vec("CartPole-v1", 2), steps=30)
    assert evaluations(tmp_path)[0] > 5


def test_a_stream_that_runs_ahead_skips_episodes_and_joins_no_two(monkeypatch):
    monkeypatch.setattr(lanes, "_LONGEST_LEAD", 5)
    lined, given = lanes.Lanes(2), []
    for t in range(200):  # One stream's episodes have two actions, and the other's never ends.
        ages = np.float32([t % 2, t])
        steps = Steps(ages[:, None], ages[:, None], ages, 1 * (ages == 0), 0 * ages)
        last = Steps(*(np.float32(x) for x in ([[2]], [[2]], [2], [0], [1])))
        given += lined.line_up(steps, ages[:, None], {0: last} if t and t % 2 == 0 else {})
    ages, first = (np.array([x[column] for x, _ in given]) for column in (0, 3))
    assert ages[:, 1, 0].tolist() == list(range(200))
    assert (np.diff(ages[:, 0, 0]) == 1)[first[1:, 0] == 0].all()
