"""No run is lost: stopping, resuming, crashes and damaged files."""

import errno
import json
import os
import pickle
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save

import minidreamer
from minidreamer import UserError
from minidreamer.agent import Learner
from minidreamer.training import checkpoint
from minidreamer.training.run import Run
from toys import TINY_FLAGS, contents, latest, same_learner, train


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train(tmp_path_factory.mktemp("unbroken"), steps=400).run


@pytest.fixture(scope="module")
def _half(tmp_path_factory):
    return train(tmp_path_factory.mktemp("half"), steps=200).run


@pytest.fixture
def half(_half, tmp_path):
    """A run of 200 steps that a test may change."""
    return shutil.copytree(_half, tmp_path / "half")


def edit(run, old, new):
    path = run / "config.toml"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    folder = Path(__file__).parent
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)


def test_stopping_and_resuming_changes_nothing(half, unbroken):
    assert not same_learner(half, unbroken)
    minidreamer.resume(half, steps=400)
    assert same_learner(half, unbroken)


def test_resuming_is_exact_among_random_steps_and_after_the_replay_wraps(tmp_path, unbroken):
    train(tmp_path, steps=7)
    for steps in (26, 120, 200, 331, 400):
        minidreamer.resume(tmp_path, steps=steps)
    assert same_learner(tmp_path, unbroken)


def test_the_stored_config_repeats_the_run(tmp_path, unbroken):
    minidreamer.train("toys:Cart", config=unbroken / "config.toml", out=tmp_path)
    assert same_learner(tmp_path, unbroken)


def test_resuming_with_nothing_to_do_changes_no_file(half):
    before = contents(half)
    for limits in ({}, {"steps": 200}, {"steps": 100}):
        minidreamer.resume(half, **limits)
    assert contents(half) == before


def test_ctrl_c_leaves_a_run_that_resumes_exactly(tmp_path, monkeypatch, unbroken):
    monkeypatch.setenv("FAULT", "SIGINT")
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, "toys:Faulty", steps=400)
    assert latest(tmp_path).facts["steps"] == 100
    monkeypatch.delenv("FAULT")
    minidreamer.resume(tmp_path)
    assert same_learner(tmp_path, unbroken)


@pytest.mark.parametrize("fault", ["raise", "observation"])
def test_a_failing_environment_leaves_a_run_that_resumes(tmp_path, monkeypatch, fault):
    monkeypatch.setenv("FAULT", fault)
    with pytest.raises(UserError, match=r"failed at step 11 (.|\n)*minidreamer resume"):
        train(tmp_path, "toys:Faulty", steps=150)
    assert latest(tmp_path).facts["steps"] >= 98
    weights = minidreamer.resume(tmp_path).learner.weights()
    assert latest(tmp_path).facts["steps"] >= 150
    assert all(np.isfinite(array).all() for array in weights.values())


@pytest.mark.parametrize(("name", "saved_steps"), [("SIGTERM", 100), ("SIGKILL", 0)])
def test_a_process_that_is_ended_leaves_a_run_that_resumes(
    tmp_path, monkeypatch, name, saved_steps
):
    monkeypatch.setenv("FAULT", name)
    flags = [*TINY_FLAGS, "--steps=120"]
    ended = python("-m", "minidreamer", "train", "toys:Faulty", *flags, "--out", tmp_path)
    assert ended.returncode == -signal.Signals[name]
    assert latest(tmp_path).facts["steps"] == saved_steps
    monkeypatch.delenv("FAULT")
    minidreamer.resume(tmp_path)
    assert latest(tmp_path).facts["steps"] == 120


KILLED_WHILE_SAVING = """
import os, signal, sys
import minidreamer
from minidreamer.training import checkpoint

def half_then_die(arrays, path, metadata, save_file=checkpoint.save_file):
    save_file(arrays, path, metadata)
    if path.name == "latest.safetensors":
        os.truncate(path, path.stat().st_size // 2)
        signal.raise_signal(signal.SIGKILL)

checkpoint.save_file = half_then_die
minidreamer.resume(sys.argv[1], steps=700)
"""


