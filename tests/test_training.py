import json

import gymnasium
import numpy as np
import pytest

import minidreamer
from minidreamer import UserError, api
from minidreamer.training import checkpoint, loop
from minidreamer.training.rollback import Guard
from toys import TINY, Cart, latest, same_learner, simulation, train

OFTEN = {"training.eval_every": 50, "training.eval_share": 100}


def rows(run, key):
    lines = (run / "metrics.jsonl").read_text().splitlines()
    return [row for row in map(json.loads, lines) if key in row]


def script_scores(monkeypatch, scores):
    """Make the evaluations come out as given."""
    summaries = (
        {"return_mean": score, "return_std": 1, "length_mean": 1, "episodes": 1} for score in scores
    )
    monkeypatch.setattr(
        "minidreamer.training.simulation.summarise", lambda outcomes: next(summaries)
    )


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    settings = {"env.action_repeat": 2}
    return train(tmp_path_factory.mktemp("run"), settings=settings, steps=200)


def test_a_seed_fixes_the_weights_however_often_it_evaluates(tmp_path):
    train(tmp_path / "one", steps=200)
    train(tmp_path / "often", settings=OFTEN | {"training.rollback_patience": 0}, steps=200)
    train(tmp_path / "other", steps=200, seed=1)
    assert [len(rows(tmp_path / run, "eval/return_mean")) for run in ("one", "often")] == [1, 4]
    assert same_learner(tmp_path / "one", tmp_path / "often")
    assert not same_learner(tmp_path / "one", tmp_path / "other")


@pytest.mark.parametrize(("steps_per_update", "updates"), [(8, 5), (2, 20), (0.5, 80)])
def test_updates_keep_pace_with_steps(steps_per_update, updates):
    settings = TINY | {"training.steps_per_update": steps_per_update}
    with simulation(api.configure(Cart, settings=settings), Cart) as source:
        for _ in range(40):  # The first 20 iterations are random.
            source.advance()
    assert source.updates == updates


@pytest.mark.parametrize("env_args", [{"length": 1, "end": "terminated"}, {"end": "never"}])
def test_very_short_and_endless_episodes_train_and_evaluate(tmp_path, env_args):
    agent = train(tmp_path, settings={"training.eval_length": 30}, env_args=env_args, steps=100)
    summary = api.evaluate(agent, episodes=2)
    assert latest(tmp_path).facts["updates"] > 0
    expected = (30, 2) if env_args["end"] == "never" else (1, None)
    assert (summary["length_mean"], summary.get("episodes_cut")) == expected


def test_a_time_limit_ends_the_run(tmp_path):
    train(tmp_path, minutes=0.005)
    assert 0.3 <= latest(tmp_path).facts["seconds"] < 20


def test_evaluations_are_spaced_by_their_cost(tmp_path):
    train(tmp_path, settings=OFTEN | {"training.eval_share": 0.2}, steps=400)
    scheduled = [row["steps"] for row in rows(tmp_path, "eval/return_mean")][:-1]
    assert np.diff(scheduled).tolist() == pytest.approx([2 * 13 / 0.2] * 2, abs=2)


@pytest.mark.parametrize("offset", [0, -2000])
def test_the_guard_needs_three_poor_scores_in_a_row(offset):
    guard = Guard(random_mean=100 + offset, random_std=10)
    scores = [1100, 499, 499, 501, 0, 0, 0, 0, 1100]
    verdicts = [guard.judge(score + offset, fraction=0.4, patience=3) for score in scores]
    assert verdicts == ["keep", *["pass"] * 5, "restore", "pass", "keep"]


def test_the_guard_does_not_go_back_to_luck():
    guard = Guard(random_mean=0, random_std=1)
    assert "restore" not in [guard.judge(score, 0.4, 3) for score in (0.5, 0, 0, 0, 0)]


