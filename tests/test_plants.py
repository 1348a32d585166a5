"""A log with no rewards: its model, how sure that is, its controller and its report."""

import json
import pickle
import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env

import minidreamer
import toys
from minidreamer import UserError
from minidreamer.cli import main
from minidreamer.data import Episode, held_out_episodes, write_episodes
from minidreamer.diagnostics.advice import advice
from minidreamer.diagnostics.episodes import log_of
from minidreamer.plant import Plant, Record, fit
from minidreamer.plant.calibration import calibrate, deviation
from minidreamer.plant.trial import Trial
from minidreamer.training import checkpoint

DELAY, NOISE, NAME = 5, 0.02, "<b>$T$ °C"
COLUMNS = {"observations": [NAME], "actions": "power"}


class Heater:
    """Two lags behind a delay and a square. Only the second is read."""

    def __init__(self):
        self.waiting, self.inner, self.outer = [0.0] * DELAY, 0.0, 0.0

    def step(self, power, load=0.0):
        self.waiting.append(float(power))
        self.inner += 0.5 * (self.waiting.pop(0) ** 2 - load - self.inner)
        self.outer += 0.25 * (self.inner - self.outer)
        return self.outer


def heater_log(seed, rows=1500):
    rng, heater = np.random.default_rng(seed), Heater()
    power = rng.uniform(0, 2, rows).repeat(rng.integers(1, 12, rows))[:rows]
    readings = np.array([0, *map(heater.step, power[:-1])]) + rng.normal(0, NOISE, rows)
    return np.float32(np.c_[readings, power])


def saved(path, rows, header=f"{NAME},power"):
    np.savetxt(path, rows, delimiter=",", header=header, comments="", encoding="utf-8")
    return path


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    folder = tmp_path_factory.mktemp("heater")
    return minidreamer.train(
        data=saved(folder / "a.csv", heater_log(0)), **COLUMNS, steps=400, out=folder / "run"
    )


def test_the_tail_is_held_out_and_there_is_no_policy(agent):
    ((observations, actions, rewards, _),) = held_out_episodes(agent)
    assert np.array_equal(np.c_[observations[:-1], actions], heater_log(0)[-151:-1])
    assert rewards is None
    trained = checkpoint.read(agent.run / "record.safetensors").groups["record"]["readings"]
    assert np.array_equal(trained, heater_log(0)[:-150, :1])
    with pytest.raises(UserError, match=r"no policy. Use agent\.controller"):
        agent.policy()


def test_long_free_runs_are_near_the_noise_and_within_their_band(agent):
    log, misses, bands = heater_log(1, 4000), [], []
    for t in range(50, 3800, 20):
        past, future = log[t - 50 : t + 1], log[t : t + 101]
        found = agent.predict(past[:, :1], past[:-1, 1:], future[:-1, 1:])
        misses.append(abs(found.observations - future[1:, :1]))
        bands.append(2 * found.std)
    assert np.sqrt(np.square(misses).mean()) < 1.5 * NOISE  # A linear model errs by 0.2.
    shares = np.less(misses, bands).mean(0)[[0, 9, 99], 0]
    assert ((shares > 0.88) & (shares < 0.995)).all()
    glance = agent.predict(past[-1:, :1], [], future[:-1, 1:])
    assert glance.std[3] > 3 * found.std[3]  # It has not seen the actions that are on their way.


def test_a_batch_of_plans_gives_what_each_gives_alone(agent):
    log, plans = heater_log(2, 30), np.random.default_rng(0).uniform(0, 2, (300, 11, 1))
    past = log[:, :1], log[:-1, 1:]
    batch = pickle.loads(pickle.dumps(agent.predict(*past, plans)))
    assert batch.observations.shape == batch.std.shape == (300, 11, 1)
    alone = observations, rewards, continues = agent.predict(*past, plans[299, :, 0].tolist())
    np.testing.assert_allclose(batch.observations[299], observations, atol=1e-5)
    np.testing.assert_allclose(batch.std[299], alone.std, rtol=1e-3)
    assert (rewards.tolist(), continues.tolist()) == ([0] * 11, [1] * 11)
    for bad, message in (([[np.nan]], "not finite"), (np.ones((2, 3, 4)), "do not fit")):
        with pytest.raises(UserError, match=message):
            agent.predict(*past, bad)


