"""A run folder: its config, its lock, its checkpoints and its replay."""

import itertools
import json
import platform
import re
import shlex
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any, Self

import tomli_w
from filelock import FileLock, Timeout

from minidreamer.common import credentials, files
from minidreamer.common.errors import UserError
from minidreamer.config import Config, Table, flatten, read_toml
from minidreamer.envs import Interface
from minidreamer.envs.trust import note_as_own
from minidreamer.replay import Replay
from minidreamer.training import checkpoint, own_parts
from minidreamer.training.checkpoint import Checkpoint, Unreadable
from minidreamer.training.limits import meets_target, reached_limit
from minidreamer.training.migrations import stored_config
from minidreamer.training.progress import say

_PRETRAINED = Path(__file__).parent.parent / "pretrained"
LOCK = "run.lock"
_FREE_TO_CHANGE = re.compile(
    r"training\.(?!seed$).*|env\.args\..*|(env|data)\.path|env\.(workers|timeout)"
    r"|replay\.batch|behavior\.planner\..*|parts_path"
)
_MOST_LISTED = 8
_NUMBERS = ("steps", "seconds", "score", "settled", "updates")  # among a checkpoint's facts


def shareable(config: Config) -> Table:
    """The settings without the environment's arguments and without local paths."""
    table = config.table()
    del table["env"]["args"], table["env"]["path"], table["data"]["path"]
    del table["training"]["start_from"], table["parts_path"]
    return table


def changes(one: Config, other: Config, ignored: re.Pattern[str]) -> Iterator[tuple[str, Any, Any]]:
    """Each key that differs, with its two values."""
    before, now = flatten(one.table()), flatten(other.table())
    for key in sorted(before.keys() | now.keys()):
        if before.get(key) != now.get(key) and not ignored.fullmatch(key):
            yield key, before.get(key), now.get(key)


