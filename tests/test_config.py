from pathlib import Path

import pytest

from minidreamer import UserError, api
from minidreamer.config import (
    Config,
    layers,
    nest,
    parse_assignments,
    preset_names,
    read_preset,
    read_toml,
    reference,
    resolve,
)

CLEAN = '# Für Läufe\n[env]\nargs = { name = "café" }\n\n[replay]\nbatch = 7\n'


def test_the_page_of_settings_is_current():
    page = (Path(__file__).parent.parent / "docs/settings.md").read_text("utf-8")
    assert page == reference.page(), "python -m minidreamer.config.reference docs/settings.md"
    assert "|  |\n" not in page, "every setting needs a docstring"


@pytest.mark.parametrize("name", preset_names())
def test_a_preset_is_valid_and_survives_being_stored(name):
    config = resolve(read_preset(name))
    assert resolve(config.table()) == config


def test_flags_go_over_the_file_which_goes_over_the_preset(tmp_path):
    file = tmp_path / "mine.toml"
    file.write_text("[replay]\nbatch = 7\nlength = 9\n[training]\nseed = 1")
    config = api.configure("humanoid", None, file, {"replay.length": 11}, seed=2)
    assert (config.env.id, config.env.action_repeat) == ("Humanoid-v4", 2)
    assert (config.replay.batch, config.replay.length, config.training.seed) == (7, 11, 2)


def test_another_preset_takes_only_the_environment_from_a_task():
    config, dreamer = api.configure("humanoid", "dreamerv3-1m"), read_preset("dreamerv3-1m")
    assert config.env == api.configure("humanoid").env.model_copy(update=dreamer["env"])
    assert (config.world, config.replay) == (resolve(dreamer).world, resolve(dreamer).replay)


@pytest.mark.parametrize(
    ("given", "limits"),
    [
        ({}, (None, 20)),
        ({"steps": 5}, (5, None)),
        ({"minutes": 90}, (None, 90)),
        ({"steps": 5, "minutes": 90}, (5, 90)),
    ],
)
def test_only_the_limits_given_apply(given, limits):
    training = api.configure("humanoid", **given).training
    assert (training.steps, training.minutes) == limits


def test_defaults_depend_on_the_action_space(tmp_path, monkeypatch):
    (tmp_path / "discrete.toml").write_text("replay.batch = 3")
    monkeypatch.setattr(layers, "PRESETS", tmp_path)
    assert api.configure("CartPole-v1").replay.batch == 3
    assert api.configure("CartPole-v1", settings={"replay.batch": 5}).replay.batch == 5
    usual = Config().replay.model_copy(update={"young_share": 0.3})
    assert api.configure("Pendulum-v1").replay == usual


def test_numbered_states_are_learned_with_no_imagined_step():
    assert (
        api.configure("Taxi-v4").behavior.horizon
        == 0
        < api.configure("Blackjack-v1").behavior.horizon
    )


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("replay.capcity=5", "Unknown setting replay.capcity. Did you mean replay.capacity"),
        ("random_steps=5", "Did you mean training.random_steps"),
        ("world.optimizer.rate=-1", "world.optimizer.rate = -1"),
        ("training.minutes=nan", "training.minutes"),
        ("lr=1e-3", "Did you mean world.optimizer.rate or behavior.actor_optimizer.rate"),
        ("gamma=0.9", "Did you mean behavior.discount"),
        ("training.batch_size=8", "Did you mean replay.batch"),
        ("training.steps=1.5", "training.steps"),
        ("training.steps=1m", "training.steps"),
        ("training=3", "training is a table"),
        ("env.args=mass", "env.args is a table"),
        ("replay.capacity=3", "replay.capacity must be at least"),
        ("env.readings=first", "env.readings"),
        ("env.args.mass=None", "env.args"),
        ("replay.batch", "KEY=VALUE"),
    ],
)
def test_a_bad_setting_is_named(assignment, message):
    with pytest.raises(UserError, match=message):
        api.configure("humanoid", settings=parse_assignments([assignment]), seed=1)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("2", 2),
        ("1e-3", 0.001),
        (".5", 0.5),
        ("false", False),
        ("False", False),
        ("FALSE", False),
        ("TRUE", True),
        ("{[]}", "{[]}"),
        ("[1, 2]", [1, 2]),
        ("0:45", "0:45"),
        ("10:20", "10:20"),
        ("3,4", "3,4"),
        ("2027-01-02", "2027-01-02"),
        ("a=b", "a=b"),
        ("'2'", "2"),
    ],
)
def test_values_on_the_command_line(text, value):
    parsed = parse_assignments([f"key={text}"])["key"]
    assert (parsed, type(parsed)) == (value, type(value))


@pytest.mark.parametrize("text", ["100000", "1e5", "100k", "0.1M", "100,000", "100_000"])
def test_a_count_is_read_however_it_is_written(text):
    settings = parse_assignments([f"replay.capacity={text}", "env.args.name=100k"])
    config = resolve(nest(settings), {"training": {"steps": text}})
    assert config.training.steps == config.replay.capacity == 100_000
    assert config.env.args == {"name": "100k"}


@pytest.mark.parametrize("name", layers._SYNONYMS)
def test_another_librarys_name_leads_to_ours(name):
    with pytest.raises(UserError, match=rf"Did you mean \S+\.{layers._SYNONYMS[name]}\b"):
        resolve({name: 1})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", " \t\r\n"])
def test_toml_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    file = tmp_path / "saved.toml"
    file.write_bytes(CLEAN.replace("\n", newline).encode(encoding))
    assert read_toml(file) == {"env": {"args": {"name": "café"}}, "replay": {"batch": 7}}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"[replay]\nbatch: 7", "line 2.*batch: 7"),
        (CLEAN.encode("cp1252"), "UTF-8"),
        (None, "No such file"),
    ],
)
def test_an_unreadable_file_is_explained(tmp_path, data, message):
    file = tmp_path / "bad.toml"
    if data:
        file.write_bytes(data)
    with pytest.raises(UserError, match=f"bad.toml.*{message}"):
        read_toml(file)
