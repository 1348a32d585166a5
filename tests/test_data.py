import json
import shutil

import numpy as np
import pytest
from gymnasium import spaces

import minidreamer
import toys
from minidreamer import UserError
from minidreamer.cli import main
from minidreamer.data import Episode, held_out_episodes, read_episodes, write_episodes
from minidreamer.training import checkpoint
from pictures import SMALL_IMAGES


@pytest.fixture(scope="module")
def logged(tmp_path_factory):
    out = tmp_path_factory.mktemp("logged")
    return minidreamer.collect("toys:Cart", episodes=10, out=out, env_args={"end": "terminated"})


def replay_of(run):
    chunks = sorted(run.glob("replay/steps-*"), key=lambda path: int(path.stem.split("-")[1]))
    parts = [checkpoint.read(path).groups["steps"] for path in chunks]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def test_collected_arrays_are_what_the_environment_gives_for_those_actions(logged):
    arrays, env = np.load(logged / "episode-000003.npz"), toys.Cart()
    assert np.array_equal(env.reset(seed=3)[0], arrays["observations"][0])
    for t, action in enumerate(arrays["actions"]):
        observation, reward, *_ = env.step(action)
        assert np.array_equal(observation, arrays["observations"][t + 1])
        assert reward == arrays["rewards"][t]
    assert t == 12
    assert arrays["terminated"]


def test_a_run_is_collected_with_its_policy_and_nothing_is_overwritten(tmp_path):
    agent = toys.train(tmp_path / "run", steps=10)
    with pytest.raises(SystemExit, match="0"):
        main(["collect", str(agent.run), "--episodes=1", f"--out={tmp_path / 'data'}"])
    (episode,) = read_episodes(tmp_path / "data").episodes.values()
    assert np.array_equal([*map(agent.policy(), episode.observations[:-1])], episode.actions)
    with pytest.raises(UserError, match="not an empty folder"):
        minidreamer.collect(agent, episodes=1, out=tmp_path / "data")


def test_nested_spaces_come_back_as_they_were_written(tmp_path):
    pair = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(0, 1, ())])
    observation_space = spaces.Dict(pair=pair, mission=spaces.Text(4))
    action_space = spaces.Dict(gear=spaces.MultiDiscrete([2, 3]), push=spaces.Box(0, 800, (2,)))
    observations = [observation_space.sample() for _ in range(4)]
    episode = Episode(observations, [action_space.sample() for _ in range(3)], [1, 2, 3], False)
    write_episodes(tmp_path, [episode], observation_space, action_space)
    assert "observations.pair.1" in np.load(tmp_path / "episode-000000.npz")
    (read,) = read_episodes(tmp_path).episodes.values()
    assert [each["pair"] for each in read.observations] == [each["pair"] for each in observations]
    np.testing.assert_equal(read.actions, episode.actions)


def test_a_model_learned_with_no_simulator_predicts_episodes_that_it_never_saw(tmp_path):
    data = minidreamer.collect("Pendulum-v1", episodes=10, out=tmp_path / "data")
    settings = {"replay.capacity": 3000, "world.optimizer.rate": 0.01, "world.latent": "observed"}
    settings["replay.batch"] = 16  # four sequences for each prior
    agent = toys.train(tmp_path / "run", None, settings, data=data, steps=1500)
    shutil.rmtree(data)
    ((observations, actions, _, _),) = held_out_episodes(agent)
    stored = replay_of(agent.run)["readings"]
    assert len(stored) == 8 * 201
    assert not (stored == observations[50]).all(1).any()
    errors = []
    for t in range(5, 190, 10):
        future = agent.predict(observations[t - 5 : t + 1], actions[t - 5 : t], actions[t : t + 3])
        guesses = future.observations[-1], observations[t]
        errors.append([abs(guess - observations[t + 3]).mean() for guess in guesses])
    model, no_change = np.mean(errors, 0)
    assert model < 0.6 * no_change
    last = json.loads((agent.run / "metrics.jsonl").read_text().splitlines()[-1])
    assert last["held_out/error"] < 0.6 * last["held_out/no_change_error"]
    with pytest.raises(UserError, match="logged data alone"):
        agent.make_env()


@pytest.mark.parametrize("target", [None, "toys:Cart"])
def test_a_run_resumes_exactly_without_its_data(tmp_path, logged, target):
    data, settings = shutil.copytree(logged, tmp_path / "data"), {"data.updates": 5}
    toys.train(tmp_path / "whole", target, settings, data=data, steps=60)
    toys.train(tmp_path / "parts", target, settings, data=data, steps=30)
    shutil.rmtree(data)
    minidreamer.resume(tmp_path / "parts", steps=60)
    assert toys.same_learner(tmp_path / "whole", tmp_path / "parts")


