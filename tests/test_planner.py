"""The planner on models whose best plan is known, and the heads that serve it."""

from types import SimpleNamespace

import numpy as np
import pytest

import minidreamer
from minidreamer import UserError, nn
from minidreamer.agent import Learner
from minidreamer.agent.algorithm import Networks
from minidreamer.agent.assembly import make_chooser
from minidreamer.api import evaluate
from minidreamer.autograd import Generator, Tensor, concat, full, grad, stack
from minidreamer.common.spec import Batch, Spec, Steps
from minidreamer.compiler import jit
from minidreamer.config import nest, resolve
from minidreamer.config.agent import BehaviorSettings, PlannerSettings, WorldSettings
from minidreamer.world import WorldModel
from minidreamer.world.bonuses import Disagreement
from minidreamer.world.heads import SparseReward
from pictures import SMALL_IMAGES, Lamp
from tasks import Reach


class KnownWorld:
    """A latent is the sum of all actions so far, then the last action."""

    states, with_bonuses = staticmethod(lambda latents: latents), WorldModel.with_bonuses

    def __init__(self, spec, reward, continues=None, disagreement=None):
        self.spec, self.reward, self.bonuses = spec, reward, {"ensemble": disagreement}
        self.continues = continues or (lambda x: full(x.shape[:-1], 1))
        self.actions = []

    def imagine(self, latent, policy, steps, noise):
        assert noise is None
        latents = [latent]
        for _ in range(steps):
            self.actions.append(action := policy(latents[-1]))
            latents.append(concat([latents[-1][:, : self.spec.actions] + action, action], -1))
        return stack(latents), self.reward(stack(latents))


def decide(world, start=None, actor=None, value=None, compiled=False, **settings):
    behavior = SimpleNamespace(
        actor=SimpleNamespace(sample=lambda x, _, averaged: SimpleNamespace(action=actor(x))),
        critic=SimpleNamespace(value=lambda x, _, *actions: value(x, *actions)),
    )
    planner, generator = PlannerSettings(**{"horizon": 4} | settings), Generator(0)
    plan = make_chooser(Networks(world, behavior), planner, 0.99, True, generator.counter)

    def function(latent):
        return plan(latent, generator.next())

    start = Tensor(np.zeros((1, 2 * world.spec.actions)) if start is None else start)
    return (jit(function) if compiled else function)(start).numpy()


@pytest.mark.parametrize(("ends", "choice"), [(True, [0, 1]), (False, [1, 0])])
def test_no_reward_counts_after_a_predicted_end(ends, choice):
    """Action 0 pays 1 at every step from then on. Action 1 pays 2 once, if it comes first."""

    def reward(x):
        only_zeros, first_one = x[..., 1].equal(0), x[..., 1].equal(1) * x[..., 0].equal(0)
        return only_zeros + 2 * first_one

    world = KnownWorld(Spec(1, 0, (2,)), reward, lambda x: x[..., 1].equal(0) * (1 - ends))
    assert decide(world).tolist() == [choice]


@pytest.mark.parametrize("compiled", [False, True])
def test_each_start_gets_its_best_mixed_action(compiled):
    """One dimension should cancel the start, one wants more than its bound, and choice 2 pays."""
    spec, start = Spec(1, 2, (3,)), np.zeros((2, 10))
    start[:, 0] = 0.5, -0.3
    world = KnownWorld(spec, lambda x: -abs(x[..., 0]) + x[..., 6] + x[..., 9])
    actions = decide(world, start, compiled=compiled, horizon=2, rounds=6)
    np.testing.assert_allclose(actions, [[-0.5, 1, 0, 0, 1], [0.3, 1, 0, 0, 1]], atol=0.1)
    if not compiled:
        tried = stack(world.actions).numpy()
        assert np.abs(tried[..., :2]).max() == 1
        assert set(tried[..., 2:].ravel()) == {0, 1} and (tried[..., 2:].sum(-1) == 1).all()


