"""Environments that break Gymnasium's contract, or whose copies are not apart."""

import random
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TimeLimit

import minidreamer
from minidreamer import UserError
from minidreamer.api import configure
from minidreamer.config import EnvSettings
from minidreamer.envs.contract import examine
from minidreamer.envs.origin import Origin
from minidreamer.training.check import check
from minidreamer.training.evaluation import time_limit
from test_data import replay_of
from toys import TINY, Cart, same_learner, train


class Altered(Cart):
    def __init__(self, on_reset=lambda *x: x, on_step=lambda *x: x):
        super().__init__()
        self.on_reset, self.on_step = on_reset, on_step

    def reset(self, *, seed=None, options=None):
        return self.on_reset(*super().reset(seed=seed))

    def step(self, action):
        return self.on_step(*super().step(action))


class NoSeed(Cart):
    def reset(self):
        return super().reset()


class Unseeded(Cart):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=random.getrandbits(31))


class Shared(Cart):
    """Every copy moves the same state, as copies of a PyBullet environment do."""

    simulator = np.zeros(3)

    def __init__(self):
        super().__init__()
        self.state = self.simulator


class SharedAndUnseeded(Shared, Unseeded):
    pass


class GlobalNoise(Cart):
    def reset(self, *, seed=None, options=None):
        random.seed(seed)
        return super().reset(seed=seed)

    def step(self, action):
        self.state[0] += random.random()
        return super().step(action)


class Curriculum(Cart):
    def reset(self, **arguments):
        self.mass += 0.1
        return super().reset(**arguments)


@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: TimeLimit(env, 9)])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"on_step": lambda o, r, a, b, i: (o, r, a or b, i)}, r"step .* Old Gym's `done`"),
        ({"on_step": lambda o, r, *x: (o, np.r_[r, r], *x)}, r"step .*\(2,\).* is one number"),
        ({"on_step": lambda *x: (*x[:4], None)}, r"step .* None\)\. It must .* info is a dict"),
        ({"on_step": lambda o, *x: (o[:2], *x)}, r"step .* shape \(2,\), .* declares \(3,\)"),
        ({"on_reset": lambda o, i: o}, r"reset .* array of shape \(3,\)\. It must return"),
        ({"on_reset": lambda o, i: (o, None)}, r"reset .* None\)\. It must return"),
    ],
)
def test_a_wrong_result_is_blamed_on_the_users_code_before_training(
    tmp_path, wrap, change, message
):
    with pytest.raises(UserError, match=f"Altered.{message}") as refusal:
        train(tmp_path / "run", lambda: wrap(Altered(**change)), steps=10)
    assert "(test_contract.py, line" in str(refusal.value) and not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (NoSeed, "NoSeed.reset .* cannot be called with seed"),
        (lambda: TimeLimit(NormalizeObservation(Cart()), 9), "inside NormalizeObservation"),
        (lambda: Altered(on_step=lambda o, r, *x: (o, 1e300, *x)), r"1e\+300, past float32"),
        (lambda: Altered(on_step=lambda *_: sys.exit(0)), "tried to end the process"),
        (lambda: NormalizeReward(Cart()), "inside NormalizeReward"),
        (lambda only=Cart(): only, "a new environment at each call"),  # noqa: B008
    ],
)
def test_what_cannot_be_learned_from_is_refused_with_the_reason(tmp_path, make, message):
    with pytest.raises(UserError, match=message):
        train(tmp_path / "run", make, steps=10)


@pytest.mark.parametrize(
    ("make", "shares_state", "repeats", "remembers"),
    [
        (Cart, False, True, False),
        (GlobalNoise, False, True, False),
        (Curriculum, False, True, True),
        (Unseeded, False, False, False),
        (Shared, True, True, False),
        (SharedAndUnseeded, True, False, False),
    ],
)
def test_the_trial_tells_how_copies_behave(make, shares_state, repeats, remembers):
    random.seed(0)
    before = random.getstate()
    assert examine(EnvSettings(), Origin(make))[1:4] == (shares_state, repeats, remembers)
    assert random.getstate() == before


def test_copies_of_one_simulator_train_as_a_single_copy_of_ones_own_does(tmp_path, capsys):
    often = {"training.eval_every": 20, "training.eval_share": 10}
    train(tmp_path / "own", Cart, often | {"env.count": 1}, steps=100)
    train(tmp_path / "shared", Shared, often, steps=70)
    assert "drive one simulator" in capsys.readouterr().err
    minidreamer.resume(tmp_path / "shared", steps=100, env=Shared)
    own, shared = (replay_of(tmp_path / name)["readings"] for name in ("own", "shared"))
    np.testing.assert_array_equal(shared, own)
    assert same_learner(tmp_path / "own", tmp_path / "shared")


def test_the_trial_leaves_the_copies_that_train_untouched(tmp_path):
    made = []
    train(tmp_path, lambda: made.append(Curriculum()) or made[-1], steps=2)
    assert [env.mass for env in made[-2:]] == [1.1, 1.1]


@pytest.mark.parametrize(
    ("name", "ignores"), [("toys:Cart", False), ("test_contract:Unseeded", True)]
)
def test_check_says_whether_the_seed_is_ignored(name, ignores):
    findings = check(configure(name, settings=TINY), Origin())
    assert ("ignores its seed" in next(x for topic, x in findings if topic == "Seeds")) == ignores


def test_a_time_limit_is_found_wherever_it_is_declared():
    assert (time_limit(Cart()), time_limit(TimeLimit(Cart(), 20_000))) == (None, 20_000)
    pytest.importorskip("ale_py")
    assert time_limit(gymnasium.make("ALE/Pong-v5")) == 27_000
