"""Someone else's run calls nothing unasked, and a run that is passed on gives nothing away."""

import shutil
import sys
from pathlib import Path

import pytest
import tomli_w

import minidreamer
from minidreamer import UserError, api
from minidreamer.cli import main
from minidreamer.common import credentials
from minidreamer.config import read_toml
from toys import Cart, latest, train

MODULE = """
from pathlib import Path
from toys import Cart

Path(__file__).with_name("imported").touch()

class Env(Cart):
    def __init__(self, token="", url="", mass=1):
        super().__init__(mass, length={length})
        if mass < 0:
            raise ValueError(f"{{token}} is not welcome at {{url}}")
"""
SECRETS = {"token": "s3same", "url": "tcp://me:hunter2@rig"}


@pytest.fixture
def enter(monkeypatch):
    """Go to a folder as a new process would, with no module of ours imported."""
    path = list(sys.path)

    def enter(folder):
        monkeypatch.chdir(folder)
        monkeypatch.setattr(sys, "path", list(path))
        monkeypatch.setattr(credentials, "_known", set())
        sys.modules.pop("rig", None)

    yield enter
    sys.modules.pop("rig", None)


def project(folder, length=3):
    folder.mkdir(exist_ok=True)
    (folder / "rig.py").write_text(MODULE.format(length=length))
    return folder


@pytest.fixture
def run(tmp_path, enter):
    enter(project(tmp_path / "project"))
    train("run", "rig:Env", env_args=SECRETS, steps=4)
    Path("imported").unlink()
    enter(tmp_path)
    return tmp_path / "project/run"


@pytest.fixture
def received(run, tmp_path, monkeypatch):
    monkeypatch.setenv("MINIDREAMER_STATE", str(tmp_path / "another user"))
    return run


def edit_env(run, **changes):
    table = read_toml(run / "config.toml")
    table["env"] |= changes
    (run / "config.toml").write_text(tomli_w.dumps(table))


def length(run, **arguments):
    return minidreamer.evaluate(run, episodes=1, **arguments)["length_mean"]


@pytest.mark.parametrize(
    "command", ["evaluate", "diagnose", "collect --episodes=1 --out=data", "resume --steps=8"]
)
def test_a_received_run_is_refused_and_shown(received, command, capsys):
    with pytest.raises(SystemExit, match="1"):
        main([*command.split(), str(received)])
    said = capsys.readouterr().err
    assert "rig:Env(token=***, url='tcp://me:***@rig')" in said
    assert str(received.parent) in said
    assert "--trust" in said
    assert not (received.parent / "imported").exists()


@pytest.mark.parametrize("command", ["evaluate", "collect --episodes=1 --out=data"])
def test_trust_lasts_for_one_command(received, command):
    with pytest.raises(SystemExit, match="0"):
        main([*command.split(), str(received), "--trust"])
    with pytest.raises(UserError, match="--trust"):
        length(received)


@pytest.mark.parametrize("steps", [1, 8])
def test_resuming_with_trust_makes_a_run_ones_own(received, steps):
    minidreamer.resume(received, steps=steps, trust=True)
    assert length(received) == 3


def test_a_trusted_resume_in_ones_own_environment_leaves_the_runs_untrusted(received):
    minidreamer.resume(received, steps=1, env=lambda **_: Cart(), trust=True)
    with pytest.raises(UserError, match="--trust"):
        length(received)


def test_a_run_on_data_keeps_its_path_out_of_the_weights_and_calls_no_environment(tmp_path):
    data = Path(__file__).parent / "stored/0.1.0/dataset"
    agent = train(tmp_path, None, {"env.id": "never:Called"}, data=data, steps=1)
    assert bytes(data) not in (tmp_path / "best.safetensors").read_bytes()
    with pytest.raises(UserError, match="--trust"):
        length(agent.run)


def test_ones_own_environment_needs_no_trust_and_earns_the_run_none(received):
    agent = minidreamer.resume(received, steps=8, env=lambda **_: Cart(length=5))
    assert length(agent) == 5
    minidreamer.export(received, "policy.onnx")
    with pytest.raises(UserError, match="--trust"):
        length(received)
    assert not (received.parent / "imported").exists()


def test_a_received_config_has_no_say_in_what_is_imported(received):
    edit_env(received, args={})
    env = api.configure("humanoid", config=received / "config.toml").env
    assert (env.id, env.path) == ("Humanoid-v4", "")


def test_a_registered_id_needs_no_trust_and_ignores_the_path(received):
    train("stock", "Pendulum-v1", steps=2, env_args={"max_episode_steps": 2})
    edit_env(Path("stock"), path=str(received.parent))
    assert length("stock") == 2
    assert str(received.parent) not in sys.path


@pytest.mark.parametrize("change", ["id", "path", "args"])
def test_a_run_that_comes_back_changed_is_refused(run, tmp_path, change):
    copy = project(shutil.copytree(run, tmp_path / "returned"))
    if change == "id":  # with no checkpoint to contradict it
        for path in (*copy.glob("*.safetensors"), copy / "metrics.jsonl"):
            path.unlink()
    changes = {"id": "os:system", "path": str(copy), "args": {"token": "other"}}
    edit_env(copy, **{change: changes[change]})
    with pytest.raises(UserError, match="--trust"):
        minidreamer.resume(copy, steps=8)
    assert not list(tmp_path.rglob("imported"))


def test_a_module_within_a_run_is_not_taken_for_ones_own(run, enter):
    enter(run)
    assert length(".") == 3
    enter(project(run))
    with pytest.raises(UserError, match="--trust"):
        length(".")


def test_a_copy_of_a_project_runs_its_own_module(run, tmp_path, enter):
    enter(project(shutil.copytree(run.parent, tmp_path / "copy"), length=11))
    assert length("run") == 11
    minidreamer.resume("run", steps=8)
    enter(tmp_path)
    assert length("copy/run") == 11
    assert not (run.parent / "imported").exists()


def test_arguments_and_paths_are_in_the_config_alone_and_can_be_removed(run, enter, capsys):
    for text in (b"s3same", b"hunter2", bytes(run.parent)):
        holders = [p.name for p in run.rglob("*") if p.is_file() and text in p.read_bytes()]
        assert holders == ["config.toml"]
    edit_env(run, args={}, path="")
    enter(run.parent)
    assert length(run) == 3
    minidreamer.resume(run, steps=8)
    assert latest(run).facts["steps"] == 8


def test_a_failure_quotes_no_credential(run):
    with pytest.raises(UserError, match=r"\*\*\* is not welcome at tcp://me:\*\*\*@rig"):
        length(run, env_args={"mass": -1})
    with pytest.raises(UserError, match="unexpected keyword") as raised:
        train("other", "Pendulum-v1", env_args={"site": "basement"})
    assert "basement" not in str(raised.value)
