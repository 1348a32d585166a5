"""The analyses, on models whose every flaw is known."""

import tracemalloc
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from minidreamer.agent import Learner
from minidreamer.agent.foresight import Future
from minidreamer.common.spec import Spec, Steps
from minidreamer.config import nest, resolve
from minidreamer.diagnostics import accuracy, learning
from minidreamer.diagnostics.physics import physics
from minidreamer.diagnostics.study import Study
from test_bodies import made, played
from toys import TINY

SPEC = Spec(readings=3, continuous=1)
LENGTHS = (70, 9, 120, 33)


class Exact:
    """The world itself: a pushed point, a clock and a constant. Its latent is its readings.

    The policy never pushes. A step pays 1 when the clock shows a multiple of 10.
    """

    def step(self, x, action):
        return np.column_stack([0.8 * x[:, 0] + action[:, 0], x[:, 1] - 1, x[:, 2]])

    def observe(self, readings, actions, first):
        return readings

    def imagine(self, latents, actions):
        path = np.stack([latents := self.step(latents, action) for action in actions])
        return Future(path, self.rewards(path), self.continues(path))

    def dream(self, latents, steps):
        return self.imagine(latents, np.zeros((steps, len(latents), 1)))

    def decode(self, latents):
        return latents

    def rewards(self, latents):
        return 1.0 * (latents[..., 1] % 10 == 0)

    def continues(self, latents):
        return 1.0 * (latents[..., 1] > 0)

    def values(self, latents):
        return None


def study_of(**flaws):
    """Of episodes that end when their clock has run down, by a model with these methods."""
    world, rng, rows = Exact(), np.random.default_rng(0), []
    for length in LENGTHS:
        x, action = np.float32([[0, length, 7]]), np.zeros((1, 1))
        for t in range(length + 1):
            rows.append((x[0], action[0], world.rewards(x)[0] * (t > 0), t == 0, t == length))
            x = world.step(x, action := rng.uniform(-1, 1, (1, 1)).astype(np.float32))
    real = Steps(*(np.array(column, np.float32) for column in zip(*rows, strict=True)))
    vars(world).update(flaws)
    return Study(world, real, SPEC, [(name, name) for name in ("point", "clock", "constant")])


def test_a_perfect_model_has_zero_error():
    study = study_of()
    found = accuracy.trust(study)
    assert not found.numbers["model"].any() and found.numbers["no_change"].min() > 0.1
    assert (found.title, found.alarming) == (
        "The model can be trusted for at least 50 steps",
        False,
    )
    assert list(accuracy.by_group(study).numbers["groups"]) == ["point", "clock"]
    returns = learning.returns(study).numbers
    assert returns["real"] == pytest.approx(returns["imagined"]) == returns["dreamed"]
    for analysis in (learning.actions, learning.returns, learning.events):
        assert not analysis(study).alarming


def test_a_model_that_predicts_no_change_has_exactly_the_baselines_error():
    study = study_of(step=lambda x, action: x)
    groups = accuracy.by_group(study).numbers["groups"]
    for curves in (*groups.values(), accuracy.trust(study).numbers):
        np.testing.assert_array_equal(curves["model"], curves["no_change"])
    # The clock is off by one more at each step, and no branch runs on into the next episode.
    clock = study.real.readings[:, 1]
    unit = np.abs(clock - clock.mean()).mean()
    np.testing.assert_allclose(groups["clock"]["model"], np.arange(1, 51) / unit, rtol=1e-5)
    assert groups["clock"]["trusted_steps"] == int(0.5 * unit)
    assert accuracy.trust(study).alarming and learning.actions(study).alarming


def test_the_headline_is_one_that_most_branches_meet():
    def imagine(latents, actions):
        """Two branches in five are wrong from their seventh step on, by 0.8 on average."""
        futures = Exact().imagine(latents, actions)
        futures.latents[6:, np.arange(len(latents)) % 5 < 2, 1] += 1.6 * unit
        return futures

    unit = study_of().units[1]
    found = accuracy.trust(study_of(imagine=imagine))
    assert found.numbers["model"].max() < accuracy.TRUSTED_ERROR
    assert found.title == "The model can be trusted for 6 steps"


def test_a_prediction_of_nan_is_not_trusted():
    study = study_of(step=lambda x, action: x * np.where(np.arange(len(x)) % 2, np.nan, 1)[:, None])
    assert accuracy.trust(study).numbers["steps"] == 0


def test_a_study_of_many_readings_holds_no_error_for_each_of_them():
    width, count = 4000, 400
    readings = np.random.default_rng(0).random((count, width), np.float32)
    first, model = np.float32(np.arange(count) % 100 == 0), Exact()
    model.step = lambda x, action: x
    real = Steps(readings, np.zeros((count, 1), np.float32), 0 * first, first, 0 * first)
    study = Study(model, real, Spec(width, 1), [("x", f"x[{i}]") for i in range(width)])
    tracemalloc.start()
    accuracy.trust(study), accuracy.by_group(study), learning.actions(study)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60e6  # Errors of 256 branches would take 200 MB for each of three curves.


def test_the_floor_is_the_error_of_decoding_what_was_seen():
    study = study_of(decode=lambda latents: latents + np.array([0, 2, 0]))
    groups = accuracy.by_group(study).numbers["groups"]
    np.testing.assert_allclose(groups["clock"]["floor"], 2 / study.units[1])
    assert not groups["point"]["floor"].any()


