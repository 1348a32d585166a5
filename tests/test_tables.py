"""Logs as users bring them: each gives the steps of a clean one, or a message with the cause."""

import json
import sys

import numpy as np
import polars as pl
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from minidreamer import UserError
from minidreamer.data import Episode, read_episodes, write_episodes

COLUMNS = {"observations": "h2, h1", "actions": "pump"}
VALUES = np.random.default_rng(0).normal(900, 300, (40, 3)).round(2)


def lines(separator=",", cell=str, clock=str, header=("t", "h1", "h2", "pump")):
    rows = [[clock(t), *map(cell, row.tolist())] for t, row in enumerate(VALUES)]
    return [separator.join(row) for row in (header, *rows)]


def german(x):
    return f"{x:,}".translate(str.maketrans(",.", ".,"))


def read(tmp_path, text, encoding="utf-8", end="\n", **columns):
    (path := tmp_path / "log [1].CSV").write_bytes(end.join(text).encode(encoding))
    return read_episodes(path, **COLUMNS | columns)


def spans(dataset):
    """The first and last row of each piece, which must hold just those rows."""
    found = []
    for observations, actions, *_ in dataset.episodes.values():
        start = abs(VALUES[:, 1] - observations[0, 0]).argmin()
        rows = np.float32(VALUES[start : start + len(observations)])
        assert np.array_equal(observations, rows[:, [1, 0]])
        assert np.array_equal(actions, rows[:-1, 2:])
        found.append((start, start + len(actions)))
    return found


SAVED = {
    "clean": (lines(),),
    "semicolons": (lines(";", german), "utf-8-sig", "\r\n"),
    "quoted commas": (lines(cell=lambda x: f'"{german(x)}"'),),
    "thousands": (lines(cell=lambda x: f'"{x:,}"'),),
    "unicode text": (lines("\t"), "utf-16", "\r\n"),
    "title": (['Tank "B, 20 °C;;;', "", "sep=;", *lines(";", german), ";;;", ""], "cp1252"),
    "empty rows": ([*lines()[:9], "", ",,,", *lines()[9:], "", ""],),
    "case and spaces": (lines(", ", header=("T", "H1", "H2 ", "PUMP")),),
    "trailing separator": ([line + "," for line in lines()],),
    "only rows trail": ([lines()[0], *(line + "," for line in lines()[1:])],),
    "units": ([lines()[0], "s,m,m,V", *lines()[1:]],),
    "old mac": (lines(), "utf-8", "\r"),
    "newest first": ([lines()[0], *lines()[:0:-1]],),
    "blanks between": (lines(" "),),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, way):
    dataset = read(tmp_path, *SAVED[way])
    assert spans(dataset) == [(0, 39)]
    assert not dataset.has_rewards
    assert dataset.action_space == Box(VALUES[:-1, 2].min(), VALUES[:-1, 2].max())


@pytest.mark.parametrize(
    ("row", "pieces", "note"),
    [
        ("10,,{1},{2}", [(0, 9), (11, 39)], "'h1' has no number: 1 in all, first in row 12"),
        ("10,{0},#N/A,{2}", [(0, 9), (11, 39)], "'h2' has no number"),
        ("10,{0},1e300,{2}", [(0, 9), (11, 39)], "'h2' has no number"),
        ("10,{0},{1},", [(0, 10), (11, 39)], "'pump' has no number"),
        ("10,,,", [(0, 9), (11, 39)], "'h2' has no number"),
        ("10,{0}", [(0, 9), (11, 39)], "'h2' has no number"),
        ("", [(0, 9), (11, 39)], "'t' does not rise by about 1: 1 in all, first before row 13"),
        ("10.5,{0},{1},{2}", [(0, 9), (11, 39)], "'t' does not rise by about 1: 2 in all"),
        ("10.1,{0},{1},{2}", [(0, 39)], "steps up to 10% off"),
    ],
)
def test_no_step_crosses_a_gap_or_a_missing_cell(tmp_path, row, pieces, note):
    text = lines()
    text[11] = row.format(*VALUES[10])
    dataset = read(tmp_path, text)
    assert spans(dataset) == pieces
    assert note in " ".join(dataset.notes)