def test_a_kill_in_the_middle_of_a_save_leaves_the_previous_checkpoint(half, unbroken):
    assert python("-c", KILLED_WHILE_SAVING, half).returncode == -signal.SIGKILL
    minidreamer.resume(half, steps=400)
    assert same_learner(half, unbroken)
    logged = [
        json.loads(line)["steps"] for line in (half / "metrics.jsonl").read_text().splitlines()
    ]
    assert logged == sorted(logged)
    assert logged[-1] == latest(half).facts["steps"]


@pytest.mark.parametrize("failing", ["steps", "latents", "latest"])
def test_a_full_disk_leaves_the_previous_checkpoint(half, unbroken, monkeypatch, failing):
    def fill_disk(arrays, path, metadata, save_file=checkpoint.save_file):
        if path.name.startswith(failing):
            path.write_bytes(b"half a file")
            raise OSError(errno.ENOSPC, "No space left on device")
        save_file(arrays, path, metadata)

    with monkeypatch.context() as patch, pytest.raises(UserError, match=r"No space.*is whole"):
        patch.setattr(checkpoint, "save_file", fill_disk)
        minidreamer.resume(half, steps=700)
    minidreamer.resume(half, steps=400)
    assert same_learner(half, unbroken)


def test_saves_write_each_step_once_and_the_disk_levels_off(tmp_path, monkeypatch):
    written, stored = [], []

    def count(arrays, path, metadata, save_file=checkpoint.save_file):
        written.append(len(arrays.get("steps/reward", ())))
        stored.append(len(list(tmp_path.glob("replay/*.safetensors"))))
        save_file(arrays, path, metadata)

    monkeypatch.setattr(checkpoint, "save_file", count)
    settings = {"training.save_seconds": 1e-9, "replay.capacity": 20}
    train(tmp_path, settings=settings, steps=52)
    assert sum(written) == 56  # 52 steps and 4 resets
    assert max(stored) == 20 // 2 + 1


def test_nan_weights_do_not_replace_a_checkpoint(half, monkeypatch):
    monkeypatch.setattr(Learner, "state", lambda self: {"weight": np.float32([np.nan])})
    with pytest.raises(UserError, match="hold NaN"):
        minidreamer.resume(half, steps=210)
    assert latest(half).facts["steps"] == 200


def test_an_existing_folder_is_never_overwritten(half):
    before = contents(half)
    with pytest.raises(UserError, match="already holds a run"):
        train(half, steps=10)
    for taken in (half / "replay", half / "metrics.jsonl"):
        with pytest.raises(UserError, match="not an empty folder"):
            train(taken, steps=10)
    assert contents(half) == before


def test_a_running_run_is_refused(half, tmp_path):
    with Run(half).writing(), pytest.raises(UserError, match="another process"):
        minidreamer.resume(half, steps=400)
    with Run(tmp_path / "new").writing(), pytest.raises(UserError, match="another process"):
        train(tmp_path / "new", steps=10)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("deter = 8", "deter = 16", "world.deter cannot change"),
        ("seed = 0", "seed = 1", "training.seed cannot change"),
        ("eval_every", "evalevery", "Unknown setting training.evalevery"),
    ],
)
def test_a_change_that_cannot_apply_is_named(half, old, new, message):
    edit(half, old, new)
    with pytest.raises(UserError, match=message):
        minidreamer.resume(half, steps=400)


def test_a_change_that_can_apply_does(half):
    updates = latest(half).facts["updates"]
    edit(half, "steps_per_update = 3.0", "steps_per_update = 1e6")
    minidreamer.resume(half, steps=300)
    assert latest(half).facts["updates"] == updates


