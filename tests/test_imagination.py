"""The parts that make dreams pay, each against a case that can be worked out by hand."""

import gymnasium
import numpy as np
import pytest

import toys
from minidreamer import UserError, api, resume
from minidreamer.agent import Learner, ranges
from minidreamer.autograd import Generator, Tensor, full, grad
from minidreamer.behavior.actor import Choice
from minidreamer.behavior.dream import Dream
from minidreamer.behavior.rolled import RolledStarts
from minidreamer.bench import random_steps
from minidreamer.common.spec import Batch, Spec, Steps
from minidreamer.config import nest, resolve
from minidreamer.training.search import has_signal
from minidreamer.world.scales import StandardScale
from tasks import Corridor


def learner_with(spec=None, **settings):
    config = resolve(nest(toys.TINY | {k.replace("__", "."): v for k, v in settings.items()}))
    return Learner(spec or Spec(3, 1), config.world, config.behavior)


def paid(rewards, actions=None, terminal=None):
    """Steps [T, 1] of one stream."""
    rewards = np.array(rewards, np.float32)[:, None]
    zeros = np.zeros_like(rewards)
    actions = zeros[..., None] if actions is None else actions[:, None, None]
    return Steps(None, actions, rewards, zeros, zeros if terminal is None else terminal[:, None])


def test_returns_are_the_sums_of_what_follows():
    steps = random_steps(Spec(1, 1), 300, 3)
    expected, later = np.zeros((300, 3)), 0
    for t in reversed(range(300)):
        factor = np.where(steps.first[t], 1, 0.9) * (1 - steps.terminal[t])
        later = expected[t] = steps.reward[t] + factor * later
    found = ranges.returns(steps.reward, steps.first, steps.terminal, 0.9)
    np.testing.assert_allclose(found, expected, rtol=1e-3)


def test_the_bins_hold_a_prize_that_comes_after_costs():
    learner, episode = learner_with(behavior__discount=0.99), [-1] * 60 + [130]
    learner.track(paid(episode * 3, terminal=np.arange(183) % 61 == 60))
    assert learner.networks.behavior.critic.seen.numpy()[1] == 130


@pytest.mark.parametrize(
    ("usual", "events", "is_believed"),
    [
        (1, [1e6], False),
        (1, [1e6] * 5, False),
        (1, [300], False),
        (1, [300] * 2, True),
        (0, [1e6], True),
    ],
)
def test_a_large_reward_is_believed_once_it_has_come_back(usual, events, is_believed):
    rewards = np.r_[np.random.default_rng(0).uniform(-usual, usual, 1000), events]
    low, high = ranges.believed(rewards)
    assert low < -usual
    assert (high >= events[0]) == is_believed