def test_a_warm_start_learns_first_from_steps_laid_out_as_the_simulators_are(tmp_path):
    observations = np.arange(18.0).reshape(6, 3)
    episode = Episode(observations, np.c_[[2, 2, -1, -1, 1]], [1, 3, 5, 7, 8], True)
    data = write_episodes(
        tmp_path / "data", [episode] * 4, toys.Cart.observation_space, toys.Cart.action_space
    )
    settings = {"data.updates": 7, "env.action_repeat": 2, "env.repeat_reward": "mean"}
    agent = toys.train(tmp_path / "run", "toys:Cart", settings, data=data, steps=4)
    assert toys.latest(agent.run).facts["updates"] == 7
    assert not held_out_episodes(agent)
    stream = {name: column[::2].tolist() for name, column in replay_of(agent.run).items()}
    assert stream["readings"][:4] == observations[[0, 2, 4, 5]].tolist()
    assert stream["action"][:4] == [[0], [1], [-0.5], [0.5]]
    assert stream["reward"][:4] == [0, 2, 6, 4]
    assert stream["terminal"] == [0, 0, 0, 1] * 2 + [0, 0]
    assert stream["first"] == [1, 0, 0, 0] * 2 + [1, 0]


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("observations", lambda x: x[:-1], r"observations has shape \(13, 3\), not \(14, 3\)"),
        ("observations", lambda x: x[:, :2], r"observations has shape \(14, 2\)"),
        ("observations", lambda x: x * np.nan, "not finite"),
        ("observations", lambda x: x * 0 - 1e300, r"size 1e\+300, which float32 cannot hold"),
        ("observations", lambda x: x.astype(object), "pickle"),
        ("actions", lambda x: x[1:], r"actions has shape \(12, 1\)"),
        ("actions", lambda x: x + 4, "actions holds values outside Box"),
        ("rewards", lambda x: np.c_[x, x], r"rewards has shape \(13, 2\)"),
        ("terminated", lambda x: [x] * 13, "terminated is set at step 0"),
    ],
)
def test_a_bad_array_is_refused_with_the_name_of_its_file(tmp_path, logged, name, spoil, message):
    path = shutil.copytree(logged, tmp_path / "data") / "episode-000007.npz"
    arrays = dict(np.load(path))
    np.savez(path, **arrays | {name: spoil(arrays[name])})
    with pytest.raises(UserError, match=f"episode-000007.npz: .*{message}"):
        toys.train(tmp_path / "run", None, data=path.parent, steps=1)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("target", "settings", "message"),
    [
        ("CartPole-v1", {}, "not logged in the spaces of CartPole-v1"),
        (None, {"replay.capacity": 100}, "replay.capacity=112"),
        (None, {"env.action_repeat": 2}, r"\.npz: its actions are not held for 2 steps"),
    ],
)
def test_data_that_does_not_suit_the_run_is_refused(tmp_path, logged, target, settings, message):
    with pytest.raises(UserError, match=message):
        toys.train(tmp_path / "run", target, settings, data=logged, steps=1)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("count", [2, 3, 10])
def test_the_steps_that_are_reported_on_neither_train_nor_choose(tmp_path, count):
    data, ending = tmp_path / "data", {"end": "terminated"}
    minidreamer.collect("toys:Cart", episodes=count, out=data, env_args=ending)
    agent = toys.train(tmp_path / "run", None, data=data, steps=2)
    (held_out,) = held_out_episodes(agent)
    (validation,) = read_episodes(agent.run / "validation").episodes.values()
    used = (
        held_out.observations[count == 2 :],  # A tail starts at the last row before it.
        validation.observations[count == 2 :],
        replay_of(agent.run)["readings"],
    )
    reported, choosing, trained = ({*np.float32(x)[:, 0].tolist()} for x in used)
    assert not (reported & choosing or reported & trained or choosing & trained)
    assert replay_of(agent.run)["terminal"].sum() == max(count - 2, 1)  # A cut is no end.
    assert len(reported | choosing | trained) == 14 * count
    last = json.loads((agent.run / "metrics.jsonl").read_text().splitlines()[-1])
    score = checkpoint.read(agent.run / "best.safetensors").facts["score"]
    assert -score == pytest.approx(last["validation/error"], rel=1e-4)
    assert -score != pytest.approx(last["held_out/error"], rel=1e-4)


def test_logged_images_reach_the_replay_as_pixels(tmp_path):
    data = minidreamer.collect("pictures:Lamp", episodes=3, out=tmp_path / "data")
    agent = toys.train(tmp_path / "run", None, SMALL_IMAGES, data=data, steps=2)
    images = replay_of(agent.run)["pixels"].reshape(-1, 8, 8)
    assert {(image[0, 0], image[0, -1]) for image in images} == {(0, 255), (255, 0)}


def test_a_file_that_is_cut_off_is_named(tmp_path, logged):
    path = shutil.copytree(logged, tmp_path / "data") / "episode-000001.npz"
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(UserError, match=r"episode-000001\.npz is cut off"):
        read_episodes(path.parent)


@pytest.mark.filterwarnings("ignore::UserWarning")  # Minari asks for an author and so on.
def test_a_dataset_that_minari_wrote_is_read_and_checked(tmp_path, monkeypatch, logged):
    minari = pytest.importorskip("minari")
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    episodes = list(read_episodes(logged).episodes.values())[:3]

    def create(name, rows):
        ends = {"terminations": [False] * 12 + [True], "truncations": [False] * 13}
        buffers = [
            EpisodeBuffer(observations=o[:rows], actions=a, rewards=list(r), **ends)
            for o, a, r, _ in episodes
        ]
        observation_space, action_space = toys.Cart.observation_space, toys.Cart.action_space
        minari.create_dataset_from_buffers(
            name, buffers, observation_space=observation_space, action_space=action_space
        )
        return tmp_path / name

    whole = create("cart/whole-v0", 14)
    np.testing.assert_equal(list(read_episodes(whole).episodes.values()), episodes)
    assert len(held_out_episodes(toys.train(tmp_path / "run", None, data=whole, steps=3))) == 1
    with pytest.raises(UserError, match=r"short-v0/data, episode 0: observations has shape"):
        read_episodes(create("cart/short-v0", 13))