def test_the_actor_proposes_what_sampling_would_miss():
    world = KnownWorld(Spec(1, 0, (20,)), lambda x: x[..., 7].equal(4))
    seven, few = np.eye(20)[7], {"candidates": 4, "elites": 2}
    assert decide(world, **few).argmax() != 7
    seeded = decide(world, actor=lambda x: Tensor([seven] * len(x)), from_actor=1, **few)
    assert seeded.argmax() == 7


def test_the_critic_sees_past_the_horizon():
    world = KnownWorld(Spec(1, 0, (2,)), lambda x: x[..., 2])
    assert decide(world).argmax() == 0
    assert decide(world, value=lambda x: 2 * x[..., 1], critic=True).argmax() == 1


@pytest.mark.parametrize(("mix", "choice"), [(0.7, 0), (0.6, 1)])
def test_mix_weighs_the_model_against_the_critic(mix, choice):
    """The model pays 1 for action 0, and the critic 2 for action 1: they tie at 2 / 3."""
    world = KnownWorld(Spec(1, 0, (2,)), lambda x: x[..., 2])

    def value(x, actions=None):
        return 0 * x[..., 0] if actions is None else 2 * actions[..., 1]

    assert decide(world, value=value, critic=True, horizon=1, mix=mix).argmax() == choice


@pytest.mark.parametrize(("weight", "choice"), [(1, 2), (-1, 1)])
def test_disagreement_is_sought_or_avoided(weight, choice):
    world = KnownWorld(
        Spec(1, 0, (3,)), lambda x: x[..., 3] / 2, None, lambda x: x[..., 5] - x[..., 4]
    )
    assert decide(world, disagreement=weight).argmax() == choice


def test_a_model_that_gives_nan_gives_no_action():
    assert np.isnan(decide(KnownWorld(Spec(1, 1), lambda x: x[..., 0] * np.nan))).all()


def fit(module, loss, updates=300):
    optimizer = nn.AdamW(module.parameters(), 1e-2)
    step = jit(lambda: optimizer.step(grad(loss().mean(), module.parameters())))
    for _ in range(updates):
        step()


def test_an_ensemble_disagrees_where_it_has_seen_nothing():
    rng = np.random.default_rng(0)
    ensemble = Disagreement(4, 2, 3, nn.Layers(16, nn.RMSNorm, rng))
    seen, fresh, novel = rng.normal(size=(3, 64, 4)) * [
        [[1, 1, 0, 0]],
        [[1, 1, 0, 0]],
        [[0, 0, 1, 1]],
    ]
    latents, batch = Tensor(np.c_[seen, seen[:, :2]]), Batch(Steps(*[full((64,), 0)] * 5), None)
    fit(ensemble, lambda: ensemble.loss(latents, batch))
    familiar, strange = (float(ensemble(Tensor(x)).mean()) for x in (fresh, novel))
    assert familiar < 0 < 1 < strange


def test_the_sparse_head_learns_the_mean_of_a_rare_reward():
    head = SparseReward(nn.MLP(2, [16], 2, np.random.default_rng(0), gain=0))
    latents, rewards = Tensor(np.eye(2)[[0] * 60 + [1] * 4]), Tensor([0] * 61 + [-40] * 3)
    fit(head, lambda: head.loss(latents, rewards, full((64,), 0)))
    np.testing.assert_allclose(head(Tensor(np.eye(2))), [0, -30], atol=0.5)