@pytest.mark.parametrize("latent", ["observed", "gaussian"])
def test_observations_after_the_context_do_not_change_predictions(latent):
    config = resolve(nest(TINY | {"world.latent": latent}))
    learner = Learner(SPEC, config.world, config.behavior)
    study = replace(study_of(), model=learner.foresight)
    start = study.starts[branch := 20]
    predicted = study.model.decode(study.imagined.latents[:, branch])

    def changed_from(step):
        readings = study.real.readings.copy()
        readings[step:] *= -0.5
        return replace(study, real=study.real._replace(readings=readings))

    for world in ("imagined", "dreamed"):
        before, after, control = (
            getattr(each, world).latents[:, branch]
            for each in (study, changed_from(start + 1), changed_from(start))
        )
        assert np.array_equal(before, after) and not np.allclose(before, control)

    readings, actions = study.real.readings[:, None], study.real.action[1:, None]
    ahead = min(50, LENGTHS[0] - start)
    public = study.model.predict(readings[: start + 1], actions[: start + ahead]).latents
    np.testing.assert_allclose(
        predicted[:ahead], study.model.decode(public[:, 0]), atol=1e-4, rtol=1e-4
    )


def test_rare_events_are_reported_as_precision_and_recall():
    # Never foreseeing an end is right in 228 steps of 232.
    study = study_of(
        continues=lambda x: np.ones(x.shape[:-1]), rewards=lambda x: 0.8 * (x[..., 1] % 5 == 0)
    )
    found = learning.events(study)
    ends, rewards = found.numbers["ends"], found.numbers["rewards"]
    assert (ends["real"], ends["recall"]) == (4, 0) and np.isnan(ends["precision"])
    assert (rewards["real"], rewards["precision"], rewards["recall"]) == (24, 24 / 47, 1)
    assert found.table[2] == ["episode ends", "4", "0", "0", "–", "0%"]
    assert learning.events(study_of(rewards=lambda x: np.zeros(x.shape[:-1]))).alarming


def test_a_policy_that_exploits_the_model_is_told_from_a_hopeful_model():
    def dream(latents, steps):
        path = np.tile([0, 10, 7], (steps, len(latents), 1))
        return Future(path, Exact().rewards(path), Exact().continues(path))

    stuck_on_a_reward = study_of(dream=dream)
    found = learning.returns(stuck_on_a_reward)
    assert (found.numbers["dreamed"], found.alarming) == (15, True)
    assert "exist only in the model" in found.verdict
    assert "too hopeful" in learning.returns(study_of(rewards=lambda x: x[..., 2])).verdict


def test_the_critic_is_held_against_the_discounted_return():
    def values(x):
        return np.array(
            [sum(0.99 ** (t - 1 - at) for at in range(0, t, 10)) for t in x[:, 1].astype(int)]
        )

    numbers = learning.returns(study_of(values=values)).numbers
    assert numbers["value"] == pytest.approx(numbers["discounted_return"])


def test_physics_finds_the_flaws_that_were_put_in():
    env, body = made("Humanoid-v4", "0:45")
    observations, _, touching, _ = played(env, 25)
    readings = np.tile(observations[:, :45].astype(np.float32), (3, 1))
    first = np.float32(np.arange(75) % 25 == 0)
    landing = np.tile([False, *(bool(now - last) for last, now in pairwise(touching))], 3)

    def decode(latents):
        """A latent is a step's number, and whether it is dreamed."""
        steps, dreamed = np.minimum(latents[..., 0], 74).astype(int), latents[..., 1]
        decoded = readings[steps]
        decoded[..., 22:] += np.where(landing[steps], 0.3, 0.1)[..., None]
        decoded[..., 8:16] += np.repeat([0.01, 0.02], 4)  # the right leg, then the left
        decoded[..., 0] -= dreamed
        decoded[..., 18] += 3 * dreamed
        return decoded

    model = Exact()
    model.observe = lambda *_: np.arange(75)[:, None, None] * [1, 0]
    model.step = lambda x, action: x + np.array([1, 0])
    model.dream = lambda x, steps: model.imagine(x + np.array([0, 1]), range(steps))
    model.decode = decode
    real = Steps(readings, np.zeros((75, 17), np.float32), 0 * first, first, 0 * first)
    study = Study(model, real, Spec(45, 17), [("", "")] * 45, body)
    found = {finding.key: finding.numbers for finding in physics(study)}

    assert found["contacts"]["touchdowns"] == landing.sum() > 0
    assert found["contacts"]["velocities"]["ratio"] == pytest.approx(3, rel=1e-3)
    assert found["contacts"]["positions"]["ratio"] == pytest.approx(1, rel=1e-3)
    legs, arms = found["sides"].values()
    assert (legs["left"], legs["right"]) == pytest.approx((0.02, 0.01), rel=1e-3)
    assert (legs["differs"], arms["differs"]) == (True, False)
    for shares in found["violations"].values():
        assert shares["real"] < 0.02 and shares["dreamed"] == 1
    assert (found["fallen"]["real"][0], found["fallen"]["dreamed"][0]) == (0, 1)
