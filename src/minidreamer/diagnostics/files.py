"""Writing results without harming a user's files, and without leaving half of one."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from minidreamer.errors import UserError

_MANIFEST = ".written"  # names the files of a report, which the next may replace


@contextmanager
def new_file(path: Path, suffixes: Sequence[str]) -> Iterator[Path]:
    """Gives a path to write to, which becomes `path` on the way out."""
    if path.suffix.lower() not in suffixes:
        raise UserError(f"{path} must end in one of {', '.join(suffixes)}.")
    if path.exists():
        raise UserError(f"{path} exists. Delete it, or choose another name.")
    with _scratch(path.parent) as scratch:
        yield scratch / path.name
        (scratch / path.name).replace(path)


@contextmanager
def report_folder(path: Path) -> Iterator[Path]:
    """Gives a folder to write to, whose files replace those of an earlier report in `path`."""
    manifest = path / _MANIFEST
    if path.is_file() or (any(path.glob("[!.]*")) and not manifest.is_file()):
        raise UserError(f"{path} exists, and holds no earlier report. Choose another --out.")
    with _scratch(path) as scratch:
        yield scratch
        earlier = manifest.read_text().split() if manifest.is_file() else []
        for file in path.iterdir():
            if file.name in earlier:
                file.unlink()
        names = [file.replace(path / file.name).name for file in sorted(scratch.iterdir())]
        manifest.write_text("\n".join(names))


@contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".", dir=folder) as scratch:
            yield Path(scratch)
    except OSError as error:
        raise UserError(f"Cannot write to {folder}: {error.strerror or error}.") from error