def test_a_collapse_restores_the_best_weights_even_across_a_resume(tmp_path, monkeypatch):
    # The first is the random policy's, and the second 100 is of the best weights, on resume.
    script_scores(monkeypatch, [0, 100, 1, 1, 100, 1, 1, 1])
    train(tmp_path, settings=OFTEN, steps=130)
    restored = []
    original = loop.Loop._write

    def spy(self, row):
        if "rollback" in row:
            restored.append(self._source.trainer.learner.weights())
        original(self, row)

    monkeypatch.setattr(loop.Loop, "_write", spy)
    best = minidreamer.resume(tmp_path, steps=230).learner.weights()
    assert len(rows(tmp_path, "rollback")) == 1
    np.testing.assert_equal(restored, [best])


@pytest.mark.parametrize(("closing_score", "is_best"), [(101, True), (99, False)])
def test_the_final_weights_may_be_the_best(tmp_path, monkeypatch, closing_score, is_best):
    script_scores(monkeypatch, [0, 100, closing_score])
    chosen = train(tmp_path, settings=OFTEN, steps=90).learner.weights()
    final = minidreamer.load(tmp_path, checkpoint="latest").learner.weights()
    assert all(np.array_equal(chosen[name], final[name]) for name in final) == is_best
    assert checkpoint.read(tmp_path / "best.safetensors").facts["score"] == max(100, closing_score)


def test_a_plain_loop_scores_what_evaluate_reports(agent):
    env, policy = agent.make_env(), agent.policy(seed=0)
    policy(env.reset(seed=99)[0])  # `reset` must forget this.
    observation, _ = env.reset(seed=5)
    policy.reset()
    start, actions, score = observation[0], [], 0
    for _ in range(13):
        actions.append(policy(observation))
        observation, reward, *_ = env.step(actions[-1])
        score += reward
    assert actions[0] == actions[1] != actions[2] == actions[3]
    assert api.evaluate(agent, episodes=1, seed=5) == {
        "episodes": 1,
        "return_mean": score,
        "return_std": 0,
        "length_mean": 13,
        "distance_mean": observation[0] - start,
    }


def test_an_exploring_policy_follows_its_seed(agent):
    one, same, other = (agent.policy(seed, explore=True)(np.zeros(3)) for seed in (1, 1, 2))
    assert one == same != other


@pytest.mark.parametrize(("observation", "message"), [([0, np.nan, 0], "nan"), ([0], "not fit")])
def test_a_policy_refuses_a_bad_observation(agent, observation, message):
    with pytest.raises(UserError, match=message):
        agent.policy()(observation)


def test_predict_works_in_raw_units(agent):
    seen = np.float32([[1, 0, 0], [1, 1, 2]])
    future = agent.predict(seen, [[2]], [[-2], [1]])
    model = agent.learner.foresight
    raw = model.predict(seen[:, None], np.float32([1, -1, 0.5]).reshape(3, 1, 1))
    np.testing.assert_array_equal(future.observations, model.decode(raw.latents[:, 0]))
    np.testing.assert_array_equal(future.rewards, agent.action_repeat * raw.rewards[:, 0])
    with pytest.raises(UserError, match=r"n \+ 1 observations"):
        agent.predict(seen, [], [[0]])


def test_success_is_reported_where_the_environment_reports_it(agent):
    class EvenSeedsWin(gymnasium.Wrapper):
        def step(self, action):
            return *self.env.step(action)[:4], {"is_success": self.np_random_seed % 2 == 0}

    judged = minidreamer.load(agent.run, env=lambda: EvenSeedsWin(Cart()))
    assert api.evaluate(judged, episodes=3)["success_rate"] == 2 / 3


def test_an_environment_with_other_spaces_is_refused(agent):
    with pytest.raises(UserError, match="not those that the agent was trained on"):
        minidreamer.load(agent.run, env=lambda: gymnasium.make("CartPole-v1")).make_env()


def test_a_function_that_cannot_be_imported_must_be_given_again(tmp_path):
    assert train(tmp_path, lambda: Cart(mass=3), steps=10).make_env().mass == 3
    with pytest.raises(UserError, match="pass that function as env="):
        minidreamer.resume(tmp_path, steps=20)
    minidreamer.resume(tmp_path, steps=20, env=lambda: Cart(mass=3))
    assert latest(tmp_path).facts["steps"] == 20
