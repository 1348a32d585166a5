import numpy as np
import pytest

from minidreamer.common.spec import Spec, Steps
from minidreamer.config import EnvSettings, ReplaySettings
from minidreamer.envs import Collector, EnvFailure, Interface
from minidreamer.envs.copies import Copies
from minidreamer.replay import Replay
from toys import Cart, Faulty


def collector_of(envs, **settings):
    interface = Interface.of(envs[0])
    settings = EnvSettings(**settings)
    copies = Copies(envs, Cart(), interface, settings.action_repeat)
    return Collector(copies, interface, settings, np.random.default_rng(0))


def collect(collector, count, streams=1):
    """Steps [count, streams, ...] under a constant action."""
    steps = []
    for _ in range(count):
        collector.begin(np.full((streams, 1), 0.5, np.float32))
        steps.append(collector.finish()[0])
    return Steps(*map(np.stack, zip(*steps, strict=True)))


@pytest.mark.parametrize(("end", "terminal"), [("truncated", 0), ("terminated", 1), ("both", 1)])
def test_only_a_time_limit_bootstraps(end, terminal):
    steps = collect(collector_of([Cart(length=2, end=end)]), 4)
    assert steps.terminal[:, 0].tolist() == [0, 0, terminal, 0]
    assert steps.first[:, 0].tolist() == [1, 0, 0, 1]


def test_each_last_observation_is_kept_once_and_a_reset_is_no_transition():
    collector = collector_of([Cart(length=3), Cart(length=5)])
    steps = collect(collector, 9, streams=2)
    counts = steps.readings[..., 2]  # Cart returns one array again and again.
    assert counts.T.tolist() == [[0, 1, 2, 3, 0, 1, 2, 3, 0], [0, 1, 2, 3, 4, 5, 0, 1, 2]]
    np.testing.assert_array_equal(steps.first, counts == 0)
    np.testing.assert_array_equal(steps.action[..., 0], 0.5 * (counts > 0))
    np.testing.assert_array_equal(steps.reward, -abs(steps.readings[..., 0]) * (counts > 0))
    assert collector.tally.steps == 13
    assert len(set(collector.tally.scores)) == 3


@pytest.mark.parametrize(("how", "scale"), [("sum", 1), ("mean", 0.5)])
def test_a_repeated_action_stops_at_the_end_of_the_episode(how, scale):
    single = collect(collector_of([Cart(length=3)]), 4).reward[:, 0]
    collector = collector_of([Cart(length=3)], action_repeat=2, repeat_reward=how)
    steps = collect(collector, 3)
    assert steps.readings[:, 0, 2].tolist() == [0, 2, 3]
    expected = np.array([0, single[1] + single[2], single[3]]) * scale
    np.testing.assert_allclose(steps.reward[:, 0], expected, rtol=1e-6)
    assert collector.tally.scores[0] == pytest.approx(single.sum())


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("observation", r"observation holds nan \(reading 1\)"),
        ("reward", "the reward is inf"),
        ("raise", r"RuntimeError: the motor burnt out \(toys.py, line \d+\)"),
    ],
)
def test_a_fault_is_named_with_its_step(monkeypatch, fault, message):
    monkeypatch.setenv("FAULT", fault)
    collector = collector_of([Cart(), Faulty(at=50, length=99)])
    with pytest.raises(EnvFailure, match=f"Environment 1 failed at step 50 .*: {message}"):
        collect(collector, 60, streams=2)
    assert collect(collector, 1, streams=2).first.all()


def test_an_episode_that_plays_back_differently_starts_afresh():
    before = collector_of([Cart(), Cart()])
    collect(before, 5, streams=2)
    after = collector_of([Cart(), Cart(mass=2)])
    assert after.load(*before.state()) == 1
    steps = collect(after, 1, streams=2)
    assert steps.first.tolist() == [[0, 1]]
    np.testing.assert_array_equal(steps.readings[0, 0], collect(before, 1, 2).readings[0, 0])


def test_the_state_of_an_endless_episode_stops_growing(monkeypatch):
    monkeypatch.setattr("minidreamer.envs.collector._LONGEST_REPLAYED", 10)
    before = collector_of([Cart(end="never")])
    collect(before, 30)
    arrays, facts = before.state()
    assert len(arrays["actions"]) == 10
    assert collector_of([Cart(end="never")]).load(arrays, facts) == 1


def numbered_replay(rows, dtype="float32"):
    """Two streams in which every value of step i, and its latent, is i + 1."""
    settings = ReplaySettings(capacity=21, batch=500, length=4, latent_dtype=dtype)
    replay = Replay(settings, Spec(1, 1), latent_size=1, streams=2)
    for number in np.arange(1, 2 * rows + 1, dtype=np.float32).reshape(rows, 2):
        column = number[:, None]
        replay.add(Steps(column, column, number, number, number), column)
    return replay


@pytest.mark.parametrize("rows", [4, 10, 27])
def test_replay_samples_every_transition_and_only_real_ones(rows):
    batch = numbered_replay(rows).sample(np.random.default_rng(0))
    numbers, oldest = batch.steps.reward, max(0, 2 * rows - 20)
    assert set(numbers.ravel()) == set(range(oldest + 1, 2 * rows + 1))
    assert (np.diff(numbers, axis=0) == 2).all()
    before = numbers[0] - 2
    np.testing.assert_array_equal(batch.latent[:, 0], np.where(before > oldest, before, 0))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_refreshed_latents_start_later_sequences(dtype):
    replay, rng = numbered_replay(27, dtype), np.random.default_rng(0)
    batch = replay.sample(rng)
    replay.refresh(batch, -batch.steps.readings)
    batch = replay.sample(rng)
    before = batch.steps.reward[0] - 2
    assert batch.latent.dtype == np.float32
    np.testing.assert_array_equal(batch.latent[:, 0], np.where(before > 34, -before, 0))
