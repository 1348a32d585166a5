"""What a released version stored opens whole.

The files in `stored/0.1.0` were written by that version, and so were the figures in its
`expected.json`. Never write them again with a later one.
"""

import json
import shutil
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

import minidreamer
from minidreamer.config import flatten, read_toml
from minidreamer.training import checkpoint, migrations
from pictures import Lamp
from toys import latest, train

STORED = Path(__file__).parent / "stored/0.1.0"
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_a_stored_run_predicts_and_plays_as_it_did_and_resumes(name, tmp_path):
    run, expected = shutil.copytree(STORED / name, tmp_path / name), EXPECTED[name]
    env = Lamp if name == "pixels" else None
    agent = minidreamer.load(run, checkpoint="best", env=env)
    space, action = (
        agent.interface.observations.space,
        0 if agent.interface.spec.discrete else [0.5],
    )
    # Within 8 deviations of the run's own readings, beyond which that version clipped them.
    seen = np.full(space.shape, name != "discrete", space.dtype)
    future = agent.predict([seen], [], [action] * 2)
    means = np.asarray(future.observations, float).reshape(2, -1).mean(1)
    assert future.rewards == pytest.approx(expected["reward"], rel=1e-3)
    assert means == pytest.approx(expected["observation_mean"], rel=1e-3)
    if "return" in expected:
        score = minidreamer.evaluate(agent, episodes=2)["return_mean"]
        assert score == pytest.approx(expected["return"], rel=1e-3)

    before, settings = latest(run).facts, flatten(read_toml(run / "config.toml"))
    for unused, _ in agent.config.unused():
        settings = {key: x for key, x in settings.items() if not f"{key}.".startswith(f"{unused}.")}
    settings["training.steps"] = steps = before["steps"] + 20
    minidreamer.resume(run, steps=steps, env=env)
    after = latest(run).facts
    assert after["steps"] >= steps
    assert before["updates"] < after["updates"] <= before["updates"] + 20
    assert after["replay"]["chunks"][0] == before["replay"]["chunks"][0]
    assert flatten(read_toml(run / "config.toml")).items() >= settings.items()
    assert b"max_episode_steps" not in (run / "best.safetensors").read_bytes()


@pytest.mark.parametrize(("limit", "taken"), [(100, "best"), (1000, "latest")])
def test_a_stored_run_that_was_stopped_early_gives_its_latest(tmp_path, capsys, limit, taken):
    run = shutil.copytree(STORED / "states", tmp_path / "run")
    saved = latest(run)
    saved.facts["steps"] += 2
    saved.facts["config"]["training"]["steps"] = limit
    del saved.facts["judged"]
    with patch.object(migrations, "FORMAT", 1):
        checkpoint.write(run / "latest.safetensors", saved)
    minidreamer.load(run)
    assert f"Using the {taken}" in capsys.readouterr().err


def test_a_stored_dataset_trains(tmp_path):
    train(tmp_path, None, data=STORED / "dataset", steps=3)
    assert latest(tmp_path).facts["updates"] == 3
