"""Each part owns its settings, and a user's own is treated like ours."""

import shutil
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import tomli_w

import minidreamer
import plugins
from minidreamer import UserError, api
from minidreamer.agent import Learner
from minidreamer.autograd import Tensor
from minidreamer.bench import random_steps
from minidreamer.cli import main
from minidreamer.common.spec import Batch, Spec, Steps
from minidreamer.config import flatten, nest, read_preset, resolve
from tasks import Echo
from test_export import assert_parity
from toys import TINY, latest, same_learner, train

EXAMPLE = Path(__file__).parent.parent / "examples/own_part.py"
CODE = {"world.latent": "gaussian", "world.stoch": 4}


def learner_with(settings, spec=None):
    config = resolve(nest(TINY | settings))
    return Learner(spec or Spec(3, 1), config.world, config.behavior)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        (
            {"world.stoch": 8},
            "world.latent = 'gaussian' or 'categorical' or 'points', "
            "and world.latent is 'observed'",
        ),
        (CODE | {"world.priors": 4}, "world.latent = 'observed'"),
        (CODE | {"world.classes": 8}, "world.latent = 'categorical'"),
        ({"world.priors": 1, "world.memory": "always"}, "world.priors above 1"),
        (
            {"behavior.value": "state", "behavior.replay_mix": 1},
            ".* or behavior.replay_weight above",
        ),
        ({"world.bins": 15}, "world.reward = 'twohot'"),
        ({"behavior.value": "state", "behavior.rolled": 8}, "behavior.value = 'action'"),
        ({"behavior.horizon": 0, "behavior.dream_weight": 2}, "behavior.horizon above 0"),
        ({"behavior.rolled": 0, "behavior.roll_steps": 8}, "behavior.rolled above 0"),
        ({"behavior.planner.rounds": 2}, "behavior.planner.horizon above 0"),
        ({"behavior.bonus_args.weight": 2}, "behavior.bonus set to a class of your own"),
    ],
)
def test_a_setting_that_the_chosen_part_lacks_is_refused_with_the_reason(settings, reason):
    with pytest.raises(UserError, match=f"^{[*settings][-1]} would be ignored: it needs {reason}"):
        resolve(nest(settings))


def test_choosing_another_part_drops_the_settings_of_the_presets():
    config = resolve(read_preset("dreamerv3-1m"), nest({"world.latent": "observed"}))
    assert not {"world.stoch", "world.classes"} & flatten(config.table()).keys()
    with pytest.raises(UserError, match=r"world\.priors would be ignored"):
        resolve(read_preset("dreamerv3-1m"), nest({"world.priors": 2}))


def test_a_part_that_an_image_calls_for_takes_its_settings():
    assert api.configure("pictures:Lamp", settings={"world.stoch": 5}).world.stoch == 5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"world.reward": "plugins.py:Absolute"}, "or your own class as module:Class"),
        ({"world.reward": "plugins:Missing"}, "Cannot find the part plugins:Missing"),
        ({"world.reward": "plugins:Bent"}, "subclass of minidreamer.parts.RewardHead"),
        ({"world.reward": "plugins:RewardHead"}, "must define __call__ and loss"),
        ({"world.reward": plugins.Unsqueezed}, r"shape \(3, 5\), not \(3, 5, 1\)"),
        ({"behavior.bonus": plugins.LastReading}, "missing a required argument: 'weight'"),
        ({"world.encoder": plugins.Bent}, "needs world.latent = 'gaussian'"),
        (CODE | {"world.image_encoder": plugins.Flattened}, "hold nothing for it"),
        (CODE | {"world.encoder": "mixed_limbs"}, "for stored runs only"),
    ],
)
def test_a_part_that_does_not_fit_is_refused_before_training(settings, message):
    with pytest.raises(UserError, match=message):
        learner_with(settings)


def test_a_loss_of_the_wrong_shape_is_refused_and_not_averaged():
    learner, steps = (
        learner_with({"world.reward": plugins.Broadcast}),
        random_steps(Spec(3, 1), 3, 2),
    )
    with pytest.raises(UserError, match=r"loss/reward .* \(3, 2\), not \(3, 2, 2\)"):
        learner.update_program(Batch(steps, np.zeros((2, learner.latent_size))))


def test_a_planner_that_needs_the_actor_is_told_when_there_is_none():
    planner = {"horizon": 1, "method": plugins.Obedient}
    config = resolve({"behavior": {"actor_critic": False, "planner": planner}})
    with pytest.raises(UserError, match="asks for the actor"):
        Learner(Spec(3, 1), config.world, config.behavior).actor(1)


def test_an_infinite_argument_of_a_part_is_stored():
    config = resolve({"behavior": {"bonus": plugins.LastReading, "bonus_args": {"weight": np.inf}}})
    assert resolve(tomllib.loads(tomli_w.dumps(config.table()))) == config


def test_a_sweep_refuses_a_part_of_the_script_before_it_writes(tmp_path):
    grid = {"behavior.bonus": ["none", "__main__:Mine"]}
    with pytest.raises(UserError, match="cannot import __main__:Mine"):
        minidreamer.sweep("Pendulum-v1", seeds=1, out=tmp_path / "sweep", grid=grid, steps=1)
    assert not (tmp_path / "sweep").exists()


