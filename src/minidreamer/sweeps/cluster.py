"""The same worker on a Ray node. No disk is shared: the run's files travel with its task."""

import logging
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit

import ray
from ray.exceptions import RayError, RayTaskError

from minidreamer.common.errors import UserError
from minidreamer.common.files import SCRATCH, replacing
from minidreamer.sweeps import worker
from minidreamer.training.run import LOCK, Run

# By path within a run, in the order to apply them. None deletes.
type Files = dict[str, bytes | None]
_KILLED = -9


@contextmanager
def connected(address: str) -> Iterator[None]:
    """Join a running cluster, unless this process already has."""
    if ray.is_initialized():
        yield
        return
    try:
        if address != "auto":
            # Ray itself would keep trying for minutes.
            place = urlsplit(f"//{address}")
            if not (place.hostname and place.port):
                raise ValueError("expected HOST:PORT of its head node, or auto")
            socket.create_connection((place.hostname, place.port), timeout=10).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot reach a Ray cluster at {address}: {error}") from None
    try:
        yield
    finally:
        ray.shutdown()


def attempt(path: Path) -> worker.Attempt:
    """Each checkpoint comes back as it is made, so a lost node costs only the time since one."""
    run = Run(path)
    gpus = int(run.config().training.device == "cuda")
    if gpus > ray.cluster_resources().get("GPU", 0):
        raise UserError("The cluster has no GPU. Add a node with one, or use --device cpu.")
    with run.writing():
        task = ray.remote(num_cpus=1, num_gpus=gpus, max_retries=0)(_attempt_on_a_node)
        reports: Any = task.remote(_Mirror(run).changes())
        try:
            status = None
            while status is None:
                if ray.wait([reports], timeout=worker.POLL_SECONDS)[0]:
                    files, status = ray.get(next(reports))
                    _apply(files, path)
                yield status
        except RayTaskError as error:
            raise UserError(f"A node could not start the run: {error.cause}") from None
        except RayError:
            yield _KILLED
        finally:
            ray.cancel(reports)
            ray.wait([reports.completed()], timeout=10)  # Leaving now would kill it as it tidies.


def _attempt_on_a_node(files: Files) -> Iterator[tuple[Files, int | None]]:
    with TemporaryDirectory(prefix="minidreamer-") as folder:
        _apply(files, path := Path(folder))
        mirror = _Mirror(Run(path))
        mirror.changes()
        with closing(worker.attempt(path, threads=1)) as statuses:
            for status in statuses:
                if status is None and mirror.has_new_checkpoint():
                    yield mirror.changes(), None
        last = mirror.changes()
    yield last, status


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