def settled(control, load=0.0, steps=250):
    heater, readings = Heater(), [0.0]
    control.reset()
    for _ in range(steps):
        readings.append(heater.step(control([readings[-1]]).item(), load))
    return np.array(readings[-30:])


def test_a_controller_leaves_no_offset_under_a_load_that_was_never_logged(agent):
    control = agent.controller(lambda reading, power: (reading[..., 0] - target) ** 2)
    for target, load in ((1.0, 0.0), (2.0, 0.7)):
        assert abs(settled(control, load) - target).max() < 0.01


def test_a_controller_keeps_to_what_was_logged_unless_it_is_told_not_to(tmp_path):
    """A cart that may go anywhere, but was kept near the middle."""
    rng, rows, x = np.random.default_rng(0), [], 0.0
    for _ in range(400):
        rows.append([x, push := np.clip(rng.normal(-x / 2, 0.6), -1, 1)])
        x += 0.3 * push
    data = saved(tmp_path / "cart.csv", rows, "x,push")
    agent = minidreamer.train(
        data=data, observations="x", actions="push", steps=1, out=tmp_path / "a"
    )
    ends = []
    for caution in (1, 0):
        control, x = agent.controller(lambda x, _: abs(x[..., 0] - 4), caution=caution), 0.0
        for _ in range(60):
            x += 0.3 * control([x]).item()
        ends.append(x)
    edge = np.max(rows, 0)[0]
    assert 0.8 * edge < ends[0] < 1.5 * edge < 3
    assert ends[1] == pytest.approx(4, abs=0.05)


@pytest.mark.parametrize(
    ("cost", "message"),
    [(lambda x, u: x.sum(), "one number for each"), (lambda x, u: x * np.nan, "NaN")],
)
def test_a_cost_that_cannot_rank_plans_is_refused(agent, cost, message):
    with pytest.raises(UserError, match=message):
        agent.controller(cost)([1.0])


def test_an_infinite_cost_forbids(agent):
    control = agent.controller(lambda x, power: np.where(power > 1, np.inf, -x))
    assert settled(control, steps=60).mean() == pytest.approx(1, abs=0.05)


@pytest.mark.filterwarnings("ignore::UserWarning")  # The checker prefers finite, symmetric bounds.
def test_the_model_is_an_environment_that_follows_the_plant(agent):
    check_env(env := agent.as_env(lambda reading, power: reading[..., 0], steps=60))
    env.reset(seed=0)
    steps = [env.step([1.5]) for _ in range(60)]
    assert steps[-1][:4] == (
        pytest.approx(2.25, abs=0.05),
        pytest.approx(-2.25, abs=0.05),
        False,
        True,
    )
    assert not steps[-2][3]


def test_the_report_ends_in_advice_and_keeps_names_as_text(agent, tmp_path, capsys):
    other = saved(tmp_path / "b.csv", heater_log(3))
    with pytest.raises(SystemExit, match="0"):
        main(["diagnose", str(agent.run), f"--data={other}", f"--out={tmp_path / 'a'}"])
    assert f"power acts with a delay of about {DELAY} steps" in capsys.readouterr().out
    report = json.loads((tmp_path / "a/report.json").read_text("utf-8"))
    assert list(report["advice"]) == ["delay", "horizon"]
    assert report["linear"]["rmse"][NAME] < 1.5 * NOISE < report["linear"]["linear_rmse"][NAME] / 3
    assert report["free_run"]["steps"] > 1400
    assert not report["warnings"]
    page = (tmp_path / "a/index.html").read_text("utf-8")
    assert "&lt;b&gt;$T$ °C" in page and NAME not in page
    assert str(tmp_path) not in page


