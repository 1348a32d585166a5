"""A policy from a log alone goes as far as the log shows, and no further."""

import numpy as np
import pytest
from gymnasium import spaces

import toys
from minidreamer.data import Episode, write_episodes
from minidreamer.training.configuring import configure


def log_of(folder, logger):
    """Each step pays its action, so a model has every reason to promise more for more."""
    rng, episodes = np.random.default_rng(0), []
    for _ in range(20):
        seen = rng.uniform(-1, 1, (51, 1)).astype(np.float32)
        actions = logger(seen[:-1], rng).astype(np.float32)
        episodes.append(Episode(seen, actions, actions[:, 0], False))
    return write_episodes(folder, episodes, spaces.Box(-1, 1, (1,)), spaces.Box(-1, 1, (1,)))


def at_random(seen, rng):
    return rng.uniform(-1, 1, seen.shape)


def by_rule(seen, rng):
    return seen / 2 + rng.normal(0, 0.05, seen.shape)


@pytest.mark.parametrize(
    ("logger", "cloning"),
    [
        (at_random, 0),
        (lambda seen, rng: rng.choice([-1, 1], seen.shape), 0),
        (by_rule, 300),
        (lambda seen, rng: np.sign(seen), 300),
        (lambda seen, rng: seen * 0, 300),
    ],
)
def test_only_a_log_whose_actions_can_be_foretold_is_cloned(tmp_path, logger, cloning):
    data = log_of(tmp_path, logger)
    assert configure(None, data=data).behavior.cloning == cloning
    assert configure(None, data=data, settings={"behavior.cloning": 7}).behavior.cloning == 7


@pytest.mark.parametrize(("logger", "actions"), [(at_random, [1, 1]), (by_rule, [-0.25, 0.25])])
def test_the_policy_seeks_reward_only_where_the_log_has_been(tmp_path, logger, actions):
    settings = {"replay.capacity": 1100, "behavior.discount": 0.9, "behavior.average_rate": 1}
    settings |= {f"{part}optimizer.rate": 0.01 for part in ("world.", "behavior.actor_")}
    data = log_of(tmp_path / "log", logger)
    policy = toys.train(tmp_path / "run", None, settings, data=data, steps=500).policy()
    np.testing.assert_allclose([policy([x])[0] for x in (-0.5, 0.5)], actions, atol=0.2)
