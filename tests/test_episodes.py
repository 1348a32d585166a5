"""Sequences within episodes, held-out episodes, and training in turns."""

import json
import math
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import minidreamer
from minidreamer import bench
from minidreamer.agent import Learner
from minidreamer.agent.foresight import Future
from minidreamer.api import configure
from minidreamer.autograd import Generator, Tensor
from minidreamer.common.spec import Batch, Spec, Steps
from minidreamer.config import ReplaySettings, nest, resolve
from minidreamer.envs.origin import Origin
from minidreamer.replay import Replay
from minidreamer.training.check import check
from minidreamer.training.held_out import held_out_metrics
from pictures import SMALL_IMAGES
from toys import TINY, latest, same_learner


def counting_replay(rows, lengths=(3, 12), **settings):
    """Readings are (episode, step within it). An episode's last step pays 1 and is terminal."""
    settings = ReplaySettings(**{"capacity": 200, "batch": 2000, "length": 5} | settings)
    replay, episodes, begun = (
        Replay(settings, Spec(2, 1), 1, len(lengths)),
        np.zeros(len(lengths)),
        0,
    )
    for row in range(rows):
        times = row % np.array(lengths)
        for stream in np.flatnonzero(times == 0):
            episodes[stream] = begun = begun + 1
        last = times + 1 == lengths
        steps = Steps(np.c_[episodes, times], np.c_[times > 0], last, times == 0, last)
        replay.add(Steps(*map(np.float32, steps)), np.c_[times])
    return replay


@pytest.mark.parametrize("rows", [60, 171])
@pytest.mark.parametrize("rewarded", [0, 0.5])
def test_sequences_stay_in_one_training_episode_and_are_padded_at_the_tail(rows, rewarded):
    replay = counting_replay(rows, within_episodes=True, held_out=0.25, rewarded_share=rewarded)
    batch = replay.sample(np.random.default_rng(0))
    (episode, time), real = np.moveaxis(batch.steps.readings, 2, 0), batch.real > 0
    assert (episode == episode[0]).all()
    assert real[0].all() and (real[:-1] >= real[1:]).all() and not real.all()
    assert (np.diff(time, axis=0)[real[1:]] == 1).all()
    stored = replay.read(replay.oldest)["readings"]
    assert {*zip(episode[real], time[real], strict=True)} == {(e, t) for e, t in stored if e % 4}

    assert batch.steps.first[~real].all()
    replay.refresh(batch, np.where(real, time, -1)[..., None])
    assert replay.latents.min() == 0


@pytest.mark.parametrize("within", [False, True])
def test_a_share_of_sequences_holds_a_rare_reward(within):
    def share(**settings):
        replay = counting_replay(150, (70, 149), within_episodes=within, **settings)
        return replay.sample(np.random.default_rng(0)).steps.reward.any(0).mean()

    assert share() < 0.1 and 0.5 <= share(rewarded_share=0.5) < 0.56


@pytest.mark.parametrize("value", ["state", "action"])
def test_padding_reaches_no_gradient(value):
    settings = (
        TINY | SMALL_IMAGES | {"behavior.value": value, "behavior.starts": 0, "world.ensemble": 2}
    )
    config, spec = resolve(nest(settings)), Spec(2 + 64, 1, (), (8, 8, 1))
    steps, other = (bench.random_steps(spec, 4, 3, seed) for seed in (0, 1))
    mask = np.arange(4)[:, None] < [4, 1, 2]

    def gradients(kept):
        learner = Learner(spec, config.world, config.behavior)
        learner.track(Steps(*[column[0] for column in steps]))
        mixed = Steps(*[np.where(kept.T, x.T, y.T).T for x, y in zip(steps, other, strict=True)])
        mixed.first[~mask] = 1
        latent = Tensor(np.zeros((3, learner.latent_size)))
        batch = Batch(Steps(*map(Tensor, mixed)), latent, Tensor(mask))
        parts = learner.update.gradients(batch, Generator(0).next())
        return np.concatenate([g.numpy().ravel() for part in parts[0].values() for g in part])

    unchanged = gradients(np.ones_like(mask))
    np.testing.assert_array_equal(gradients(mask), unchanged)
    assert not np.array_equal(gradients(mask & (np.arange(4)[:, None] < 3)), unchanged)


