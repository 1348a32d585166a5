"""What is not allowed is never chosen, nor counted on."""

import numpy as np
import pytest

from minidreamer import nn
from minidreamer.agent import Learner
from minidreamer.autograd import Generator, Tensor, full
from minidreamer.bench import random_steps
from minidreamer.common.spec import Batch, Spec, Steps
from minidreamer.config import nest, resolve
from toys import TINY

SPEC = Spec(2 + 7, 1, (4, 3), masked=True)
PLANNER = {"horizon": 2, "candidates": 6, "elites": 2, "rounds": 2, "from_actor": 2}


def learner_with(spec=SPEC, **behavior):
    config = resolve(nest(TINY), {"behavior": behavior})
    return Learner(spec, config.world, config.behavior)


@pytest.mark.parametrize("unimix", [0, 0.3])
def test_a_masked_choice_is_the_plain_one_among_those_allowed(unimix):
    masked = nn.Categorical.among(Tensor([1, 0, 1]), Tensor([0.3, 50, -1]), unimix)
    plain = nn.Categorical.from_logits(Tensor([0.3, -1]), unimix)
    np.testing.assert_allclose(masked.probs, np.insert(plain.probs.numpy(), 1, 0), rtol=1e-6)
    assert float(masked.entropy()) == pytest.approx(float(plain.entropy()))


@pytest.mark.parametrize("behavior", [{"unimix": 0.1}, {"planner": PLANNER}], ids=["actor", "plan"])
def test_each_choice_is_allowed_and_an_unknown_mask_is_predicted(behavior):
    learner, rng = learner_with(**behavior), np.random.default_rng(0)
    learner.networks.world.mask.logits.layers[-1].bias.assign(np.r_[-1, -1, 1, -1, -1, -1, -1])
    mask = np.float32(rng.random((200, 7)) < 0.4)
    readings = np.c_[rng.normal(size=(200, 2)), mask]
    action, _ = learner.actor(200, explore=True)(readings, np.zeros((200, 8)), np.ones(200))
    mask[~mask[:, :4].any(1), :4] = 0, 0, 1, 0
    mask[~mask[:, 4:].any(1), 4:] = 1  # Where nothing seems allowed, anything is.
    assert ((action[:, 1:] * mask).sum(1) == 2).all()
    assert action[:, 1:].any(0).all()


def test_dreams_keep_to_the_predicted_mask():
    learner = learner_with(horizon=2)
    world, predicted = learner.networks.world, np.r_[0, 1, 0, 0, 0, 0, 1]
    world.mask.logits.layers[-1].bias.assign(predicted - 0.5)
    given = np.r_[1, 0, 0, 0, 1, 0, 0]
    starts = Tensor(np.tile(np.r_[np.zeros(world.rssm.size), given], (20, 1)))
    dream = learner.networks.behavior.dream(world, starts, Generator(0).next())
    actions = dream.stacked(3).action.numpy()[..., 1:]
    assert (actions == np.array([given, predicted, predicted])[:, None]).all()


def test_the_mask_is_learned_where_it_is_known_and_no_target_counts_on_what_it_forbids():
    learner = learner_with(Spec(1 + 2, 0, (2,), masked=True), horizon=0)
    steps = random_steps(learner.spec, 3, 8)
    steps.readings[..., 1:], steps.action[:], steps.first[1:] = (1, 0), (1, 0), 0
    steps.readings[:, 1:, 1:] *= np.arange(3)[:, None, None] > 0  # Most first masks are unknown.
    batch = Batch(Steps(*map(Tensor, steps)), full((8, learner.latent_size), 0))
    learner.track(steps)

    def gradients(worth):
        """When the slow critics think this much of the forbidden action, and of nothing else."""
        for slow in learner.networks.behavior.critic.slow:
            hidden, output = slow.layers
            weight = np.zeros(hidden.linear.weight.shape)
            weight[-1] = 1
            hidden.linear.weight.assign(weight)
            output.weight.assign(worth * np.linspace(-1, 1, 51))
        return learner.update.gradients(batch, Generator(0).next())[0]

    gradients(0)  # The first sets the statistics.
    low, high = gradients(-1), gradients(1)
    np.testing.assert_allclose(low["critic"][-1], high["critic"][-1], atol=1e-6)
    # The head starts at even chances, and 17 of the 24 steps know their mask.
    np.testing.assert_allclose(low["world"][-1], np.array([-0.5, 0.5]) * 17 / 24, rtol=1e-5)
