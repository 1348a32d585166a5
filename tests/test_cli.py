import json
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import gymnasium
import pytest

from minidreamer.cli import main
from toys import TINY_FLAGS

TESTS = Path(__file__).parent


def output(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def call(capsys, *arguments):
    """Returns the status, standard output and standard error."""
    with pytest.raises(SystemExit) as ended:
        main(list(arguments))
    return ended.value.code, *capsys.readouterr()


def test_a_class_in_the_current_folder_trains_and_is_rebuilt_from_elsewhere(tmp_path):
    shutil.copy(TESTS / "toys.py", tmp_path / "my_env.py")
    installed = Path(sysconfig.get_path("scripts"), "minidreamer")
    flags = ["--env-arg", "length=4", "--steps", "60", *TINY_FLAGS]
    run = output(installed, "train", "my_env:Cart", *flags, cwd=tmp_path).strip()
    assert Path(run) == Path("runs/my_env-Cart")
    script = TESTS.parent / "src/evaluate.py"
    summary = output(sys.executable, script, tmp_path / run, "--json", cwd=tmp_path.parent)
    assert json.loads(summary).items() >= {"episodes": 20, "length_mean": 4}.items()


def test_flags_reach_the_run(tmp_path, capsys):
    run = str(tmp_path)
    assert call(capsys, "train", "toys:Cart", "--steps=10", "--out", run, *TINY_FLAGS)[0] == 0
    assert call(capsys, "resume", run, "--steps=0.02k")[:2] == (0, f"{run}\n")
    assert "steps = 20" in (tmp_path / "config.toml").read_text()
    flags = ["--episodes=3", "--env-arg=length=2", "--checkpoint=latest"]
    _, table, _ = call(capsys, "evaluate", run, *flags)
    assert re.search(r"episodes +3\n.*length_mean +2\n", table, re.DOTALL)
    assert call(capsys, "evaluate", run, *flags, "--seed=1")[1] != table


def test_check_describes_an_environment(capsys):
    flags = ["--env-arg=end=terminated", "--env-arg=length=9", *TINY_FLAGS]
    status, report, _ = call(capsys, "check", "toys:Cart", *flags)
    assert status == 0
    for finding in (
        r"Inputs +observation: Box of shape \(3,\), as numbers, readings 0:3, 3 used",
        r"Actions +action: Box\(-2.0, 2.0",
        r"Episodes +of (\d+), \1 terminated and 0 were truncated; mean length 9",
        r"Random policy +return -\d",
        r"Memory +21.6 kB",  # 300 steps of 3 readings, 1 action, 3 scalars and 11 latents
        r"Time .* in 20.0 minutes",
    ):
        assert re.search(finding, report), report


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train Pendulm-v1", "Unknown environment 'Pendulm-v1'.*Pendulum"),
        ("train pendulum", r"Did you mean Pendulum-v1\?"),
        ("train cartpole", r"Did you mean CartPole-v1\?"),
        ("train Pendulum-v1 --steps many", "training.steps = 'many'"),
        ("train humanoids", "preset .*humanoid"),
        ("train Pendulum-v1 --preset huge", "Unknown preset 'huge'"),
        ("train dreamerv3-1m", "names no environment"),
        ("train Pendulum-v1 --set world.dter=4", "world.dter"),
        ("train Pendulum-v1 --steps 0", "training.steps"),
        ("train Pendulum-v1 --config none.toml", "none.toml"),
        ("train Pendulum-v1 --env-arg gravity=3", "gravity"),
        ("train no_such_module:Env", "No module 'no_such_module'"),
        ("train toys:Car", "no class or function 'Car'"),
        ("train my_env.py", "my_env:MyEnv"),
        ("train builtins:dict", "not a gymnasium.Env"),
        ("train toys:Cart --device cuda", "CuPy|GPU"),
        ("resume nowhere", "nowhere is not a run folder"),
        ("evaluate pretrained:nobody", "No pretrained agent 'nobody'"),
    ],
)
def test_a_mistake_gets_one_short_message(tmp_path, monkeypatch, capsys, command, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    status, out, err = call(capsys, *command.split())
    assert (status, out) == (1, "")
    assert re.search(message, err, re.DOTALL), err
    assert len(err.splitlines()) <= 2
    assert not list(tmp_path.iterdir())


def test_an_id_of_an_installed_package_leads_to_a_target_that_works(tmp_path, monkeypatch, capsys):
    (package := tmp_path / "roads_env").mkdir()
    registering = "import gymnasium\ngymnasium.register('roads-fast-v0', 'toys:Cart')"
    (package / "__init__.py").write_text(registering)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("gymnasium.envs.registration.registry", dict(gymnasium.registry))
    flags = ["--steps=2", f"--out={tmp_path / 'run'}", *TINY_FLAGS]
    message = call(capsys, "train", "roads-fast-v0", *flags)[2]
    assert "Did you mean roads_env:roads-fast-v0?" in message
    assert "roads_env" not in sys.modules
    assert call(capsys, "train", "roads_env:roads-fast-v0", *flags)[0] == 0


def test_commands_name_their_checkpoint_and_the_runs_nearby(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for steps in (4, 60):
        call(capsys, "train", "toys:Cart", f"--steps={steps}", *TINY_FLAGS)
    for command in ("evaluate", "export --out=a.onnx", "collect --episodes=1 --out=data"):
        status, _, said = call(capsys, *command.split(), "runs/toys-Cart")
        assert status == 0
        assert re.search(r"best checkpoint of runs/toys-Cart \(step 4, return -\d.*untrained", said)
        assert "runs/toys-Cart-2 is a newer run" in said
    assert "newer" not in call(capsys, "evaluate", "runs/toys-Cart-2")[2]
    assert "runs/toys-Cart-2, runs/toys-Cart" in call(capsys, "evaluate", "toys:Cart")[2]


def test_help_loads_nothing_heavy():
    script = TESTS.parent / "src/train_world_model.py"
    command = [sys.executable, "-X", "importtime", script, "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--preset" in done.stdout
    assert not re.search(r"numpy|gymnasium|llvmlite|pydantic", done.stderr)
