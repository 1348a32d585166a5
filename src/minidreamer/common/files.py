"""The one way to write a result: whole or not at all, and never through a link.

Each function gives a scratch path to write to. It takes its place by a rename, which replaces a
link and leaves what the link pointed to alone.
"""

import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from minidreamer.common.errors import UserError

SCRATCH = ".partial"  # how the name of a scratch folder starts
_MANIFEST = ".written"  # names the files of a report, which the next may replace


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file that takes the place of `path` once it is on the disk. May raise `OSError`."""
    with _scratch(path.parent) as scratch:
        partial = scratch / path.name
        partial.touch()
        mode = partial.stat().st_mode
        yield partial
        partial.chmod(mode)  # safetensors makes files that only their owner can read.
        _flush(partial)
        patiently(partial.replace, path)


@contextmanager
def new_file(path: Path, suffixes: Sequence[str] = ()) -> Iterator[Path]:
    """A file where none is yet, whose name ends in one of the `suffixes`, if any are given."""
    if suffixes and path.suffix.lower() not in suffixes:
        raise UserError(f"{path} must end in one of {', '.join(suffixes)}.")
    with _explained(path):
        if path.exists(follow_symlinks=False):
            raise UserError(f"{path} exists. Delete it, or choose another name.")
        with replacing(path) as partial:
            yield partial


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A folder where there is none yet, or an empty one."""
    with _explained(path):
        require_no_link(path)
        require_empty(path)
        is_there = path.exists()  # It may be a mount point or the current folder, so it stays.
        with _scratch(path if is_there else path.parent) as scratch:
            (partial := scratch / "folder").mkdir()
            yield partial
            for file in partial.rglob("*"):
                _flush(file)
            if is_there:
                _move_files(partial, path)
            else:
                patiently(partial.rename, path)


@contextmanager
def report_folder(path: Path) -> Iterator[Path]:
    """A folder whose files replace those of an earlier report in `path`, and no others."""
    manifest = path / _MANIFEST
    with _explained(path):
        require_no_link(path)
        if path.is_file() or (any(path.glob("[!.]*")) and not manifest.is_file()):
            raise UserError(f"{path} exists, and holds no earlier report. Choose another --out.")
        with _scratch(path) as scratch:
            yield scratch
            earlier = manifest.read_text("utf-8", "replace").split() if manifest.is_file() else []
            names = sorted(file.name for file in scratch.iterdir())
            (scratch / _MANIFEST).write_text("\n".join(names), "utf-8")
            _move_files(scratch, path)
            for file in path.iterdir():
                if file.name in earlier and file.name not in (*names, _MANIFEST):
                    file.unlink()


def patiently(change: Callable[[Path], object], path: Path) -> None:
    """Windows refuses to rename or delete a file for as long as any program has it open."""
    for _ in range(200 if sys.platform == "win32" else 0):
        with suppress(PermissionError):
            change(path)
            return
        time.sleep(0.05)
    change(path)


def require_no_link(path: Path) -> None:
    if path.is_symlink() or path.is_junction():
        raise UserError(f"{path} is a link, and nothing is written through one. Remove the link.")


def require_empty(folder: Path, but: Sequence[str] = ()) -> None:
    """What a killed write left behind does not count."""
    names = (each.name for each in folder.glob("*"))
    if folder.is_file() or any(not name.startswith(SCRATCH) and name not in but for name in names):
        raise UserError(f"{folder} exists and is not an empty folder. Choose another --out.")


def clear_scratch(folder: Path) -> None:
    """Delete what killed writes left in a folder that nothing else is writing to."""
    for each in folder.glob(f"{SCRATCH}*"):
        shutil.rmtree(each, ignore_errors=True)


@contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    """Within `folder`, since a rename cannot cross disks. A failure leaves no new folder."""
    made = [each for each in (folder, *folder.parents) if not each.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=SCRATCH, dir=folder) as scratch:
            yield Path(scratch)
    except BaseException:
        for each in made:
            with suppress(OSError):
                each.rmdir()
        raise


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot write to {path}: {error.strerror or error}.") from error


def _move_files(source: Path, folder: Path) -> None:
    for file in sorted(source.iterdir()):
        patiently(file.replace, folder / file.name)


def _flush(path: Path) -> None:
    if path.is_file():
        with path.open("rb+") as file:
            os.fsync(file.fileno())
