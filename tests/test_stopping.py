"""What a run is left with when it, or its environment, does not end as planned."""

import signal
import sys
import threading

import numpy as np
import pytest

import minidreamer
from minidreamer import UserError
from minidreamer.agent.learner import Pending
from minidreamer.training import checkpoint, signals
from minidreamer.training.simulation import EVALUATION_SEED, Simulation
from minidreamer.training.skips import Skips
from toys import Cart, latest, train

OFTEN = {"training.eval_every": 50, "training.eval_share": 100}


class Troubled(Cart):
    """Calls `trouble` in its own step `at` of training, or in the episodes with those `seeds`."""

    def __init__(self, trouble, at=None, seeds=()):
        super().__init__()
        self.trouble, self.at, self.seeds, self.steps = trouble, at, seeds, 0

    def step(self, action):
        self.steps += self.np_random_seed >= 2**24
        if self.steps == self.at or self.np_random_seed in self.seeds:
            self.trouble()
        return super().step(action)


def ctrl_c():
    signal.raise_signal(signal.SIGINT)


def fail():
    raise RuntimeError("no solution")


def is_latest(agent):
    stored = latest(agent.run).groups["learner"]
    return all(np.array_equal(x, stored[name]) for name, x in agent.learner.weights().items())


def best(run):
    return checkpoint.read(run / "best.safetensors").facts


def test_weights_that_were_never_judged_are_not_passed_over(tmp_path, capsys):
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, lambda: Troubled(ctrl_c, at=45), OFTEN, steps=400)
    assert is_latest(minidreamer.load(tmp_path))
    assert "latest checkpoint" in (said := capsys.readouterr().err)
    assert "(step 90, not evaluated yet). Its best is older (step 50, return -" in said
    assert not is_latest(minidreamer.load(tmp_path, checkpoint="best"))


def test_updates_that_take_no_step_leave_a_best_behind_too(tmp_path):
    train(tmp_path, steps=60)
    saved = latest(tmp_path)
    saved.facts.update(judged=False, updates=saved.facts["updates"] + 1)
    saved.groups["learner"] = {name: x + 1 for name, x in saved.groups["learner"].items()}
    checkpoint.write(tmp_path / "latest.safetensors", saved)
    assert is_latest(minidreamer.load(tmp_path))


def test_a_best_that_is_newer_than_the_last_save_is_taken(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, lambda: Troubled(ctrl_c, at=30), steps=90)
    saved = (tmp_path / "latest.safetensors").read_bytes()
    minidreamer.resume(tmp_path, env=Cart)
    (tmp_path / "latest.safetensors").write_bytes(saved)  # as after a kill
    assert not is_latest(minidreamer.load(tmp_path))


def test_a_closing_evaluation_that_was_cut_short_is_made_on_resume(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, lambda: Troubled(ctrl_c, seeds=[EVALUATION_SEED + 1]), steps=60)
    assert not (tmp_path / "best.safetensors").exists()
    minidreamer.resume(tmp_path, env=Cart)
    assert best(tmp_path)["steps"] == 60


def test_the_best_is_judged_anew_in_a_changed_environment(tmp_path):
    class Costly(Cart):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, reward - 100, *rest

    train(tmp_path, settings=OFTEN, steps=60)
    agent = minidreamer.resume(tmp_path, steps=120, env=Costly)
    score = minidreamer.evaluate(agent, 2, EVALUATION_SEED)["return_mean"]
    assert best(tmp_path)["score"] == score < -1300
    assert latest(tmp_path).facts["guard"]["best"] < -1300


@pytest.mark.parametrize("trouble", [fail, sys.exit])
def test_bad_evaluation_seeds_do_not_end_a_run(tmp_path, trouble):
    bad, good = EVALUATION_SEED + np.array([0, 2, 3]), EVALUATION_SEED + np.array([1, 4])
    agent = train(tmp_path, lambda: Troubled(trouble, seeds=bad), steps=60)
    scores = [minidreamer.evaluate(agent, 1, seed)["return_mean"] for seed in good.tolist()]
    assert best(tmp_path)["score"] == np.mean(scores)
    assert '"eval/episodes_failed": 3' in (tmp_path / "metrics.jsonl").read_text()


def test_an_environment_that_fails_on_every_evaluation_seed_ends_it(tmp_path):
    seeds = range(EVALUATION_SEED, 2**24)
    with pytest.raises(UserError, match=r"no solution.*\nSaved at step 60"):
        train(tmp_path, lambda: Troubled(fail, seeds=seeds), steps=60)


def test_an_environment_that_exits_is_a_failure(tmp_path):
    with pytest.raises(UserError, match=r"SystemExit: 0 \(test_stopping.py.*\nSaved at step 8"):
        train(tmp_path, lambda: Troubled(lambda: sys.exit(0), at=45), steps=100)
    minidreamer.resume(tmp_path, env=Cart)
    with pytest.raises(UserError, match="SystemExit"):
        minidreamer.evaluate(minidreamer.load(tmp_path, env=lambda: Troubled(sys.exit, seeds=[0])))
    with pytest.raises(UserError, match="SystemExit"):
        train(tmp_path / "other", sys.exit)


@pytest.mark.parametrize(("presses", "grace"), [(1, 0.01), (2, 1000)])
def test_a_run_is_saved_though_its_environment_hangs(tmp_path, monkeypatch, capsys, presses, grace):
    def hang():
        try:
            for _ in range(presses):
                ctrl_c()
            threading.Event().wait(20)
        except Exception:
            pass
        pytest.fail("The environment was left to wait.")

    monkeypatch.setattr(signals, "_GRACE_SECONDS", grace)
    monkeypatch.setattr(signals, "_ECHO_SECONDS", -1 if presses > 1 else 1000)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, lambda: Troubled(hang, at=45), steps=100)
    assert "Stopping" in (said := capsys.readouterr().err)
    assert "did not answer" in said
    assert latest(tmp_path).facts["steps"] >= 88
    minidreamer.resume(tmp_path, env=Cart)
    assert latest(tmp_path).facts["steps"] >= 100


def test_outside_an_environment_a_later_ctrl_c_does_not_wait(tmp_path, monkeypatch):
    monkeypatch.setattr(signals, "_ECHO_SECONDS", -1)
    monkeypatch.setattr(Simulation, "advance", lambda self: [ctrl_c(), ctrl_c(), fail()])
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, steps=100)


@pytest.mark.parametrize(("steps", "stopped_at"), [(100, "100"), (10_000, r"3\d\d")])
def test_a_run_whose_updates_are_skipped_stops(tmp_path, monkeypatch, steps, stopped_at):
    def skipping(pending, result=Pending.result):
        skipped.append(1)
        return result(pending)[0], {"skipped": len(skipped) - 1}

    skipped = []
    monkeypatch.setattr(Pending, "result", skipping)
    message = rf"Stopped at step {stopped_at}: \d+ of the last \d+ updates were skipped"
    with pytest.raises(UserError, match=message):
        train(tmp_path, steps=steps)
    with pytest.raises(UserError, match="skipped"):
        minidreamer.resume(tmp_path)


def test_a_few_skipped_updates_are_no_reason_to_stop_and_a_late_streak_is():
    skips = Skips(skipped=40)
    skips.require_few(10_000)
    skips.skipped += 2
    skips.require_few(10_002)
    skips.skipped += 60
    with pytest.raises(UserError, match="60 of the last 100"):
        skips.require_few(10_102)
