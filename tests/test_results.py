"""`diagnose`, `evaluate --video` and `compare`, as their users meet them."""

import json
import re
import shutil
from html.parser import HTMLParser

import av
import gymnasium
import numpy as np
import pytest
import tomli_w
from PIL import Image, ImageSequence

import minidreamer
from minidreamer.common.files import report_folder
from minidreamer.diagnostics import accuracy, comparison
from minidreamer.diagnostics.curves import training
from minidreamer.diagnostics.episodes import played_steps
from minidreamer.diagnostics.report import make_study
from minidreamer.diagnostics.statistics import margin
from minidreamer.envs import rendering
from pictures import SMALL_IMAGES
from test_cli import call
from toys import Cart, contents, train

ODD_NAMES = ("<script>alert(1)</script>", r"_$\frac{$ {{ 7 * 7 }}")


class Named(Cart):
    """Has awkward keys, and draws its step number as a shade of grey on an odd-sized picture."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode=None, site=None, **kwargs):
        super().__init__(**kwargs)
        self.render_mode = render_mode
        parts = (gymnasium.spaces.Box(-np.inf, np.inf, (n,), np.float64) for n in (2, 1))
        self.observation_space = gymnasium.spaces.Dict([*zip(ODD_NAMES, parts, strict=True)])

    def reset(self, **kwargs):
        return self.split(*super().reset(**kwargs))

    def step(self, action):
        return self.split(*super().step(action))

    def split(self, state, *rest):
        return dict(zip(ODD_NAMES, np.split(state, [2]), strict=True)), *rest

    def render(self):
        assert self.render_mode == "rgb_array"
        return np.full((21, 33, 3), 15 * self.state[2], np.uint8)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.images = set(), "", set()
        self.feed(path.read_text("utf-8"))
        for name in self.images:
            Image.open(path.parent / name).verify()

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.images |= {value for name, value in attributes if name == "src"}

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(tmp_path_factory.mktemp("run"), "test_results:Named", steps=60).run


def test_a_report_is_whole_and_keeps_a_users_names_as_text(run, capsys):
    status, out, _ = call(
        capsys, "diagnose", str(run), "--json", "--env-arg=length=30", "--env-arg=site=plant-7"
    )
    report, page = json.loads(out), Page(run / "diagnosis/index.html")
    stored = json.loads((run / "diagnosis/report.json").read_text())
    assert status == 0 and report == stored | {"page": str(run / "diagnosis/index.html")}
    assert report["model_steps"] == 30 * report["episodes"]
    for text in (page.text, json.dumps(stored)):
        assert "plant-7" not in text and str(run.parent) not in text
    assert set(report["error"]["groups"]) == set(ODD_NAMES)
    assert "script" not in page.tags and all(name in page.text for name in ODD_NAMES)
    assert page.images == {path.name for path in run.glob("diagnosis/*.png")}
    assert {"traces.png", "trust.png", "error.png", "training.png"} <= page.images


def test_with_no_gl_every_figure_is_written_and_the_package_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(rendering, "find_library", lambda name: None)
    monkeypatch.setattr("sys.platform", "linux")
    for variable in ("MUJOCO_GL", "DISPLAY"):
        monkeypatch.delenv(variable, raising=False)
    agent = train(tmp_path / "run", "Walker2d-v5", steps=4, env_args={"max_episode_steps": 20})
    report = minidreamer.diagnose(agent, out=tmp_path / "report")
    page = Page(tmp_path / "report/index.html")
    assert "libegl1" in page.text and "libegl1" in report["notes"][0]
    assert {"contacts.png", "sides.png", "violations.png", "fallen.png"} <= page.images
    assert [*report["error"]["groups"]] == ["root", "leg", "leg left", "positions", "velocities"]
    assert max(report["violations"][x]["real"] for x in ("floor", "joint_limits")) < 0.01
    with pytest.raises(minidreamer.UserError, match="libegl1"):
        minidreamer.evaluate(agent, video=tmp_path / "walk.mp4")
    assert {path.name for path in tmp_path.iterdir()} == {"run", "report"}


def test_pixels_with_no_simulator_are_diagnosed_on_held_out_episodes(tmp_path):
    data = minidreamer.collect("pictures:Lamp", episodes=20, out=tmp_path / "data")
    agent = train(tmp_path / "run", None, SMALL_IMAGES, data=data, steps=1)
    report = minidreamer.diagnose(agent.run)
    assert (report["episodes"], report["model_steps"]) == (2, 12)
    # The lit half swaps at each step, and the average picture is half lit.
    assert report["trust"]["no_change"][:2] == pytest.approx([2, 0], rel=0.05)
    assert {"imagination.webp", "worst.webp"} <= Page(agent.run / "diagnosis/index.html").images
    assert Image.open(agent.run / "diagnosis/imagination.webp").n_frames > 6
    assert not any(str(tmp_path).encode() in x for x in contents(agent.run / "diagnosis").values())


def test_a_report_replaces_only_the_files_of_an_earlier_one(tmp_path):
    def write(name):
        with report_folder(tmp_path) as folder:
            (folder / name).write_text("report")

    write("old.png")
    (tmp_path / "notes.txt").write_text("mine")
    write("new.png")
    assert {path.name for path in tmp_path.glob("[!.]*")} == {"new.png", "notes.txt"}


@pytest.mark.parametrize("suffix", ["mp4", "webp", "gif"])
def test_a_video_shows_each_step_of_the_first_episode(run, tmp_path, capsys, suffix):
    path = tmp_path / f"cart.{suffix}"
    flags = ["evaluate", str(run), "--episodes=2", "--json"]
    assert call(capsys, *flags, f"--video={path}")[:2] == call(capsys, *flags)[:2]
    if suffix == "mp4":
        with av.open(path) as container:
            frames = [frame.to_ndarray(format="rgb24") for frame in container.decode()]
    else:
        frames = ImageSequence.all_frames(Image.open(path), lambda frame: frame.convert("RGB"))
    np.testing.assert_allclose([np.mean(frame) for frame in frames], 15 * np.arange(14), atol=4)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("diagnose RUN --out mine", "mine exists, and holds no earlier report"),
        ("diagnose RUN --out mine/a.mp4/report", "Cannot write"),
        ("evaluate RUN --video mine/a.mp4", "a.mp4 exists"),
        ("evaluate RUN --video a.avi", "must end in one of .mp4"),
        ("compare RUN --out a.html", "must end in one of .png"),
        ("compare mine", "mine holds no runs"),
        ("compare nowhere", "nowhere is not a run folder"),
    ],
)
def test_a_mistake_gets_one_message_and_harms_nothing(
    run, tmp_path, monkeypatch, capsys, command, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/a.mp4").write_text("mine")
    before = contents(tmp_path)
    status, out, err = call(capsys, *[str(run) if x == "RUN" else x for x in command.split()])
    assert (status, out, contents(tmp_path)) == (1, "", before)
    (error,) = (line for line in err.splitlines() if not line.startswith("Using the best"))
    assert message in error


def test_rollbacks_are_marked_on_the_training_curves():
    rows = [{"steps": 10 * n, "minutes": n, "updates": n, "loss/world": 1.0} for n in range(5)]
    rows[3] |= {"rollback": 1, "eval/return_mean": -4.0}
    panels = training(rows, "steps").panels
    assert [(panel.title, *panel.marks[1]) for panel in panels] == [
        ("return", 30),
        ("world-model loss", 30),
    ]


def test_seeds_are_binned_and_never_extrapolated():
    whole, sparse, cut = np.arange(0, 400.0), np.array([5.0, 205, 395]), np.arange(3, 200.0, 7)
    places, values = comparison.binned([(x, 2 * x) for x in (whole, sparse, cut)])
    assert np.isfinite(values).sum(0).tolist() == [3] * 20 + [2] * 20
    assert np.nanmax(np.abs(values - 2 * places)) < 10  # half a bin


@pytest.mark.parametrize(("count", "student"), [(2, 12.706), (4, 3.182), (5, 2.776), (31, 2.042)])
def test_intervals_are_students(count, student):
    samples = np.arange(count, dtype=float)
    expected = student * np.sqrt((count + 1) / 12)
    assert margin([*samples, np.nan]) == pytest.approx(expected, rel=3e-3)


def test_compare_finds_runs_at_any_depth_and_groups_their_seeds(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, seed, last in ((ODD_NAMES[1], 0, 90), (ODD_NAMES[1], 1, 40), ("plain", 0, 70)):
        folder = tmp_path / "sweep" / name[1:2] / "deeper" / f"seed-{seed}"
        folder.mkdir(parents=True)
        settings = {"env": {"args": {"kind": name}}, "training": {"seed": seed, "steps": last}}
        (folder / "config.toml").write_text(tomli_w.dumps(settings))
        steps = range(seed + 1, last, 6 + seed)
        rows = [{"steps": x, "minutes": x / 9, "eval/return_mean": x} for x in (*steps, last)]
        rows[1]["info/height"] = seed + 0.5
        (folder / "metrics.jsonl").write_text("\n".join(map(json.dumps, rows)) + '\n{"steps": 9')
    status, out, _ = call(capsys, "compare", "sweep", "sweep/l", "--x=minutes")
    assert status == 0 and Image.open("compare.png").format == "PNG"
    assert re.search(rf"env.args.kind={re.escape(ODD_NAMES[1])} +2 +65 +± 317.6\n", out), out
    assert re.search(r"env.args.kind=plain +1 +70 +-\n", out)
    assert minidreamer.compare(["sweep"]).figure.name == "compare-2.png"
    out = call(capsys, "compare", "sweep", "--y=info/height")[1]
    assert "last info/height" in out and re.search(r"kind=plain +1 +0.5 +-\n", out), out
    with pytest.raises(minidreamer.UserError, match=r"logged height. They have: eval.*info/height"):
        minidreamer.compare(["sweep"], y="height")


def test_compare_counts_a_seed_once_and_its_figure_shows_no_argument(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, host, steps in (("a", "one", 5), ("longer", "one", 9), ("b", "two", 5)):
        (tmp_path / name).mkdir()
        settings = {"env": {"args": {"address": f"tcp://me:hunter2@plant-{host}"}}}
        (tmp_path / name / "config.toml").write_text(tomli_w.dumps(settings))
        rows = ({"steps": x, "minutes": x, "eval/return_mean": x} for x in range(steps))
        (tmp_path / name / "metrics.jsonl").write_text("\n".join(map(json.dumps, rows)))
    shutil.copytree("b", "copy")
    status, out, err = call(capsys, "compare", "a", "longer", "b", "copy", "--out=curves.svg")
    assert status == 0 and "a is left out" in err and "hunter2" not in out
    assert re.search(r"plant-one +1 +8 +-\n.*plant-two +1 +4 +-\n", out), out
    figure = (tmp_path / "curves.svg").read_text()
    assert "env.args.address as in row 2 (1 seed)" in figure and "plant" not in figure


def test_the_shipped_walker_walks_and_its_model_foresees_twelve_steps():
    agent = minidreamer.load("pretrained:humanoid")
    assert minidreamer.evaluate(agent, episodes=3)["distance_mean"] > 30
    groups = accuracy.by_group(make_study(agent, *played_steps(agent, {}, None))).numbers["groups"]
    assert max(groups[name]["against_no_change"] for name in ("positions", "velocities")) < 0.5


def test_the_shipped_fourrooms_agent_finds_its_goal():
    pytest.importorskip("minigrid")
    agent = minidreamer.load("pretrained:fourrooms")
    assert minidreamer.evaluate(agent, episodes=30)["success_rate"] > 0.7
