import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

import minidreamer
import toys
from minidreamer import UserError
from minidreamer.config import nest, resolve
from minidreamer.sweeps.grid import lay_out, parse_grid
from minidreamer.training.run import Run

TESTS = Path(__file__).parent
SAVING_OFTEN = toys.TINY | {"training.save_seconds": 0.001}


def test_a_grid_trains_as_train_does_and_a_second_call_does_only_what_is_missing(tmp_path):
    arguments = {"out": tmp_path / "sweep", "settings": toys.TINY, "steps": 80}
    arguments["grid"] = {"env.args.mass": [1, 2.5]}
    light, heavy = minidreamer.sweep("toys:Cart", seeds=1, seed=1, **arguments)
    assert heavy == tmp_path / "sweep/env.args.mass=2.5/seed-1"
    toys.train(tmp_path / "alone", steps=80, seed=1, env_args={"mass": 2.5})
    assert toys.same_learner(heavy, tmp_path / "alone")
    assert not toys.same_learner(light, heavy)

    before = toys.contents(heavy)
    arguments["grid"] = {"env.args.mass": [2.5]}
    first, second = minidreamer.sweep("toys:Cart", seeds=2, **arguments)
    assert (toys.latest(first).facts["config"]["training"]["seed"], second) == (0, heavy)
    assert toys.contents(heavy) == before
    with pytest.raises(UserError, match=r"started with training\.eval_episodes = 2, not 3"):
        changed = {"settings": toys.TINY | {"training.eval_episodes": 3}}
        minidreamer.sweep("toys:Cart", seeds=2, **arguments | changed)


def assert_one_run_resumed_after_its_kill(runs, notes):
    assert (notes / "killed").exists()
    # A whole run takes over 200 steps, and each part of the killed one far fewer.
    taken = sorted(path.stat().st_size for path in notes.glob("steps-*"))
    assert [steps < 200 for steps in taken] == [True, True] + [False] * (len(runs) - 1)
    for run in runs:
        rows = [*map(json.loads, (run / "metrics.jsonl").read_text().splitlines())]
        assert rows[-1]["steps"] >= 200
        assert [row["steps"] for row in rows] == sorted(row["steps"] for row in rows)
        assert "eval/return_mean" in rows[-1]
        minidreamer.resume(run, steps=204)


def test_a_killed_process_resumes_from_its_checkpoint(tmp_path):
    arguments = {"settings": SAVING_OFTEN, "env_args": {"notes": str(tmp_path)}, "steps": 200}
    runs = minidreamer.sweep("fragile:Fragile", seeds=1, out=tmp_path / "sweep", **arguments)
    assert_one_run_resumed_after_its_kill(runs, tmp_path)


def test_a_failing_run_is_reported_and_the_others_finish(tmp_path, monkeypatch):
    monkeypatch.setenv("FAULT", "raise")
    arguments = {"grid": {"env.args.at": [5, 500]}, "settings": toys.TINY, "steps": 20}
    with pytest.raises(UserError, match=r"1 of 2 runs failed.*at=5.seed-0: .*the motor burnt out"):
        minidreamer.sweep("toys:Faulty", seeds=1, out=tmp_path, **arguments)
    assert toys.latest(tmp_path / "env.args.at=500/seed-0").facts["steps"] == 20


def test_runs_save_and_stop_when_the_sweep_is_killed(tmp_path):
    command = [sys.executable, "-m", "minidreamer", "sweep", "toys:Cart", *toys.TINY_FLAGS]
    run = Run(tmp_path / "seed-0")
    with subprocess.Popen(
        [*command, "--seeds=1", "--minutes=1", f"--out={tmp_path}"], cwd=TESTS
    ) as sweep:
        wait_for(run.checkpoint_path("latest").exists)
        sweep.kill()
    wait_for(lambda: "Stopped and saved" in (run.path / "log.txt").read_text())


