"""The same worker on a Ray node. No disk is shared: the run's files travel with its actor."""

import logging
import socket
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit

import psutil
import ray
from ray.exceptions import ActorDiedError, RayError, RayTaskError

from minidreamer.common.errors import UserError
from minidreamer.common.files import SCRATCH, replacing
from minidreamer.sweeps import worker
from minidreamer.training.run import LOCK, Run

# By path within a run, in the order to apply them. None deletes.
type Files = dict[str, bytes | None]
_CLIENT = "ray://"
_TIDY_SECONDS = 10


@contextmanager
def connected(address: str) -> Iterator[None]:
    """Join a running cluster, as one of its nodes or as a client, unless this process has."""
    if ray.is_initialized():
        yield
        return
    try:
        if address != "auto":
            _require_reachable(address)
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ImportError, OSError, RuntimeError, ValueError) as error:
        raise UserError(f"Cannot reach a Ray cluster at {address}: {error}") from None
    try:
        yield
    finally:
        ray.shutdown()


def _require_reachable(address: str) -> None:
    """Ray itself would keep trying for minutes."""
    place = urlsplit(f"//{address.removeprefix(_CLIENT)}")
    if not (place.hostname and place.port):
        raise ValueError(f"expected {_CLIENT}HOST:PORT, or on one of its nodes HOST:PORT or auto")
    socket.create_connection((place.hostname, place.port), timeout=10).close()
    names = (process.info["name"] for process in psutil.process_iter(["name"]))
    if not address.startswith(_CLIENT) and {"raylet", "raylet.exe"}.isdisjoint(names):
        raise ValueError(f"this machine is no node of it, so use {_CLIENT}{place.hostname}:10001")


def attempt(path: Path) -> worker.Attempt:
    """Each checkpoint comes back as it is made, so a lost node costs only the time since one."""
    run = Run(path)
    gpus = int(run.config().training.device == "cuda")
    with run.writing(), _explained():
        if gpus > ray.cluster_resources().get("GPU", 0):
            raise UserError("The cluster has no GPU. Add a node with one, or use --device cpu.")
        node: Any = ray.remote(num_cpus=1, num_gpus=gpus)(_RunOnANode).remote()
        try:
            report, status = node.begin.remote(_Mirror(run).changes()), None
            while status is None:
                if ray.wait([report], timeout=worker.POLL_SECONDS)[0]:
                    files, status = ray.get(report)
                    _apply(files, path)
                    if status is None:
                        report = node.poll.remote()
                yield status
        except RayError as error:
            if isinstance(error, ActorDiedError) and error.actor_init_failed:
                raise ImportError(str(error).strip().splitlines()[-1]) from None
            if isinstance(error, RayTaskError):
                raise UserError(f"A node could not start the run: {error.cause}") from None
            yield worker.KILLED
        finally:
            ray.wait([node.end.remote()], timeout=_TIDY_SECONDS)
            ray.kill(node)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (AttributeError, ImportError) as error:  # from unpickling on the cluster
        raise UserError(f"Every node needs this version of minidreamer: {error}") from None
    except Exception as error:  # A client that has given up raises a bare `Exception`.
        if isinstance(error, ConnectionError) or not ray.is_initialized():
            raise UserError("The connection to the cluster was lost.") from error
        raise


class _RunOnANode:
    """It is asked for news, since a task cannot stream any to a client."""

    def __init__(self) -> None:
        self._stack = ExitStack()

    def begin(self, files: Files) -> tuple[Files, int | None]:
        path = Path(self._stack.enter_context(TemporaryDirectory(prefix="minidreamer-")))
        _apply(files, path)
        self._mirror = _Mirror(Run(path))
        self._mirror.changes()
        self._statuses = self._stack.enter_context(closing(worker.attempt(path, threads=1)))
        return self.poll()

    def poll(self) -> tuple[Files, int | None]:
        """Waits a moment. Returns what has changed, and the exit status once there is one."""
        status = next(self._statuses)
        has_news = status is not None or self._mirror.has_new_checkpoint()
        return self._mirror.changes() if has_news else {}, status

    def end(self) -> None:
        self._stack.close()


class _Mirror:
    """Reads what is new in a run folder, even while the run goes on saving."""

    def __init__(self, run: Run) -> None:
        self._folder, self._latest = run.path, run.checkpoint_path("latest")
        self._sent: dict[Path, object] = {}

    def has_new_checkpoint(self) -> bool:
        return _stamp(self._latest) != self._sent.get(self._latest)

    def changes(self) -> Files:
        """Applied in order, they leave a folder that resumes wherever they are cut off.

        A save deletes files only after it has replaced `latest`. So if that stayed the same
        during the reading, all that it needs was read; if not, there is nothing for now.
        """
        latest = _stamp(self._latest)
        with suppress(FileNotFoundError):
            paths = sorted(self._folder.rglob("*"), key=lambda path: path == self._latest)
            stamps = {
                path: _stamp(path)
                for path in paths
                if path.is_file()
                and path.name != LOCK
                and SCRATCH not in str(path.relative_to(self._folder))
            }
            new = {p: p.read_bytes() for p, stamp in stamps.items() if stamp != self._sent.get(p)}
            if _stamp(self._latest) == latest:
                files = new | dict.fromkeys(self._sent.keys() - stamps.keys())
                self._sent = dict(stamps)
                return {p.relative_to(self._folder).as_posix(): data for p, data in files.items()}
        return {}


def _stamp(path: Path) -> tuple[int, int, int] | None:
    with suppress(FileNotFoundError):
        status = path.stat()
        return status.st_ino, status.st_mtime_ns, status.st_size
    return None


def _apply(files: Files, folder: Path) -> None:
    for name, data in files.items():
        if data is None:
            (folder / name).unlink(missing_ok=True)
        else:
            with replacing(folder / name) as partial:
                partial.write_bytes(data)