def advice_on(tmp_path, step, powers):
    """Of a model of `step(reading, power)`."""
    readings = [0.0]
    for power in powers[:-1]:
        readings.append(step(readings[-1], power))
    data = saved(tmp_path / "log.csv", np.c_[readings, powers])
    agent = minidreamer.train(data=data, **COLUMNS, steps=1, out=tmp_path / "run")
    return advice(log_of(agent, held_out_episodes(agent)), 1, 1)


def test_advice_names_where_data_is_lacking(tmp_path):
    powers = np.random.default_rng(0).uniform(0, 1, 2000)
    powers[-100:] *= 2
    found = advice_on(tmp_path, lambda x, u: 0.3 * x + min(u, 1), powers)
    assert list(found) == ["more_data", "horizon"]
    assert "power between 1.59 and 1.98: only 0.0% of the training rows" in found["more_data"]


def test_advice_tells_of_what_moves_the_plant_unlogged_and_of_a_hidden_speed(tmp_path):
    rng, speed = np.random.default_rng(0), 0.0

    def step(x, power):
        nonlocal speed
        speed += power - 0.1 * speed - 0.3 * x + rng.normal(0, 0.3)
        return x + speed

    found = advice_on(tmp_path, step, rng.normal(size=2000))["missing_reading"]
    assert f"not in the log seems to move {NAME}" in found
    assert "One row does not tell the plant's state" in found


def test_a_fit_resumes_exactly_without_its_log(tmp_path):
    data = saved(tmp_path / "log.csv", heater_log(0, 120))
    for name, steps in (("whole", 104), ("parts", 102)):
        minidreamer.train(data=data, **COLUMNS, steps=steps, out=tmp_path / name)
    data.unlink()
    minidreamer.resume(tmp_path / "parts", steps=104)
    whole, parts = (toys.latest(tmp_path / name).groups for name in ("whole", "parts"))
    np.testing.assert_equal(whole, parts)


def test_the_linear_start_is_the_plant_if_that_is_linear():
    rng, matrix = np.random.default_rng(0), np.array([[0.9, 0.3, 0], [-0.3, 0.9, 0], [0, 0.1, 0.5]])
    actions, state, readings = np.float32(rng.normal(size=(3000, 2))), np.zeros(3), []
    for t in range(3000):
        readings.append([50 + state[0], state[2] / 1000, 7])
        state = matrix @ state + [0, actions[t, 0], actions[t - 9, 1]]
    plant = Plant.begun(record := Record(np.float32(readings), actions, [3000]), seed=0)
    assert plant.layout.delays == [0, 9]
    trial = Trial(plant, plant.scaled(record))
    assert max(trial.rms(trial.linear), trial.rms(trial.guess)) < 0.01


def test_calibration_finds_the_deviation_of_errors_that_grow():
    sizes = np.linspace(1, 3, 64)[:, None, None] * [1, 100]
    misses = abs(np.random.default_rng(0).normal(size=(64, 4000, 2))) * sizes
    table = calibrate(misses, 0 * misses, np.ones((64, 4000), bool))
    np.testing.assert_allclose(deviation(table[None], 0, 0 * sizes)[:45], sizes[:45], rtol=0.1)