def test_held_out_metrics_of_a_perfect_model_and_of_one_that_predicts_no_change():
    replay = counting_replay(12 * 8 + 5, (12,), within_episodes=True, held_out=1 / 3)

    def metrics(speed):
        def imagine(latents, actions):
            path = latents + actions.cumsum(0) * [0, speed]
            return Future(path, model.rewards(path), model.continues(path))

        model = SimpleNamespace(
            observe=lambda readings, *_: readings,
            imagine=imagine,
            decode=lambda x: x,
            rewards=lambda x: np.float32(x[..., 1] == 11),
            continues=lambda x: np.float32(x[..., 1] != 11),
        )
        return held_out_metrics(SimpleNamespace(spec=Spec(2, 1), foresight=model), replay)

    perfect, still = metrics(1), metrics(0)
    assert perfect["held_out/episodes"] == 2  # the third and the sixth; the ninth goes on
    for horizon in (1, 5, 10):
        at = f"held_out/h{horizon}/"
        assert perfect[at + "reading_error"] == perfect[at + "reward_error"] == 0
        assert perfect[at + "end_precision"] == perfect[at + "reward_recall"] == 1
        assert (
            still[at + "reading_error"] == still[at + "reading_no_change_error"] == horizon**2 / 2
        )
        assert still[at + "reward_error"] == pytest.approx(1 / (12 - horizon))
        assert still[at + "end_recall"] == 0 and math.isnan(still[at + "end_precision"])


def small_planet(out, steps, target="pictures:Lamp", **training):
    """The episodes of `Lamp` have 6 steps, so its turns end at 24, 36, 48 and so on."""
    settings = SMALL_IMAGES | {"world.deter": 8, "world.hidden": 8, "world.stoch": 4}
    settings |= {"replay.batch": 2, "replay.length": 4, "replay.held_out": 0.5}
    settings["behavior.planner"] = {"horizon": 2, "candidates": 8, "elites": 2, "rounds": 2}
    settings["training"] = training | {
        "random_steps": 20,
        "collect_steps_per_iteration": 10,
        "budgets": [25, 30, 48],
        "eval_episodes": 1,
        "eval_length": 8,
    }
    return minidreamer.train(target, preset="planet", settings=settings, steps=steps, out=out)


def test_turns_finish_their_episodes_snapshot_at_budgets_and_resume(tmp_path):
    small_planet(tmp_path / "whole", 45)
    small_planet(tmp_path / "parts", 30)
    minidreamer.resume(tmp_path / "parts", steps=45)
    assert same_learner(tmp_path / "whole", tmp_path / "parts")
    for run in tmp_path.iterdir():
        rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
        snapshots = [row for row in rows if "budget" in row]
        found = [(row["budget"], row["steps"], row["updates"]) for row in snapshots]
        assert found == [(25, 36, 36), (30, 36, 36), (48, 48, 48)]
        assert snapshots[-1]["held_out/h5/image_no_change_error"] > 0.5


@pytest.mark.parametrize(
    ("training", "updates"),
    [({"train_collect_ratio": 0.25}, 9), ({"gradient_updates_per_iteration": 5}, 10)],
)
def test_the_updates_of_a_turn(tmp_path, training, updates):
    small_planet(tmp_path, 30, **training)
    assert latest(tmp_path).facts["updates"] == updates


def test_check_does_not_wait_through_a_turn():
    settings = TINY | {"env.count": 1, "training.collect_steps_per_iteration": 10**9}
    assert (
        "steps a second" in dict(check(configure("toys:Cart", settings=settings), Origin()))["Time"]
    )


def test_an_atari_game_trains_and_resumes(tmp_path):
    pytest.importorskip("ale_py")
    settings = TINY | SMALL_IMAGES | {"env.count": 1, "env.args.max_episode_steps": 30}
    settings |= {"training.eval_episodes": 1}
    for name, steps in ("whole", 70), ("parts", 50):
        minidreamer.train("ale_py:ALE/Pong-v5", settings=settings, steps=steps, out=tmp_path / name)
    agent = minidreamer.resume(tmp_path / "parts", steps=70)
    assert same_learner(tmp_path / "whole", tmp_path / "parts")
    frame, _ = agent.make_env().reset(seed=0)
    assert agent.predict([frame], [], [0]).observations.shape == (1, 210, 160, 3)


def test_deepmind_control_is_made_without_a_word_on_standard_output():
    pytest.importorskip("dm_control")
    command = [sys.executable, "-m", "minidreamer", "check", "dm_control/cartpole-swingup-v0"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "position" in result.stdout
    assert "Warning" not in result.stdout + result.stderr