class Run:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = f"pretrained:{path.name}" if path.parent == _PRETRAINED else str(path)
        self.resume_command = f"minidreamer resume {shlex.quote(path.as_posix())}"
        self.config_path = path / "config.toml"
        self.metrics_path = path / "metrics.jsonl"
        self.replay_path = path / "replay"
        self._chunks: list[tuple[int, int]] = []  # the steps in each replay file, start and stop

    @classmethod
    def find(cls, name: str | Path) -> Self:
        """An existing run: a folder, or `pretrained:NAME`."""
        scheme, _, shipped = str(name).partition(":")
        run = cls(_PRETRAINED / shipped if scheme == "pretrained" else Path(name))
        if run.config_path.is_file():
            return run
        if scheme == "pretrained":
            names = ", ".join(path.name for path in sorted(_PRETRAINED.glob("*"))) or "none"
            raise UserError(f"No pretrained agent {shipped!r}. This package ships: {names}.")
        runs = cls._within(run.path) or cls._within(Path("runs"))
        listed = f" The newest runs here: {', '.join(runs[:_MOST_LISTED])}" if runs else ""
        raise UserError(f"{name} is not a run folder: it has no config.toml.{listed}")

    @classmethod
    def _within(cls, folder: Path) -> list[str]:
        """The runs in a folder or in its sweeps, the newest first."""
        configs = (
            path for depth in (1, 2, 3) for path in folder.glob("*/" * depth + "config.toml")
        )
        runs = [run for path in configs if (run := cls(path.parent))._saved_at]
        return [run.name for run in sorted(runs, key=lambda run: -run._saved_at)]

    def newer_sibling(self) -> Run | None:
        """Of the runs that `unused` numbered alike, the last one saved, unless it is this one."""
        parent, stem = self.path.parent, re.sub(r"-\d+$", "", self.path.name)
        if not (parent.name == "runs" or (parent / stem).is_dir()):  # as with a sweep's seed-0
            return None
        alike = re.compile(rf"({re.escape(stem)}|{re.escape(self.path.name)})(-\d+)?")
        siblings = [Run(path) for path in parent.glob("*") if alike.fullmatch(path.name)]
        newest = max([self, *siblings], key=lambda run: run._saved_at)
        return None if newest is self else newest

    @property
    def _saved_at(self) -> int:
        for name in ("latest", "best"):
            with suppress(OSError):
                return self.checkpoint_path(name).stat().st_mtime_ns
        return 0

    @classmethod
    def owning(cls, config_path: Path) -> Self | None:
        """The run whose own settings this file is, if any."""
        run = cls(config_path.parent)
        return run if config_path == run.config_path and run._saved_at else None

    @staticmethod
    def is_named_by(name: str) -> bool:
        """Whether a word that may also be a target means a run."""
        is_no_id = name.startswith(("pretrained:", "runs/", ".", "/"))
        return is_no_id or Path(name, "config.toml").is_file()

    @classmethod
    def unused(cls, name: str) -> Self:
        """`runs/NAME`, numbered if that is taken."""
        stem = re.sub(r"[^\w.-]+", "-", name).strip("-")
        names = (f"{stem}-{count}" if count > 1 else stem for count in itertools.count(1))
        return cls(next(path for each in names if not (path := Path("runs", each)).exists()))

    def require_empty(self) -> None:
        if self.config_path.exists():
            raise UserError(
                f"{self.path} already holds a run. "
                f"Choose another --out, or go on with: {self.resume_command}"
            )
        files.require_empty(self.path, but=[LOCK])

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold the folder against other processes. The lock ends with its process."""
        with self.explaining():
            self.path.mkdir(parents=True, exist_ok=True)
            for path in (self.path / LOCK, self.metrics_path, self.replay_path):
                files.require_no_link(path)
            try:
                held = FileLock(self.path / LOCK, blocking=False).acquire()
            except Timeout:
                raise UserError(f"{self.path} is being trained by another process.") from None
            with held:
                files.clear_scratch(self.path)
                files.clear_scratch(self.replay_path)
                yield

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Take an `OSError` for a failure to write to the folder."""
        try:
            yield
        except OSError as error:
            message = f"Cannot write to {self.path}: {error.strerror or error}."
            if self.checkpoint_path("latest").exists():
                message += f" The last checkpoint is whole: {self.resume_command}"
            raise UserError(message) from error

    def config(self) -> Config:
        config = stored_config(read_toml(self.config_path))
        credentials.remember(config.env.args)
        return config

    def write_config(self, config: Config) -> None:
        """Store the settings, and the versions of the packages that run them."""
        versions = {}
        for each in metadata.distributions():
            # A broken uninstall leaves a dist-info folder with nothing in it.
            if each.read_text("METADATA") or each.read_text("PKG-INFO"):
                versions[each.metadata.get("Name", "")] = each.metadata.get("Version", "")
        versions = {"python": platform.python_version(), **dict(sorted(versions.items()))}
        for path, text in (
            (self.config_path, tomli_w.dumps(config.table())),
            (self.path / "versions.json", json.dumps(versions, indent=1)),
        ):
            with files.replacing(path) as partial:
                partial.write_text(text, "utf-8")

    def adopt(self, config: Config) -> None:
        """Let later commands make this environment and these parts with no `--trust`."""
        try:
            own_parts.adopt(config)
            if config.data.simulator:
                note_as_own(config.env)
        except OSError as error:
            say(
                f"Note: later commands on {self.name} will need --trust ({error}). "
                "Set MINIDREAMER_STATE to a folder that you can write to."
            )

    @property
    def has_begun(self) -> bool:
        """A run that was killed before its first save has nothing to lose, and starts again."""
        has_logged = self.metrics_path.exists() and self.metrics_path.stat().st_size > 0
        return has_logged or any(self.path.glob("*.safetensors"))

    def require_resumable(self) -> None:
        if self.has_begun and not (path := self.checkpoint_path("latest")).exists():
            raise UserError(
                f"{path} is missing, so the run cannot go on. Restore it from a copy, or train "
                "anew with: minidreamer train TARGET "
                f"--config {shlex.quote(self.config_path.as_posix())}"
            )

    def is_finished(self, config: Config, facts: dict[str, Any]) -> bool:
        """Whether a `latest` with these facts is at its limit and evaluated, beside a `best`."""
        settings, best = config.training, self.whole_best(config)
        if best and meets_target(settings, best.facts["score"]):
            return True
        if facts["exhausted"] and not (config.data.simulator or config.training.steps):
            return True
        # A rig has no steps left for a closing evaluation.
        is_closed = config.env.rig or (best is not None and facts["judged"])
        return is_closed and reached_limit(settings, facts)

    def checkpoint_path(self, name: str) -> Path:
        return self.path / f"{name}.safetensors"

    def read(
        self, name: str, config: Config, keeps: Callable[[str], bool] = lambda key: True
    ) -> Checkpoint:
        """The checkpoint `best` or `latest`, provided that `config` can apply to it."""
        path = self.checkpoint_path(name)
        saved = checkpoint.read(path, keeps)
        needed = {"config", "interface", "steps", "seconds"}
        needed |= {"replay", "settled", "judged", "exhausted"} if name == "latest" else {"score"}
        numbers = (saved.facts.get(key, 0) for key in _NUMBERS)
        if needed - saved.facts.keys() or not all(isinstance(x, int | float) for x in numbers):
            raise Unreadable(f"{path} is not a run's {name} checkpoint.")
        with checkpoint.taking_in(path):
            trained_with = stored_config(saved.facts["config"])
            Interface.from_json(saved.facts["interface"])
            checkpoint.require_like(saved.facts, {"envs": {}})
        for key, before, now in changes(trained_with, config, _FREE_TO_CHANGE):
            raise UserError(
                f"{key} cannot change within a run: {path} has {before!r} and "
                f"config.toml has {now!r}. Put it back, or start a new run."
            )
        return saved

    def latest_facts(self, config: Config) -> dict[str, Any]:
        return self.read("latest", config, lambda key: False).facts

    def whole_best(self, config: Config) -> Checkpoint | None:
        try:
            return self.read("best", config)
        except Unreadable:
            return None

    def set_aside(self, name: str) -> None:
        """Keep a damaged checkpoint from being overwritten, since some of it may be saved."""
        if (path := self.checkpoint_path(name)).exists():
            aside = path.with_suffix(f".damaged-{time.time_ns()}")
            files.patiently(path.rename, aside)
            say(f"{path} is damaged, and was moved to {aside.name}.")

    def save(self, state: Checkpoint, replay: Replay | None, exact: bool) -> None:
        """Write the new steps of the replay, and then the `latest` that names them.

        Updates refresh latents all over the replay, so only an `exact` save, made when training
        stops, writes them all. After a crash each step has the latent that it was saved with.
        """
        if not replay:
            facts: dict[str, Any] = state.facts | {"replay": {}}
            return checkpoint.write(self.checkpoint_path("latest"), state._replace(facts=facts))
        chunks = [chunk for chunk in self._chunks if chunk[1] > replay.oldest]
        start = chunks[-1][1] if chunks else replay.oldest
        if start < replay.added:
            chunks.append((start, replay.added))
            steps = Checkpoint({"steps": replay.read(start)}, {})
            checkpoint.write(self.chunk_path(*chunks[-1]), steps)
        needed = {self.chunk_path(*chunk) for chunk in chunks}
        if exact:
            needed.add(path := self._latents_path(replay.added))
            checkpoint.write(path, Checkpoint({"steps": {"latent": replay.latents}}, {}))
        facts = state.facts | {"replay": {"chunks": chunks, "exact": exact}}
        checkpoint.write(self.checkpoint_path("latest"), Checkpoint(state.groups, facts))
        self._chunks = chunks
        for path in set(self.replay_path.glob("*.safetensors")) - needed:
            files.patiently(Path.unlink, path)

    def load_replay(self, replay: Replay, facts: dict[str, Any]) -> None:
        """Fill `replay` as it was when the `latest` with these facts was saved."""
        self._chunks = [(start, stop) for start, stop in facts["replay"]["chunks"]]
        for start, stop in self._chunks:
            replay.write(start, checkpoint.read(self.chunk_path(start, stop)).groups["steps"])
        if facts["replay"]["exact"]:
            path = self._latents_path(replay.added)
            try:
                replay.latents[:] = checkpoint.read(path).groups["steps"]["latent"]
            except Unreadable:
                say(f"{path} cannot be read. Going on from older latents, as after a crash.")

    def chunk_path(self, start: int, stop: int) -> Path:
        return self.replay_path / f"steps-{start}-{stop}.safetensors"

    def _latents_path(self, added: int) -> Path:
        return self.replay_path / f"latents-{added}.safetensors"