def test_a_wild_reading_is_cut_out(tmp_path):
    text = lines() + [line for _ in range(4) for line in lines()[1:]]
    text[11] = "10,1e9,900,900"
    dataset = read(tmp_path, text)
    assert spans(dataset)[:3] == [(0, 9), (11, 39), (0, 39)]
    assert "'h1' is far beyond all its other values: 1 in all" in " ".join(dataset.notes)


@pytest.mark.parametrize(
    "clock",
    [
        lambda t: f"2026-03-01T10:00:{t:02}.5Z",
        lambda t: f"01.03.2026 10:{t:02}",
        lambda t: f"3/{1 + t // 24}/2026 {t % 24}:00",
        lambda t: f"10:00:00,{t:02}0",
        lambda t: str(1.7e9 + t / 10).replace(".", ","),
    ],
)
def test_gaps_are_found_in_times_of_any_kind(tmp_path, clock):
    text = lines(";", clock=clock, header=("when", "h1", "h2", "pump"))
    del text[21]
    assert spans(read(tmp_path, text, time="when")) == [(0, 19), (21, 39)]


def test_parquet_with_episodes_rewards_and_dates(tmp_path):
    frame = pl.DataFrame(VALUES, ["h1", "h2", "pump"]).with_columns(
        trial=pl.Series(["a"] * 15 + ["b"] * 25),
        stamp=pl.Series(np.r_[0:30, 35:45] * 1000).cast(pl.Datetime("ms")),
        paid=pl.int_range(40),
    )
    frame.write_parquet(path := tmp_path / "log.parquet")
    dataset = read_episodes(path, **COLUMNS, episode="trial", time="stamp", reward="paid")
    assert spans(dataset) == [(0, 14), (15, 29), (30, 39)]
    assert list(dataset.episodes.values())[1].rewards.tolist() == list(range(15, 29))


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        (lines(), {"actions": "pmp"}, "no column 'pmp'. Did you mean 'pump'"),
        (lines(";"), {"actions": "", "observations": ""}, "--observations.*'t', 'h1', 'h2'"),
        (lines(), {"actions": "h1"}, "'h1' is named twice"),
        (lines(header=("h1", "h1", "h2", "pump")), {}, "2 columns named 'h1'"),
        (lines(cell=german), {}, "row 2 has more cells than the header"),
        (lines(cell=lambda x: f"{x} V"), {}, "'h2' has 0 numbers in 40 rows.* such as '.* V'"),
        (lines(clock=lambda t: str(t * t)), {}, "times are uneven"),
        (lines(clock=lambda t: "7"), {"time": "t"}, "does not hold times that rise"),
        (lines(cell=lambda x: "1"), {}, "actions never change"),
        (lines(), {"episode": "t"}, "no two whole rows of one episode"),
        (lines()[:1], {}, "0 numbers in 0 rows"),
        ([], {}, "no column 'h2'"),
    ],
)
def test_a_table_that_cannot_be_read_says_why(tmp_path, text, columns, message):
    with pytest.raises(UserError, match=rf"log \[1\].CSV: .*{message}"):
        read(tmp_path, text, **columns)


def test_a_row_with_a_cell_too_many_is_noticed_far_down(tmp_path):
    text = lines(header=("other", "h1", "h2", "pump")) + lines()[1:] * 1500
    text[-5] = "35,1,5,900,900"
    with pytest.raises(UserError, match="cells"):
        read(tmp_path, text)


def test_a_table_takes_on_the_spaces_of_an_environment(tmp_path):
    text = ["a,b,c,u", "1,2,0,1.1", "3,4,1,0", "5,6,2,0"]
    spaces = Dict([("x", Box(-9, 9, (2,))), ("gear", Discrete(3))]), Box(-1, 1)
    dataset = read(tmp_path, text, observations="a,b,c", actions="u").within(*spaces)
    ((observations, actions, *_),) = dataset.episodes.values()
    np.testing.assert_equal(observations[1], {"x": [3, 4], "gear": 1})
    assert actions.tolist() == [[1], [0]]
    assert dataset.notes == ["actions: 1 clipped, as outside their Box"]