def wait_for(condition):
    deadline = time.monotonic() + 50
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def cluster(monkeypatch):
    pytest.importorskip("ray")
    monkeypatch.setenv("RAY_worker_niceness", "0")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    with tempfile.TemporaryDirectory() as scratch:  # pytest's paths are too long for sockets.
        monkeypatch.setenv("TMPDIR", scratch)
        monkeypatch.setenv("RAY_TMPDIR", scratch)
        command, pipe = [sys.executable, TESTS / "ray_cluster.py"], subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as nodes:
            yield nodes.stdout.readline().split()


def test_a_run_begun_from_a_ray_node_goes_on_from_a_client_though_its_worker_is_killed(
    tmp_path, cluster
):
    node, client = cluster
    assert node.startswith("127.0.0.1:") and client.startswith("ray://127.0.0.1:")
    env_args = {"notes": str(tmp_path), "victim": "the Ray worker"}
    arguments = {"settings": SAVING_OFTEN, "env_args": env_args, "out": tmp_path / "sweep"}
    (run,) = minidreamer.sweep("fragile:Fragile", seeds=1, steps=4, ray=node, **arguments)
    assert toys.latest(run).facts["steps"] == 4
    for notes in tmp_path.glob("steps-*"):
        notes.unlink()
    minidreamer.sweep("fragile:Fragile", seeds=1, steps=200, ray=client, **arguments)
    assert_one_run_resumed_after_its_kill([run], tmp_path)
    assert len([*Path(os.environ["TMPDIR"]).glob("minidreamer-*")]) == 1  # the killed worker's


@pytest.mark.parametrize("values", [["tcp://me:hunter2@a", "tcp://me:hunter3@a"], ["com1", "COM1"]])
def test_no_folder_is_named_after_a_credential_or_by_case_alone(values):
    grid = {"env.args.url": values}
    runs = lay_out(Path(), grid, 1, lambda point: resolve(nest(point)))
    assert [path.parent.name for path in runs] == ["env.args.url.1", "env.args.url.2"]


def test_a_grid_is_read_from_words():
    words = ["world.latent=observed,gaussian", "behavior.actor=[8,8],[16]", "a.b=1e-3,true"]
    assert [*parse_grid(words).values()] == [["observed", "gaussian"], [[8, 8], [16]], [1e-3, True]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"grid": {"world.deter": [8, 0]}}, "world.deter = 0"),
        ({"grid": {"world.deter": []}}, "a list of values for world.deter"),
        ({"grid": {"training.steps": [10, 20]}, "steps": 5}, "another flag overrides it"),
        ({"target": lambda: toys.Cart()}, "cannot import"),
        ({"ray": "head"}, "HOST:PORT"),
    ],
)
def test_a_mistake_is_refused_before_any_run_starts(tmp_path, arguments, message):
    if "ray" in arguments:
        pytest.importorskip("ray")
    with pytest.raises(UserError, match=message):
        minidreamer.sweep(**{"target": "toys:Cart"} | arguments, seeds=2, out=tmp_path / "sweep")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("scheme", ["", "ray://"])
def test_an_address_with_no_cluster_is_refused_at_once(tmp_path, scheme):
    pytest.importorskip("ray")
    with socket.socket() as deaf, pytest.raises(UserError, match="Cannot reach a Ray cluster"):
        deaf.bind(("127.0.0.1", 0))
        address = "{}{}:{}".format(scheme, *deaf.getsockname())
        minidreamer.sweep("toys:Cart", seeds=1, out=tmp_path, ray=address)


def test_a_machine_that_is_no_node_is_told_the_address_for_clients(tmp_path, monkeypatch):
    pytest.importorskip("ray")
    monkeypatch.setattr("psutil.process_iter", lambda _: [])
    with socket.create_server(("127.0.0.1", 0)) as head:
        address = "{}:{}".format(*head.getsockname())
        with pytest.raises(UserError, match=r"no node of it, so use ray://127\.0\.0\.1:10001"):
            minidreamer.sweep("toys:Cart", seeds=1, out=tmp_path, ray=address)
