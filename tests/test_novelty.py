"""The bonus for new observations, against a plain count, and what it makes an agent do."""

from collections import Counter

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import minidreamer
from minidreamer.common.spec import Spec, Steps
from minidreamer.config import ReplaySettings
from minidreamer.replay import Replay
from toys import same_learner, train

SETTINGS = {"length": 2, "batch": 3000, "novelty": 2, "boredom": 0.5}


def fill(replay, views, first):
    """Both are [T, N]."""
    for view, starts in zip(views, first, strict=True):
        zeros = np.zeros_like(view)
        steps = Steps(np.c_[view], np.c_[zeros], zeros, starts, zeros)
        replay.add(Steps(*map(np.float32, steps)), np.c_[zeros])


@pytest.mark.parametrize("capacity", [400, 90])
def test_a_new_sight_pays_by_its_rarity_in_the_replay_and_a_repeat_costs(capacity):
    rng, settings = np.random.default_rng(0), ReplaySettings(capacity=capacity, **SETTINGS)
    views, first = rng.geometric(0.2, (100, 3)), np.arange(100)[:, None] % [4, 9, 20] == 0
    replay, resumed = (Replay(settings, Spec(1, 1), 1, 3) for _ in range(2))
    fill(replay, views[:70], first[:70])
    resumed.write(replay.oldest, replay.read(replay.oldest))
    fill(resumed, views[70:], first[70:])

    new, episodes = [], [set(), set(), set()]
    for (t, stream), view in np.ndenumerate(views):
        if first[t, stream]:
            episodes[stream].clear()
        new.append(view not in episodes[stream])
        episodes[stream].add(view)
    kept = list(zip(range(300), views.flat, new, strict=True))[-capacity:]
    counts = Counter(view for _, view, is_new in kept if is_new)
    expected = {
        number % capacity: 2 / counts[view] ** 0.5 if is_new else -0.5
        for number, view, is_new in kept
    }
    batch = resumed.sample(rng)
    assert set(batch.slots.flat) == set(expected)
    np.testing.assert_allclose(batch.bonus, np.vectorize(expected.get)(batch.slots), rtol=1e-6)


class Corridor(gymnasium.Env):
    """Nothing is ever paid. One action of four leads on, and the others back to the start."""

    observation_space, action_space = spaces.Discrete(7), spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.time = 0
        return self.place, {}

    def step(self, action):
        self.place, self.time = (self.place + 1) * int(action == self.place % 4), self.time + 1
        return self.place, 0.0, False, self.time == 6, {}


CURIOUS = {"replay.novelty": 1, "replay.boredom": 0.2, "world.bonus_weight": 1}


def test_the_bonus_leads_on_where_nothing_is_paid_and_is_not_predicted_as_reward(tmp_path):
    settings = CURIOUS | {"world.hidden": 32, "behavior.discount": 0.8, "replay.batch": 16}
    settings |= {"behavior.actor": [32], "behavior.critic": [32], "training.random_steps": 200}
    agent = minidreamer.train(Corridor, settings=settings, steps=4000, out=tmp_path)
    env, policy = Corridor(), agent.policy()
    env.reset()
    assert [env.step(policy(env.place))[0] for _ in range(6)] == [1, 2, 3, 4, 5, 6]
    np.testing.assert_allclose(agent.predict([0], [], [0, 1, 0]).rewards, 0, atol=1e-3)


def test_counts_survive_a_resume(tmp_path):
    for name, steps in ("whole", 500), ("parts", 400):
        train(tmp_path / name, Corridor, CURIOUS, steps=steps)
    minidreamer.resume(tmp_path / "parts", steps=500)
    assert same_learner(tmp_path / "whole", tmp_path / "parts")