def test_outliers_do_not_move_the_scale_and_are_not_lost():
    x = np.random.default_rng(0).normal(3, 2, (256, 2))
    x[[5, 9], 0] = 1e6, 1e3
    x[:, 1] = np.arange(256) == 7  # constant but for one event
    scale = StandardScale(2)
    scale.update(Tensor(x))
    np.testing.assert_allclose(scale.std.numpy(), [2, 1 / 16], rtol=0.1)
    assert abs(scale(Tensor(x)).numpy()).max() < 25
    np.testing.assert_allclose(scale.invert(scale(Tensor(x))).numpy(), x, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(("events", "found"), [(0, False), (3, False), (9, True)])
def test_a_cost_of_effort_is_no_signal(events, found):
    actions = np.random.default_rng(0).uniform(-1, 1, 2000)
    happened = (np.arange(2000) % 200 == 50) * (np.arange(2000) < 200 * events)
    costs = -0.1 * actions**2
    assert has_signal(paid(costs + 100 * happened, actions)) == found
    assert has_signal(paid(costs, actions, terminal=happened)) == found
    assert has_signal(paid(costs + np.sin(np.arange(2000) / 300), actions))


@pytest.mark.parametrize(("renewal", "expected"), [(0, [3, 1, 1]), (1, [1, 1, 1])])
def test_a_rolled_start_goes_on_unless_its_dream_ended_or_ran_wild(renewal, expected):
    latents = Tensor([[[0], [2], [4], [6]], [[1], [3], [5], [50]]])
    dream = Dream(latents, [], None, Tensor([[1, 1, 1, 1], [1, 1, 0, 1]]))
    rolled = RolledStarts(3, 1, renewal)
    rolled.go_on(dream, Generator(0).next())
    assert rolled.latents.numpy().ravel().tolist() == expected


@pytest.mark.parametrize(("mix", "expected"), [(1, 1 + 0.25 * (2 + 0.5 * 8)), (0.5, 5.375)])
def test_an_imagined_return_by_hand(mix, expected):
    """Every value is 8. With mix 0.5: 8 / 2 + (1 + 0.25 (8 / 2 + (2 + 0.5 × 8) / 2)) / 2."""
    learner = learner_with(behavior__horizon=2, behavior__discount=0.5, behavior__mix=mix)
    critic, zeros = learner.networks.behavior.critic, full((1, 1), 0)
    critic.bounds.assign(np.array([0, 16]))  # An untrained critic answers with the middle.
    latents = full((3, 1, learner.latent_size), 0)
    choices = [Choice(zeros, zeros, zeros, zeros)] * 3
    dream = Dream(latents, choices, Tensor([[9], [1], [2]]), Tensor([[1], [0.5], [1]]))
    assert float(critic._imagined_return(critic.fast, dream)) == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore:invalid value")
def test_no_prior_learns_from_the_jump_between_episodes_or_from_anothers_share():
    world, steps = learner_with().networks.world, random_steps(Spec(3, 1), 3, 8)
    steps.first[:] = 1
    steps.first[1, [2, 6]] = 0  # the third prior's
    _, _, terms = world.loss(
        Batch(Steps(*map(Tensor, steps)), full((8, 11), 0)), Generator(0).next()
    )
    gradient = grad(terms["dynamics"], world.rssm.priors.weights[-1]).numpy()
    assert (abs(gradient).sum((1, 2)) > 0).tolist() == [False, False, True, False]


def test_a_dream_that_starts_where_an_episode_ended_teaches_the_actor_nothing():
    learner, steps = learner_with(behavior__rolled=0), random_steps(Spec(3, 1), 3, 4)
    learner.networks.world.survival.layers[-1].bias.assign(-100)
    batch = Batch(Steps(*map(Tensor, steps)), full((4, learner.latent_size), 0))
    gradients, _, _ = learner.update.gradients(batch, Generator(0).next())
    assert max(abs(each.numpy()).max() for each in gradients["actor"]) < 1e-20


@pytest.mark.parametrize("explore", [False, True])
def test_a_planner_is_seeded_by_the_averaged_actor_unless_it_explores(explore):
    planner = {"horizon": 1, "candidates": 1, "elites": 1, "rounds": 1, "from_actor": 1}
    learner = learner_with(behavior__planner=planner)
    actor = learner.networks.behavior.actor
    actor.average.layers[-1].bias.assign(np.array([9, -9]))
    actor.network.layers[-1].bias.assign(np.array([-9, -9]))
    action, _ = learner.actor(1, explore=explore)(np.zeros((1, 3)), np.zeros((1, 1)), np.ones(1))
    assert action.item() == pytest.approx(-1 if explore else 1, abs=0.01)


def test_fewer_steps_buy_more_work_for_each_unless_the_user_says_otherwise():
    short, long = (api.configure("toys:Cart", steps=steps) for steps in (2000, 2_000_000))
    assert short.training.steps_per_update < 1 < long.training.steps_per_update
    assert short.training.random_steps < 500 < long.training.random_steps
    assert short.env.count == 1 < long.env.count
    chosen = api.configure("toys:Cart", steps=2000, settings={"training.steps_per_update": 3})
    assert chosen.training.steps_per_update == 3


@pytest.mark.parametrize(("steps", "priors"), [(100_000, 2), (2_000_000, 1), (None, 1)])
def test_the_humanoid_takes_lighter_updates_when_steps_are_plentiful(steps, priors):
    assert api.configure("humanoid", steps=steps).world.priors == priors


def test_the_replay_of_many_readings_stays_under_a_gigabyte():
    space = gymnasium.spaces.Box(-1, 1, (6400,))
    assert api.configure(lambda: toys.Sampled(space)).replay.capacity * 8 * 6400 < 1e9


def test_a_search_resumes_exactly(tmp_path):
    whole, halves = tmp_path / "whole", tmp_path / "halves"
    toys.train(whole, Corridor, steps=160)
    toys.train(halves, Corridor, steps=100)
    assert not toys.latest(halves).facts["found"]
    resume(halves, steps=160)
    assert toys.same_learner(whole, halves)


def test_a_mirrored_replay_holds_each_step_and_its_image():
    config = api.configure("humanoid", steps=100, settings=toys.TINY | {"env.count": 1})
    with toys.simulation(config) as simulation:
        trainer = simulation.trainer
        for _ in range(6):
            simulation.advance()
        body, stored = trainer.interface.spec.anatomy, trainer.replay.read(0)
    for column, reflect in (("readings", body.readings), ("action", body.actions)):
        np.testing.assert_array_equal(stored[column][1::2], reflect(stored[column][::2]))
        assert not np.allclose(stored[column][1::2], stored[column][::2])
    np.testing.assert_array_equal(stored["reward"][1::2], stored["reward"][::2])


@pytest.mark.parametrize(
    ("settings", "limit"),
    [
        ({"replay.batch": 10**9}, "16384"),
        ({"replay.batch": 10**4}, "16,384"),
        ({"world.hidden": 10**6}, "4096"),
        ({"world.hidden": 4096, "world.priors": 64}, "500,000,000"),
        ({"behavior.critic": [10**6]}, "4096"),
        ({"behavior.horizon": 10**6}, "256"),
        ({"behavior.horizon": 256, "behavior.rolled": 10**4}, "262,144"),
    ],
)
def test_a_size_past_its_limit_is_refused_by_name(settings, limit):
    with pytest.raises(UserError, match=limit):
        resolve(nest(settings))


def critic_gradient(steps, **settings):
    learner = learner_with(**settings)
    learner.track(paid([-1, 1] * 20))
    latent, noise = full((4, learner.latent_size), 0), Generator(0).next()
    gradients, _, _ = learner.update.gradients(Batch(Steps(*map(Tensor, steps)), latent), noise)
    return max(abs(each.numpy()).max() for each in gradients["critic"])


@pytest.mark.filterwarnings("ignore:invalid value")
def test_with_no_real_transition_the_critics_learn_from_dreams_alone():
    steps = random_steps(Spec(3, 1), 3, 4)
    steps.first[:] = 1
    assert critic_gradient(steps, behavior__dream_weight=0) == 0
    assert critic_gradient(steps) > 0


def test_an_update_moves_the_rolled_starts():
    learner = learner_with()
    latent = np.zeros((4, learner.latent_size), np.float32)
    learner.start_update(Batch(random_steps(Spec(3, 1), 6, 4), latent)).result()
    assert abs(learner.update.rolled.latents.numpy()).sum(1).all()