def test_kl_balancing_sends_each_weight_to_its_own_side():
    def gradients(**weights):
        quiet = {f"{name}_weight": 0 for name in ("reconstruction", "reward", "continue")}
        settings = WorldSettings(
            latent="gaussian", deter=4, hidden=4, free_nats=0, **quiet | weights
        )
        rng = np.random.default_rng(0)
        world = Learner(Spec(2, 1), settings, BehaviorSettings()).networks.world
        steps = Steps(*[Tensor(rng.random((1, 3, *shape))) for shape in [(2,), (1,), (), (), ()]])
        loss = world.loss(Batch(steps, full((3, world.latent_size), 0)), Generator(0).next())[0]
        ends = [network.layers[-1].bias for network in (world.rssm.prior, world.rssm.posterior)]
        return np.array([g.numpy() for g in grad(loss, ends)])

    plain = gradients(dynamics_weight=1, representation_weight=1)
    balanced = gradients(dynamics_weight=0.8, representation_weight=0.2)
    assert plain.all()
    np.testing.assert_allclose(balanced, plain * [[0.8], [0.2]], rtol=1e-4)


def test_a_planner_alone_learns_a_continuous_task(tmp_path):
    planner = {"horizon": 3, "candidates": 32, "elites": 6, "rounds": 2}
    settings = {"behavior": {"actor_critic": False, "planner": planner}, "world.hidden": 32}
    settings |= {"training.steps_per_update": 2, "training.eval_episodes": 1}
    agent = minidreamer.train(Reach, settings=settings, steps=2000, out=tmp_path)
    assert evaluate(agent, 5)["return_mean"] > -2.5
    with pytest.raises(UserError, match=r"has no actor\. It can use 'planner'"):
        agent.using("actor")


CODE = {"world.latent": "gaussian"}
DREAMING = {"behavior.value": "state", "behavior.horizon": 2, "behavior.bins": 255}
DREAMING |= {"world.ensemble": 4, "behavior.curiosity": 0.003, "behavior.entropy_weight": 0.002}
DREAMING |= {"behavior.planner.disagreement": 0.003}


@pytest.mark.parametrize("changes", [{}, DREAMING], ids=["as it is", "dreaming"])
def test_the_fourrooms_agent_learns_from_pixels_by_actor_planner_and_both(tmp_path, changes):
    settings = SMALL_IMAGES | {"world.latent": "categorical", "world.deter": 16, "world.hidden": 32}
    settings |= {"world.stoch": 4, "world.classes": 4, "world.patch": 2, "replay.length": 4}
    settings |= {"behavior.actor": [16], "behavior.critic": [16], "behavior.discount": 0.5}
    settings |= {"behavior.actor_optimizer.rate": 3e-3, "behavior.planner.horizon": 2}
    settings |= {"training.random_steps": 200, "training.eval_episodes": 1} | changes
    agent = minidreamer.train(Lamp, preset="fourrooms", settings=settings, steps=2000, out=tmp_path)
    for each in (agent, agent.using("actor"), agent.using("planner")):
        assert evaluate(each, 4)["return_mean"] > 5.5
    picture, _ = Lamp().reset(seed=0)
    frames = agent.predict([picture], [], [0, 1]).observations
    assert np.abs(frames - [255 - picture, picture]).mean() < 30


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"behavior.actor_critic": False}, "needs a planner.horizon"),
        ({"behavior.planner": {"horizon": 1, "candidates": 8}}, "cannot exceed candidates"),
        ({"behavior.planner": {"horizon": 1, "disagreement": -1}}, "need a world.ensemble"),
        ({"behavior.planner": {"horizon": 1, "mix": 0.5}}, "needs critic = true"),
        ({"replay.novelty": 0.1}, "set world.bonus_weight above 0"),
        (
            {"world.patch": 4, "world.convolutions": "pooled"} | CODE,
            "needs world.convolutions = 'strided'",
        ),
        ({"world.patch": 16} | CODE, "image_size must be a multiple of 128"),
        ({"replay.held_out": 0.2}, "needs replay.within_episodes"),
        ({"training.train_collect_ratio": 2}, "need training.collect_steps_per_iteration"),
        ({"training.collect_steps_per_iteration": 9, "env.count": 2}, "needs env.count = 1"),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(settings, message):
    with pytest.raises(UserError, match=message):
        resolve(nest(settings))