def test_own_encoders_and_an_own_head_are_trained():
    spec, own = (
        Spec(2 + 16, 1, (), (4, 4, 1)),
        {"world.channels": [2], "world.reward": "plugins:Absolute"},
    )
    own |= {"world.encoder": plugins.Bent, "world.image_encoder": plugins.Flattened}
    learner = learner_with(CODE | own | {"world.encoder_args.bend": 2}, spec)
    before, steps = learner.weights(), Steps(*map(Tensor, random_steps(spec, 3, 2)))
    learner.update(Batch(steps, Tensor(np.zeros((2, learner.latent_size)))))
    assert learner.networks.world.encoder.bend == 2
    for part in ("encoder", "vision.encoder", "reward"):
        assert learner.weights()[f"world.{part}.linear.bias"].any()
        assert not before[f"world.{part}.linear.bias"].any()


def test_several_priors_pay_predictions_as_they_pay_dreams_unless_a_head_was_chosen():
    def reward(settings):
        learner = learner_with(settings)
        learner.networks.world.rssm.rewards.mean.assign(100)
        return learner.foresight.predict(np.zeros((1, 1, 3)), np.zeros((1, 1, 1))).rewards.item()

    assert reward({}) == pytest.approx(100, abs=1)
    assert reward({"world.reward": plugins.Absolute}) == pytest.approx(0, abs=1)


@pytest.mark.parametrize(("memory", "heeded"), [("earned", 0), ("always", 1)])
def test_a_new_agent_heeds_its_memory_only_if_told_to(memory, heeded):
    rssm = learner_with({"world.memory": memory}).networks.world.rssm
    assert rssm.relevant(Tensor(np.ones(11))).numpy().tolist() == [heeded] * 8 + [1] * 3


def test_priors_can_be_followed_apart_and_their_spread_is_that_of_their_mixture():
    learner = learner_with({"world.priors": 3})
    priors, model = learner.networks.world.rssm.priors, learner.foresight
    bias = np.zeros((3, 8))
    bias[:, 0], bias[:, 4:] = [-1, 0, 4], -30  # the first reading's change, and no noise
    priors.weights[-1].assign(0), priors.biases[-1].assign(bias.ravel())
    latents, actions = np.zeros((300, learner.latent_size)), np.zeros((1, 300, 1))
    apart, together = (model.imagine(latents, actions, apart=x).latents for x in (True, False))
    np.testing.assert_allclose(model.decode(apart)[0, :, 0], [-1, 0, 4] * 100, rtol=0.02)
    np.testing.assert_allclose(model.decode(together)[0, :, 0], 1, rtol=0.02)
    spread = model.spread(latents[:1], actions[:, :1], samples=300)[0, 0]
    np.testing.assert_allclose(spread, [np.std([-1, 0, 4]), 0, 0], atol=0.05)


def test_an_own_bonus_steers_the_actor_and_an_own_planner_against_the_reward(tmp_path):
    """Echo shows the last action, and pays it. The bonus charges far more for it."""
    settings = {"behavior.bonus": plugins.LastReading, "behavior.bonus_args.weight": -50}
    settings |= {"behavior.planner": {"horizon": 1, "method": plugins.BangBang}}
    settings |= {"behavior.discount": 0.5, "behavior.horizon": 0, "behavior.starts": 0}
    settings |= {"training.random_share": 0.5, "training.steps_per_update": 0.5}
    agent = train(tmp_path, Echo, settings, steps=800)
    assert agent.learner.networks.behavior.critic.bounds.numpy()[0] < -20  # Rewards reach -2.
    assert agent.policy()([0]) == -1
    assert agent.using("actor").policy()([0]) < -0.5
    assert agent.predict([[0]], [], [[0.8]]).rewards == pytest.approx(0.8, abs=0.3)


def test_the_example_resumes_exports_and_is_run_only_if_trusted(tmp_path, monkeypatch):
    def enter(folder):
        monkeypatch.chdir(folder)
        monkeypatch.setattr(sys, "path", [x for x in sys.path if x != str(project)])
        sys.modules.pop("own_part", None)

    (project := tmp_path / "project").mkdir()
    shutil.copy(EXAMPLE, project)
    enter(project)
    whole, halves = tmp_path / "whole", tmp_path / "halves"
    for run, steps in (whole, 100), (halves, 70):
        train(run, "Pendulum-v1", {"behavior.bonus": "own_part:Surprise"}, steps=steps)
    bias = "world.bonuses.own.copy.layers.1.bias"
    assert latest(halves).groups["learner"][bias].any()
    enter(tmp_path)
    minidreamer.resume(halves, steps=100)
    assert same_learner(whole, halves)
    assert str(project).encode() not in (whole / "best.safetensors").read_bytes()

    monkeypatch.setenv("MINIDREAMER_STATE", str(tmp_path / "another user"))
    enter(tmp_path)
    for use in (
        lambda: minidreamer.load(whole, env=Echo),
        lambda: minidreamer.evaluate(whole),
        lambda: minidreamer.export(whole, "policy.onnx"),
        lambda: minidreamer.resume(whole, steps=200),
        lambda: minidreamer.train("Pendulum-v1", start_from=whole, steps=1),
        lambda: minidreamer.train("Pendulum-v1", config=whole / "config.toml", steps=1),
    ):
        with pytest.raises(UserError, match="import and call own_part:Surprise from"):
            use()
    assert "own_part" not in sys.modules
    check = ["check", "Pendulum-v1", "--config", str(whole / "config.toml")]
    with pytest.raises(SystemExit, match="1"):
        main(check)
    monkeypatch.setattr("minidreamer.training.check.check", lambda config, origin: ())
    with pytest.raises(SystemExit, match="0"):
        main([*check, "--trust"])
    pytest.importorskip("onnxruntime")
    model = minidreamer.export(whole, "policy.onnx", trust=True)
    assert_parity(minidreamer.load(whole, trust=True), model)