def test_a_replay_too_big_for_memory_is_refused_at_the_start(tmp_path):
    with pytest.raises(UserError, match=r"would need .* TB .* replay.capacity"):
        train(tmp_path / "run", settings={"replay.capacity": 10**12}, minutes=1)
    assert not (tmp_path / "run").exists()


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize(
    "damage", ["cut", "pickle", "foreign", "zeroed", "reworded", "newer", "best", "missing"]
)
def test_a_damaged_checkpoint_is_explained_and_nothing_is_lost(half, damage):
    path, weights = half / "latest.safetensors", {"weight": np.zeros(1)}
    data, message = {
        "cut": (path.read_bytes()[:-9], "cut off"),
        "pickle": (pickle.dumps(Trap(half / "sprung")), "not a checkpoint"),
        "foreign": (save(weights), "not written by minidreamer"),
        "zeroed": (path.read_bytes()[:-2000] + bytes(2000), "checksum is wrong"),
        "reworded": (path.read_bytes().replace(b'steps\\": 200', b'steps\\": 300'), "checksum"),
        "newer": (save(weights, {"minidreamer_format": "99"}), "has format 99"),
        "best": ((half / "best.safetensors").read_bytes(), "not a run's latest"),
        "missing": (None, "is missing"),
    }[damage]
    path.write_bytes(data) if data else path.unlink()
    before = contents(half)
    with pytest.raises(UserError, match=message):
        minidreamer.resume(half, steps=400)
    with pytest.raises(UserError, match=message):
        minidreamer.load(half, checkpoint="latest")
    if damage != "newer":
        minidreamer.load(half)  # its best
    assert contents(half) == before


def test_archived_weights_are_not_trained_over(half, tmp_path):
    (archive := tmp_path / "archive").mkdir()
    for name in ("config.toml", "best.safetensors"):
        shutil.copy(half / name, archive)
    before = contents(archive)
    with pytest.raises(UserError, match="cannot go on"):
        minidreamer.resume(archive)
    assert contents(archive) == before
    minidreamer.evaluate(archive, episodes=1)


@pytest.mark.parametrize("steps", [200, 400])
def test_an_emptied_best_is_refused_and_resuming_makes_another(half, unbroken, steps):
    (half / "best.safetensors").write_bytes(b"")
    with pytest.raises(UserError, match=r"damaged.*--checkpoint latest"):
        minidreamer.load(half)
    minidreamer.resume(half, steps=steps)
    assert checkpoint.read(half / "best.safetensors").facts["steps"] == steps
    assert len(list(half.glob("best.damaged-*"))) == 1
    assert same_learner(half, unbroken) == (steps == 400)


def test_a_run_resumes_without_its_latents_and_clears_what_a_kill_left(half):
    next(half.glob("replay/latents-*")).unlink()
    (half / "replay/.partial123").mkdir()
    minidreamer.resume(half, steps=210)
    assert latest(half).facts["steps"] == 210
    assert not list(half.rglob(".partial*"))


@pytest.mark.parametrize("name", ["metrics.jsonl", "replay", "run.lock"])
def test_resuming_writes_through_no_link(half, tmp_path, name):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (half / "run.lock").touch()
    (half / name).symlink_to((half / name).rename(elsewhere / name))
    before = contents(elsewhere)
    with pytest.raises(UserError, match="is a link"):
        minidreamer.resume(half, steps=400)
    assert contents(elsewhere) == before


def test_a_backup_of_hard_links_keeps_its_state(half, tmp_path):
    before = contents(backup := shutil.copytree(half, tmp_path / "backup", copy_function=os.link))
    minidreamer.resume(half, steps=210)
    assert contents(backup) == before


def test_a_failed_export_leaves_nothing(half, tmp_path, monkeypatch):
    def fill_disk(path, data, write=Path.write_bytes):
        write(path, data[:9])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_disk)
    with pytest.raises(UserError, match="No space"):
        minidreamer.export(half, tmp_path / "policy.onnx")
    assert list(tmp_path.iterdir()) == [half]


def test_an_empty_dist_info_folder_is_passed_over(tmp_path, monkeypatch):
    (tmp_path / "broken-1.0.dist-info").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    versions = json.loads((train(tmp_path / "run", steps=2).run / "versions.json").read_text())
    assert versions["numpy"] == np.__version__
    with pytest.raises(UserError, match="Unknown environment"):
        train(tmp_path / "other", "Nothing-v0")


def test_a_command_that_a_message_offers_can_be_pasted(tmp_path):
    (run := tmp_path / "my run; $HOME").mkdir()
    (run / "config.toml").touch()
    with pytest.raises(UserError) as refusal:
        minidreamer.train("Pendulum-v1", out=run)
    command = str(refusal.value).partition("go on with: ")[2]
    assert shlex.split(command) == ["minidreamer", "resume", run.as_posix()]
