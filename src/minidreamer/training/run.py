"""A run folder: its config, its lock, its checkpoints and its replay."""

import itertools
import json
import platform
import re
from collections.abc import Container, Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any, Self

import tomli_w
from filelock import FileLock, Timeout

from minidreamer.config import Config, flatten, read_toml, stored_config
from minidreamer.errors import UserError
from minidreamer.replay import Replay
from minidreamer.training import checkpoint
from minidreamer.training.checkpoint import Checkpoint

_PRETRAINED = Path(__file__).parent.parent / "pretrained"
LOCK = "run.lock"
_FREE_TO_CHANGE = re.compile(
    r"training\.(?!seed$).*|(env|data)\.path|replay\.batch|behavior\.planner\..*"
)


def changes(one: Config, other: Config, ignored: re.Pattern[str]) -> Iterator[tuple[str, Any, Any]]:
    """Each key that differs, with its two values."""
    before, now = flatten(one.table()), flatten(other.table())
    for key in sorted(before.keys() | now.keys()):
        if before.get(key) != now.get(key) and not ignored.fullmatch(key):
            yield key, before.get(key), now.get(key)


class Run:
    def __init__(self, path: Path) -> None:
        self.path = path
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
        raise UserError(f"{name} is not a run folder: it has no config.toml.")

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
                f"Choose another --out, or go on with: minidreamer resume {self.path}"
            )
        leftovers = {LOCK, checkpoint.SCRATCH}
        if self.path.is_file() or any(p.name not in leftovers for p in self.path.glob("*")):
            raise UserError(f"{self.path} exists and is not an empty folder. Choose another --out.")

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold the folder against other processes. The lock ends with its process."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with FileLock(self.path / LOCK, blocking=False):
                yield
        except Timeout:
            raise UserError(f"{self.path} is being trained by another process.") from None
        except OSError as error:
            message = f"Cannot write to {self.path}: {error.strerror or error}."
            if self.checkpoint_path("latest").exists():
                message += f" The last checkpoint is whole: minidreamer resume {self.path}"
            raise UserError(message) from error

    def config(self) -> Config:
        return stored_config(read_toml(self.config_path))

    def write_config(self, config: Config) -> None:
        """Store the settings, and the versions of the packages that run them."""
        versions = {each.name: each.version for each in metadata.distributions()}
        versions = {"python": platform.python_version(), **dict(sorted(versions.items()))}
        for path, text in (
            (self.config_path, tomli_w.dumps(config.table())),
            (self.path / "versions.json", json.dumps(versions, indent=1)),
        ):
            with checkpoint.replacing(path) as partial:
                partial.write_text(text, "utf-8")

    @property
    def has_begun(self) -> bool:
        """A run that was killed before its first save has nothing to lose, and starts again."""
        has_logged = self.metrics_path.exists() and self.metrics_path.stat().st_size > 0
        return has_logged or self.checkpoint_path("latest").exists()

    def checkpoint_path(self, name: str) -> Path:
        return self.path / f"{name}.safetensors"

    def read(self, name: str, config: Config, groups: Container[str] | None = None) -> Checkpoint:
        """The checkpoint `best` or `latest`, provided that `config` can apply to it."""
        path = self.checkpoint_path(name)
        saved = checkpoint.read(path, groups)
        if "config" not in saved.facts or (name == "latest" and "replay" not in saved.facts):
            raise UserError(f"{path} is not a run's {name} checkpoint.")
        trained_with = stored_config(saved.facts["config"])
        for key, before, now in changes(trained_with, config, _FREE_TO_CHANGE):
            raise UserError(
                f"{key} cannot change within a run: {path} has {before!r} and "
                f"config.toml has {now!r}. Put it back, or start a new run."
            )
        return saved

    def save(self, state: Checkpoint, replay: Replay, exact: bool) -> None:
        """Write the new steps of the replay, and then the `latest` that names them.

        Updates refresh latents all over the replay, so only an `exact` save, made when training
        stops, writes them all. After a crash each step has the latent that it was saved with.
        """
        chunks = [chunk for chunk in self._chunks if chunk[1] > replay.oldest]
        start = chunks[-1][1] if chunks else replay.oldest
        if start < replay.added:
            chunks.append((start, replay.added))
            steps = Checkpoint({"steps": replay.read(start)}, {})
            checkpoint.write(self._chunk_path(*chunks[-1]), steps)
        needed = {self._chunk_path(*chunk) for chunk in chunks}
        if exact:
            needed.add(path := self._latents_path(replay.added))
            checkpoint.write(path, Checkpoint({"steps": {"latent": replay.latents}}, {}))
        facts = state.facts | {"replay": {"chunks": chunks, "exact": exact}}
        checkpoint.write(self.checkpoint_path("latest"), Checkpoint(state.groups, facts))
        self._chunks = chunks
        for path in set(self.replay_path.glob("*.safetensors")) - needed:
            path.unlink()

    def load_replay(self, replay: Replay, facts: dict[str, Any]) -> None:
        """Fill `replay` as it was when the `latest` with these facts was saved."""
        self._chunks = [(start, stop) for start, stop in facts["replay"]["chunks"]]
        for start, stop in self._chunks:
            replay.write(start, checkpoint.read(self._chunk_path(start, stop)).groups["steps"])
        if facts["replay"]["exact"]:
            stored = checkpoint.read(self._latents_path(replay.added))
            replay.latents[:] = stored.groups["steps"]["latent"]

    def _chunk_path(self, start: int, stop: int) -> Path:
        return self.replay_path / f"steps-{start}-{stop}.safetensors"

    def _latents_path(self, added: int) -> Path:
        return self.replay_path / f"latents-{added}.safetensors"