STEPS = {"observations": np.arange(7.0), "actions": np.linspace(-1, 2, 7), "rewards": np.c_[1:8]}
D4RL = STEPS | {"terminals": np.arange(7) == 2, "timeouts": np.arange(7) == 4}


def write_hdf5(path, **arrays):
    with pytest.importorskip("h5py").File(path, "w") as file:
        file["infos/qpos"] = np.zeros(7)
        for name, array in arrays.items():
            file.create_dataset(name, data=array, compression="gzip")


@pytest.mark.parametrize(("name", "write"), [("a.npz", np.savez), ("a.hdf5", write_hdf5)])
@pytest.mark.parametrize(
    ("arrays", "expected"),
    [
        (STEPS, [([0, 1, 2, 3, 4, 5, 6], [1, 2, 3, 4, 5, 6], False)]),
        (
            STEPS | {"observations": np.arange(8.0), "terminated": np.arange(7) == 6},
            [([0, 1, 2, 3, 4, 5, 6, 7], [1, 2, 3, 4, 5, 6, 7], True)],
        ),
        (D4RL, [([0, 1, 2], [1, 5], True), ([3, 4], [4], False), ([5, 6], [6], False)]),
        (
            D4RL | {"next_observations": np.array([1, 2, 20, 4, 40, 50, 60.0])},
            [
                ([0, 1, 2, 20], [1, 2, 3], True),
                ([3, 4, 40], [4, 5], False),
                ([5, 50], [6], False),
                ([6, 60], [7], False),
            ],
        ),
    ],
)
def test_flat_arrays_are_cut_at_their_ends(tmp_path, name, write, arrays, expected):
    write(tmp_path / name, **arrays)
    episodes = read_episodes(tmp_path / name).episodes.values()
    assert [(o[:, 0].tolist(), r.tolist(), end) for o, _, r, end in episodes] == expected
    for observations, actions, *_ in episodes:
        assert np.allclose(actions, observations[:-1] / 2 - 1)


def test_an_episode_file_may_be_loosely_shaped_and_a_little_out_of_bounds(tmp_path):
    write_episodes(tmp_path, [Episode([0, 1], [0], [0])], Box(0, 9), Box(-1, 1))
    loose = {"actions": [1.2, 0, -1.01], "rewards": np.c_[1:4], "terminated": [0, 0, 1]}
    np.savez(tmp_path / "episode-000000.npz", observations=np.arange(4), **loose)
    dataset = read_episodes(tmp_path)
    np.testing.assert_equal(
        [*dataset.episodes.values()], [(np.c_[0:4], np.c_[[1, 0, -1]], [1, 2, 3], True)]
    )
    assert dataset.notes == ["actions: 2 clipped, as outside their Box"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data_format": "arrow"}, "its format is arrow, which needs: pip install pyarrow"),
        ({"observation_space": '{"type": "Mission"}'}, "custom space.*Mission"),
    ],
)
def test_minari_data_that_cannot_be_read_gets_a_short_message(
    tmp_path, monkeypatch, change, message
):
    serialization = pytest.importorskip("minari.serialization")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    space = serialization.serialize_space(Box(0, 1))
    metadata = {"observation_space": space, "action_space": space, "data_format": "hdf5"}
    metadata |= {"total_episodes": 1, "total_steps": 1, "dataset_id": "a-v0"} | change
    (tmp_path / "metadata.json").write_text(json.dumps(metadata | {"minari_version": "0.5.3"}))
    with pytest.raises(UserError, match=message):
        read_episodes(tmp_path)


def test_with_no_columns_named_the_message_lists_the_header_and_not_decimal_commas(tmp_path):
    with pytest.raises(UserError, match="Its columns are 't', 'h1', 'h2', 'pump'"):
        read(tmp_path, ["Trial 3", *lines(";", german, "{},5".format)], observations="", actions="")
