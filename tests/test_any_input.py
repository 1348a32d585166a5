"""Whatever our readers are given, they return a result or a short error."""

import json
import shutil
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import minidreamer
from minidreamer import UserError
from minidreamer.config import Config, flatten, nest, parse_assignments, read_toml, resolve
from minidreamer.envs import Interface
from minidreamer.sweeps.grid import parse_grid
from minidreamer.training import checkpoint
from toys import Cart, train

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=150)
KEYS = sorted(flatten(Config().model_dump()))
NAMES = st.sampled_from([*KEYS, "env", "env.args", "env.args.a", "env.args.a.b", "world", "."])
ODD = ["1e999", "-1", "0", "nan", "None", "1j", "b'a'", "{1}", "{1: 2}", "{a = 1}", "[[]]", "..."]
ODD += [
    "9" * 4000,
    "[" * 2000,
    "1" * 5000 + "k",
    "1e30",
    "10" * 20,
    "1k",
    "(1,)",
    "'\\ud800'",
    "[2027-01-01]",
    "\0",
]
WORDS = st.sampled_from(ODD) | st.text(max_size=8) | st.text("0123456789.,:-ek[]{}='", max_size=6)
VALUES = st.sampled_from([None, -1, 1.5, "", "text", [], [[]], [1, 2], {}, {"a": 1}, True])


@contextmanager
def result_or_short_error():
    try:
        yield
    except UserError as error:
        assert 0 < len(str(error)) < 1000


@SEEDED
@given(st.lists(st.tuples(NAMES | st.text(max_size=4), WORDS).map("=".join), max_size=2))
def test_any_assignment(assignments):
    with result_or_short_error():
        parse_grid(assignments)
        config = resolve(nest(parse_assignments(assignments)))
        assert repr(resolve(config.table())) == repr(config)


@SEEDED
@given(st.binary(max_size=12) | st.tuples(NAMES, WORDS).map(lambda pair: "=".join(pair).encode()))
def test_any_settings_file(data):
    with TemporaryDirectory() as folder, result_or_short_error():
        (path := Path(folder, "settings.toml")).write_bytes(data)
        resolve(read_toml(path))


@SEEDED
@given(WORDS | st.text("0123:, ²٢", max_size=6))
def test_any_selection_of_readings(text):
    with result_or_short_error():
        readings = resolve({"env": {"readings": text}}).env.readings
        chosen = Interface.of(Cart(), readings).observations.encode(np.arange(3.0)).tolist()
        assert chosen and set(chosen) <= {0, 1, 2}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(tmp_path_factory.mktemp("run"), steps=20).run


@contextmanager
def then_opened(run):
    with TemporaryDirectory() as folder:
        yield (copy := shutil.copytree(run, Path(folder, "run")))
        with result_or_short_error():
            minidreamer.load(copy)
        with result_or_short_error():
            minidreamer.resume(copy, steps=22)


@settings(SEEDED, max_examples=15)
@given(st.data())
def test_any_damage_to_a_file_of_a_run(run, data):
    with then_opened(run) as copy:
        files = [copy / "config.toml", copy / "metrics.jsonl", *copy.rglob("*.safetensors")]
        path = sorted(files)[data.draw(st.integers(0, len(files) - 1))]
        whole = path.read_bytes()
        at = data.draw(st.integers(0, 999)) * len(whole) // 1000
        path.unlink()
        match data.draw(st.sampled_from(["cut", "byte", "gone", "folder"])):
            case "cut":
                path.write_bytes(whole[:at])
            case "byte":
                path.write_bytes(whole[:at] + data.draw(st.binary(max_size=1)) + whole[at + 1 :])
            case "folder":
                path.mkdir()


@settings(SEEDED, max_examples=15)
@given(st.sampled_from(["best", "latest"]), st.data())
def test_any_facts_in_a_checkpoint(run, name, data):
    with then_opened(run) as copy:
        saved = checkpoint.read(path := copy / f"{name}.safetensors")
        table = facts = json.loads(json.dumps(saved.facts))
        key = data.draw(st.sampled_from(sorted(table)))
        while isinstance(table[key], dict) and table[key] and data.draw(st.booleans()):
            table = table[key]
            key = data.draw(st.sampled_from(sorted(table)))
        table[key] = data.draw(VALUES)
        checkpoint.write(path, saved._replace(facts=facts))