def test_episodes_of_any_spaces_need_no_rewards(tmp_path):
    """A counter that goes down, stays or goes up."""
    rng, episodes = np.random.default_rng(0), []
    for _ in range(20):
        moves = rng.integers(-1, 2, 12)
        counts = np.cumsum([rng.integers(-3, 4), *moves])
        episodes.append(Episode([{"count": x, "gear": 1} for x in counts], moves))
    space = spaces.Dict(count=spaces.Box(-20, 20, ()), gear=spaces.Discrete(2))
    data = write_episodes(tmp_path / "data", episodes, space, spaces.Discrete(3, start=-1))
    agent = minidreamer.train(data=data, steps=1, out=tmp_path / "run")
    start = {"count": 0, "gear": 1}
    future = agent.predict([start], [], [[1, 1, 0], [-1, 0, -1]])
    np.testing.assert_allclose(future.observations["count"], [[1, 2, 2], [-1, -1, -2]], atol=0.01)
    assert future.std["count"].shape == (2, 3) and np.isnan(future.std["gear"]).all()
    control = agent.controller(lambda x, move: (x["count"] + 2) ** 2 + 0.1 * abs(move), horizon=4)
    assert [control(start | {"count": x}) for x in (0, -1, -2)] == [-1, -1, 0]


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (60, {}, "59 whole steps. A model takes 100"),
        (200, {"settings": {"world.hidden": 7}}, "world.hidden does not apply"),
        (200, {"target": "Pendulum-v1"}, "has no rewards"),
    ],
)
def test_a_log_that_cannot_serve_is_refused(tmp_path, rows, options, message):
    data = saved(tmp_path / "log.csv", heater_log(0, rows))
    with pytest.raises(UserError, match=message):
        minidreamer.train(data=data, **COLUMNS, **options, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_table_with_rewards_gives_a_policy_and_all_that_a_plant_has(tmp_path):
    data = minidreamer.collect("Pendulum-v1", episodes=3, out=tmp_path / "data")
    arrays = [np.load(path) for path in sorted(data.glob("*.npz"))]
    rows = [
        np.c_[x["observations"][:-1], x["actions"], x["rewards"], [n] * 200]
        for n, x in enumerate(arrays)
    ]
    table = saved(tmp_path / "log.csv", np.vstack(rows), "c,s,w,u,r,episode")
    settings = {"data.observations": "c,s,w", "data.actions": "u", "data.reward": "r"}
    settings |= {"data.simulator": False, "world.latent": "observed"}
    agent = toys.train(tmp_path / "run", "Pendulum-v1", settings, data=table, steps=30)
    assert minidreamer.evaluate(agent, 1)["length_mean"] == 200
    report = minidreamer.diagnose(agent)
    assert list(report["error"]["readings"]) == list(report["linear"]["rmse"]) == ["c", "s", "w"]
    assert "horizon" in report["advice"] and "returns" in report


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_agent_of_a_simulator_predicts_controls_and_is_an_environment(tmp_path):
    settings = {"world.latent": "observed", "world.optimizer.rate": 0.01, "replay.batch": 16}
    agent = toys.train(tmp_path / "run", "Pendulum-v1", settings, steps=1500)
    env, rng, within = agent.make_env(), np.random.default_rng(0), []
    for seed in range(30):
        start, plan = env.reset(seed=seed)[0], rng.uniform(-2, 2, (10, 1))
        future = agent.predict([start], [], [plan])
        truth = [env.step(action)[0] for action in plan]
        within.append(abs(future.observations[0] - truth) < 2 * future.std[0])
    assert 0.8 < np.mean(within) < 1
    spin = agent.controller(lambda x, torque: -way * x[..., 2], horizon=2)
    for way in (1, -1):
        spin.reset()
        assert spin([-1, 0, 0]) * way > 1.5
    check_env(agent.as_env())
    shutil.rmtree(agent.run / "replay")
    check_env(minidreamer.load(agent.run).as_env())


def test_the_example_stops_by_itself_and_reaches_its_target(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(fit, "_PATIENCE", 100)
    monkeypatch.setattr(fit, "_LEAST_GAIN", 0.5)  # It gives up sooner.
    runpy.run_path(str(Path(__file__).parents[1] / "examples/log_to_controller.py"))
    numbers = [*map(float, re.findall(r"\d+\.\d*", capsys.readouterr().out))]
    assert numbers[:2] == pytest.approx([(0.1 * 5 / 0.3) ** 2] * 2, abs=0.1)
    assert numbers[4:] == pytest.approx([3.5, 3.5], abs=0.03)
    (run,) = tmp_path.glob("runs/*")
    minidreamer.resume(run)
    assert "Nothing to do" in capsys.readouterr().err
    steps = toys.latest(run).facts["steps"]
    assert toys.latest(minidreamer.resume(run, steps=steps + 1).run).facts["steps"] == steps + 1
