import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import minidreamer
import toys

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def numbers_printed_by(tmp_path, monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.syspath_prepend(EXAMPLES)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return [*map(float, re.findall(r"-?\d+\.\d*", capsys.readouterr().out))]

    return run


def test_an_own_environment_is_learned_and_then_predicted(numbers_printed_by, tmp_path):
    (score,) = numbers_printed_by("own_environment.py")
    assert score > -28  # A puck that is left alone scores -38.
    (run,) = tmp_path.glob("runs/*")
    imagined, real = np.reshape(numbers_printed_by("predict.py", run), (5, 2, 4)).swapaxes(0, 1)
    assert abs(imagined - real).mean() < 0.3


def test_an_own_model_fits(numbers_printed_by):
    assert numbers_printed_by("own_model.py")[0] < 0.02  # The targets' variance is 0.8.


def test_the_onnx_loop_scores_what_the_policy_does(numbers_printed_by, tmp_path):
    pytest.importorskip("onnxruntime")
    agent = toys.train(tmp_path / "run", "Pendulum-v1", steps=200)
    model = minidreamer.export(agent, tmp_path / "policy.onnx")
    (score,) = numbers_printed_by("onnx_control_loop.py", model, "Pendulum-v1")
    assert score == pytest.approx(minidreamer.evaluate(agent, 1)["return_mean"], abs=0.1)
