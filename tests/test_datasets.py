"""Folders of episodes as users bring them: whatever they hold gives episodes or a short error."""

import errno
import io
import json
import tracemalloc
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.wrappers import TransformObservation
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import minidreamer
from minidreamer import UserError
from minidreamer.api import configure
from minidreamer.data import Episode, folder, read_episodes, write_episodes
from minidreamer.envs.spaces import to_json
from minidreamer.training.evaluation import RandomPolicy
from minidreamer.training.logged import fitted_to
from minidreamer.training.recording import record
from toys import Cart

SPACES = Dict(x=Box(-1, 1, (2,)), gear=Discrete(3)), Box(-1, 1, (1,))
EPISODE = Episode([{"x": [0, 0.5], "gear": 2}] * 3, [[0.5], [1]], [1, 2], True)
HEADER = {"format": 1, "observation_space": to_json(SPACES[0]), "action_space": to_json(SPACES[1])}
ARRAYS = {
    "observations.x": np.zeros((3, 2)),
    "observations.gear": np.zeros(3, int),
    "actions": np.zeros((2, 1)),
    "rewards": np.zeros(2),
    "terminated": True,
}
WORDS = st.sampled_from(
    [
        "Box",
        "EvenBox",
        "Discrete",
        "MultiDiscrete",
        "MultiBinary",
        "Dict",
        "Tuple",
        "Text",
        "f",
        "O",
    ]
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(WORDS, inner, max_size=1),
    max_leaves=8,
)
CONFIG = configure("toys:Cart", preset="humanoid", settings={"env.readings": "all"})
seeded = settings(max_examples=150, derandomize=True, database=None, deadline=None)


def npz(named):
    np.savez_compressed(file := io.BytesIO(), **named)
    return file.getvalue()


def assert_read_or_refused(header=HEADER, episode=None):
    with TemporaryDirectory() as scratch:
        Path(scratch, "dataset.json").write_text(json.dumps(header))
        Path(scratch, "a.npz").write_bytes(npz(ARRAYS) if episode is None else episode)
        try:
            dataset = read_episodes(scratch)
            interface = fitted_to(dataset, CONFIG)
        except UserError as error:
            assert len(str(error)) < 700
            return
    for observations, actions, rewards, _ in dataset.episodes.values():
        coded = *map(interface.observations.encode, observations), np.float32(rewards)
        assert all(np.isfinite(x).all() for x in (*coded, *map(interface.actions.encode, actions)))


@pytest.mark.filterwarnings("ignore")  # Gymnasium and NumPy remark on odd bounds.
@seeded
@given(st.sampled_from(list(HEADER)), JSON | st.dictionaries(WORDS, st.lists(JSON, max_size=4)))
def test_any_header_is_read_or_refused(key, value):
    assert_read_or_refused(HEADER | {key: value})


@seeded
@given(st.sampled_from(list(ARRAYS)), st.data())
def test_any_array_is_read_or_refused(name, data):
    shapes = st.just(np.shape(ARRAYS[name])) | arrays.array_shapes(min_dims=0, min_side=0)
    array = data.draw(arrays.arrays(arrays.scalar_dtypes() | st.just("U2"), shapes))
    assert_read_or_refused(episode=npz(ARRAYS | {name: array}))


@seeded
@given(st.integers(0, len(npz(ARRAYS))), st.integers(0, 9), st.binary(max_size=9))
def test_any_damage_to_a_file_is_read_or_refused(at, lost, put):
    whole = npz(ARRAYS)
    assert_read_or_refused(episode=whole[:at] + put + whole[at + lost :])


def test_episodes_are_found_in_any_case_at_any_depth_and_once(tmp_path):
    write_episodes(tmp_path, [EPISODE] * 3, *SPACES)
    (tmp_path / "monday/late").mkdir(parents=True)
    (tmp_path / "episode-000001.npz").rename(tmp_path / "LOG.NPZ")
    (tmp_path / "episode-000002.npz").rename(tmp_path / "monday/late/a.npz")
    (tmp_path / "monday/._a.npz").write_text("what macOS leaves on a stick")
    (tmp_path / "today").symlink_to("monday")
    write_episodes(tmp_path / "run/held_out", [EPISODE], *SPACES)
    (tmp_path / "run/config.toml").touch()
    names = [Path(each).name for each in read_episodes(tmp_path).episodes]
    assert names == ["LOG.NPZ", "episode-000000.npz", "a.npz"]


def test_a_misspelt_space_is_refused_by_name(tmp_path):
    header = write_episodes(tmp_path, [EPISODE], *SPACES) / "dataset.json"
    header.write_text(header.read_text().replace("Discrete", "Discret"))
    with pytest.raises(UserError, match=r"dataset\.json: .*'Discret'.* is no space"):
        read_episodes(tmp_path)


def test_a_failed_write_leaves_nothing_and_a_stop_leaves_whole_episodes(tmp_path, monkeypatch):
    def until_the_disk_is_full(path, columns, write=folder._write_npz):
        write(path, columns)
        if path.name == "episode-000001.npz":
            raise OSError(errno.ENOSPC, "No space left on device")

    def stopped():
        yield EPISODE
        raise KeyboardInterrupt

    monkeypatch.setattr(folder, "_write_npz", until_the_disk_is_full)
    with pytest.raises(UserError, match="No space left"):
        write_episodes(out := tmp_path / "new/data", [EPISODE] * 2, *SPACES)
    assert not any(tmp_path.iterdir())
    with pytest.raises(KeyboardInterrupt):
        write_episodes(out, stopped(), *SPACES)
    assert len(read_episodes(out).episodes) == 1


def test_a_long_episode_of_pictures_is_never_whole_in_memory(tmp_path):
    def make():
        space = Box(0, 255, (240, 320), np.uint8)
        return TransformObservation(
            Cart(length=250), lambda x: np.full((240, 320), x[2], "B"), space
        )

    tracemalloc.start()
    minidreamer.collect(make, episodes=1, out=tmp_path / "data")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    frames = np.load(tmp_path / "data/episode-000000.npz")["observations"]
    assert frames[:, 7, 7].tolist() == [*range(251)] and peak < frames.nbytes / 2


def test_a_column_takes_a_type_that_holds_every_piece(tmp_path, monkeypatch):
    monkeypatch.setattr("minidreamer.data.episodes._PIECE", 1)
    write_episodes(tmp_path, [EPISODE._replace(actions=[[1], [0.5]])], *SPACES)
    assert np.load(tmp_path / "episode-000000.npz")["actions"].tolist() == [[1], [0.5]]


@pytest.mark.parametrize("end", ["never", "truncated"])
def test_an_episode_that_is_cut_says_so(capsys, end):
    env = Cart(end=end)
    record(env, RandomPolicy(minidreamer.envs.Interface.of(env), 1), seed=4, cut=20)
    assert ("seed 4 was cut after 20 steps" in capsys.readouterr().err) == (end == "never")
