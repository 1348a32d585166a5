"""The replay keeps the starts of long episodes in its batches."""

import numpy as np
import pytest

from minidreamer.common.spec import Spec, Steps
from minidreamer.config import ReplaySettings
from minidreamer.replay import Replay


def filled(length, terminates=False, steps=6000, **settings):
    """Two streams whose one reading is the step's age."""
    settings = ReplaySettings(young_share=0.3, capacity=8000, **settings)
    replay = Replay(settings, Spec(1, 1), 1, streams=2)
    for t in range(steps):
        age, zeros = np.float32([t, t + 37 * (t > 0)]) % length, np.zeros((2, 1), np.float32)
        ends = (age == length - 1) * terminates
        replay.add(Steps(age[:, None], zeros, zeros[:, 0], age == 0, ends), zeros)
    return replay, settings


def young_in(replay):
    rng = np.random.default_rng(0)
    return np.mean([replay.sample(rng).steps.readings[1, :, 0] < 100 for _ in range(400)], 0)


@pytest.mark.parametrize("within_episodes", [False, True])
def test_every_row_of_a_batch_is_young_as_often_as_asked(within_episodes):
    shares = young_in(filled(1000, within_episodes=within_episodes)[0])
    assert shares.mean() == pytest.approx(0.3, abs=0.03)
    assert np.ptp(shares) < 0.15


@pytest.mark.parametrize(
    ("length", "terminates", "share"), [(200, False, 0.5), (1000, True, 0.1), (4000, False, 0.075)]
)
def test_short_or_ending_episodes_are_left_alone_and_no_start_counts_over_thrice(
    length, terminates, share
):
    assert young_in(filled(length, terminates)[0]).mean() == pytest.approx(share, abs=0.02)


def test_a_replay_that_is_read_back_draws_the_same():
    replay, settings = filled(1000)
    twin = Replay(settings, Spec(1, 1), 1, streams=2)
    twin.write(replay.oldest, replay.read(replay.oldest))
    slots = [each.sample(np.random.default_rng(0)).slots for each in (replay, twin)]
    np.testing.assert_array_equal(*slots)
