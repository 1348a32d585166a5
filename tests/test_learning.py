"""Tiny tasks that must really be learned, through the public API."""

import numpy as np
import pytest

import minidreamer
from minidreamer.agent import Learner
from minidreamer.bench import random_steps
from minidreamer.common.spec import Batch, Spec
from minidreamer.config import read_preset, resolve
from minidreamer.training import checkpoint

SMALL = {
    "training.random_steps": 200,
    "training.steps_per_update": 2,
    "env.count": 8,
    "training.eval_every": 10**6,
    "replay.batch": 16,
    "world.deter": 32,
    "world.hidden": 32,
    "world.optimizer.rate": 2e-3,
    "behavior.discount": 0.9,
    "behavior.actor": [32],
    "behavior.critic": [32, 32],
    "behavior.actor_optimizer.rate": 2e-3,
    "behavior.critic_optimizer.rate": 2e-3,
}
GAUSSIAN = {"world.latent": "gaussian", "world.stoch": 8, "world.dynamics_weight": 0.5}
CATEGORICAL = GAUSSIAN | {"world.latent": "categorical", "world.classes": 8}
STATE_VALUE = {
    "behavior.value": "state",
    "behavior.horizon": 4,
    "behavior.starts": 0,
    "behavior.mix": 0.95,
    "behavior.bins": 255,
    "behavior.entropy_weight": 3e-3,
}


def train(out, task, steps, settings=None, **env_args):
    settings = SMALL | (settings or {})
    if "behavior.value" not in settings:
        settings["behavior.rolled"] = 16
    return minidreamer.train(
        f"tasks:{task}", steps=steps, out=out, settings=settings, env_args=env_args
    )


def mean_return(agent, episodes=20):
    env, policy, total = agent.make_env(), agent.policy(), 0
    for seed in range(episodes):
        observation, over = env.reset(seed=seed)[0], False
        policy.reset()
        while not over:
            observation, reward, terminated, truncated, _ = env.step(policy(observation))
            total, over = total + reward, terminated or truncated
    return total / episodes


@pytest.mark.parametrize("gradient", ["dynamics", "reinforce"])
@pytest.mark.parametrize(
    ("settings", "discrete"),
    [
        pytest.param({}, False, id="observed-action"),
        pytest.param(GAUSSIAN, False, id="gaussian-action"),
        pytest.param(CATEGORICAL, True, id="categorical-action"),
        pytest.param(GAUSSIAN | STATE_VALUE, True, id="gaussian-state"),
        pytest.param(CATEGORICAL | STATE_VALUE, False, id="categorical-state"),
    ],
)
def test_each_latent_critic_and_gradient_learns(tmp_path, settings, discrete, gradient):
    agent = train(
        tmp_path, "Reach", 6000, settings | {"behavior.gradient": gradient}, discrete=discrete
    )
    assert mean_return(agent) > -1.5


@pytest.mark.parametrize("pay", [1e-4, 1e4])
def test_the_scale_of_readings_and_rewards_does_not_matter(tmp_path, pay):
    agent = train(tmp_path, "Reach", 6000, scales=[1e-3, 1e3, 1e3], pay=pay)
    assert mean_return(agent) / pay > -1.5


def test_the_prior_ties_each_action_to_its_own_step(tmp_path):
    agent = train(tmp_path, "Echo", 4000, {"behavior.target_std": 0.5})
    actions = np.random.default_rng(0).uniform(-1, 1, (8, 1))
    future = agent.predict([[0], *actions[:2]], actions[:2], actions[2:])
    for predicted in (future.observations[:, 0], future.rewards):
        assert np.abs(predicted - actions[2:, 0]).mean() < 0.15
        assert np.abs(predicted - actions[1:-1, 0]).mean() > 0.3


def test_a_cue_is_recalled_eight_steps_later(tmp_path):
    assert mean_return(train(tmp_path, "Cue", 12_000), episodes=100) >= 0.95


@pytest.mark.parametrize("settings", [{}, STATE_VALUE], ids=["action", "state"])
def test_a_time_limit_bootstraps_and_an_end_does_not(tmp_path, settings):
    assert mean_return(train(tmp_path, "Quit", 3000, settings)) == 1


@pytest.mark.parametrize("what", ["readings", "reward"])
def test_one_wild_value_does_not_matter(tmp_path, what):
    agent = train(tmp_path, "Glitch", 3000, {"env.count": 1}, what=what)
    stored = [checkpoint.read(path).groups["steps"][what] for path in tmp_path.glob("*/steps-*")]
    assert (np.concatenate(stored) == 1e6).sum() == 1
    assert mean_return(agent, episodes=15) > -1.5


def test_a_reading_that_is_rarely_large_is_predicted_at_its_size(tmp_path):
    agent = train(tmp_path, "Plateau", 2000)
    usual, rare = (agent.predict([[x]], [], [[0]]).observations[0, 0] for x in (0, 100))
    assert abs(usual) < 2
    assert 80 < rare < 120


@pytest.mark.parametrize(("search_steps", "finds"), [(20_000, True), (0, False)])
def test_held_actions_find_a_reward_that_noise_does_not(tmp_path, search_steps, finds):
    settings = {"training.search_steps": search_steps, "behavior.discount": 0.97}
    assert (mean_return(train(tmp_path, "Corridor", 4000, settings), 1) > 40) == finds


@pytest.mark.parametrize(("task", "heeded"), [("Lag", 1), ("Reach", 0)])
def test_memory_is_heeded_only_where_it_helps(tmp_path, task, heeded):
    agent = train(tmp_path, task, 3000, {"training.random_share": 0.5})
    assert float(agent.learner.networks.world.rssm.memory) == heeded


def test_a_nan_gradient_is_skipped_and_counted():
    spec, config = Spec(3, 1), resolve(minidreamer.config.nest(SMALL))
    learner = Learner(spec, config.world, config.behavior)
    steps, latent = random_steps(spec, 5, 16), np.zeros((16, learner.latent_size), np.float32)
    learner.start_update(Batch(steps, latent)).result()
    before = [p.numpy() for p in learner.networks.world.parameters()]
    steps.readings[2, 3, 1] = np.nan
    latents, metrics = learner.start_update(Batch(steps, latent)).result()
    assert metrics["skipped"] == 1
    assert all(np.isfinite(x).all() for x in (latents, *learner.state().values()))
    assert all(map(np.array_equal, before, learner.networks.world.parameters(), strict=False))


@pytest.mark.parametrize(
    ("preset", "count"), [("dreamerv3-1m", 688_409), ("dreamerv3-12m", 9_927_065)]
)
def test_dreamerv3_has_the_published_number_of_parameters(preset, count):
    config = resolve(read_preset(preset))
    assert Learner(Spec(376, 17), config.world, config.behavior).parameter_count == count
