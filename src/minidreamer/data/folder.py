"""This project's own format: `dataset.json` with the spaces, and an `.npz` for each episode."""

import glob
import json
import textwrap
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

from numpy.lib import format as npy
from numpy.lib.npyio import NpzFile

from minidreamer.common.errors import UserError
from minidreamer.common.files import new_file, new_folder, require_empty, require_no_link
from minidreamer.data.episodes import (
    Column,
    Dataset,
    Episode,
    clipping_notes,
    from_arrays,
    to_columns,
)
from minidreamer.envs.spaces import Space, from_json, to_json

FORMAT = 1
HEADER = "dataset.json"
HELD_OUT, VALIDATION = "held_out", "validation"  # the datasets within a run


def write_episodes(
    out: str | Path, episodes: Iterable[Episode], observation_space: Space, action_space: Space
) -> Path:
    """Check each episode and write it as it comes, to a new folder that `train` can read.

    If `episodes` breaks off, those so far are a whole dataset. If one cannot be written, nothing
    stays in the way of another try.
    """
    folder, spaces = Path(out), (observation_space, action_space)
    require_no_link(folder)
    require_empty(folder)
    made = [each for each in (folder, *folder.parents) if not each.exists()]
    with blaming(folder / HEADER):
        stored = zip(("observation_space", "action_space"), map(to_json, spaces), strict=True)
        header = json.dumps({"format": FORMAT, **dict(stored)})
    written: list[Path] = []
    for number, episode in enumerate(episodes):
        path = folder / f"episode-{number:06}.npz"
        try:
            with blaming(path):
                columns = to_columns(episode, *spaces)
            with new_file(path) as partial:
                _write_npz(partial, columns)
            written.append(path)
            if not number:
                with new_file(folder / HEADER) as partial:
                    partial.write_text(header, "utf-8")
                written.append(folder / HEADER)
        except UserError:
            for file in written:
                file.unlink()
            for each in made:
                with suppress(OSError):
                    each.rmdir()
            raise
    return folder


def store(dataset: Dataset, path: Path) -> None:
    """As a folder of a run's, unless that is there already."""
    if not path.exists():
        with new_folder(path) as partial:
            spaces = dataset.observation_space, dataset.action_space
            write_episodes(partial, dataset.episodes.values(), *spaces)


def _write_npz(path: Path, columns: Mapping[str, Column]) -> None:
    """As `np.savez_compressed`, which needs each array whole."""
    with ZipFile(path, "w", ZIP_DEFLATED) as archive:
        for name, (shape, dtype, pieces) in columns.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                layout = {"descr": dtype.str, "fortran_order": False, "shape": shape}
                npy.write_array_header_1_0(file, layout)
                for piece in pieces:
                    file.write(piece.astype(dtype).tobytes())


def read_folder(folder: Path, most: int | None) -> Dataset:
    with blaming(folder / HEADER):
        header = json.loads((folder / HEADER).read_bytes())
        if header["format"] != FORMAT:
            raise ValueError(f"it has format {header['format']}, and this version reads {FORMAT}")
        spaces = from_json(header["observation_space"]), from_json(header["action_space"])
    episodes, clipped = {}, Counter[str]()
    for path in _episode_files(folder)[:most]:
        with blaming(path), path.open("rb") as file, NpzFile(file, allow_pickle=False) as arrays:
            episodes[str(path)] = from_arrays(arrays, *spaces, clipped)
    if len({episode.rewards is None for episode in episodes.values()}) > 1:
        bare = next(source for source, episode in episodes.items() if episode.rewards is None)
        raise UserError(f"{bare}: it has no array 'rewards', though other episodes have.")
    return Dataset(*spaces, episodes, clipping_notes(clipped))


def _episode_files(folder: Path) -> list[Path]:
    """At any depth, each once. Hidden ones are left out, and so are a run's copies."""
    names = glob.glob("**/*.[nN][pP][zZ]", root_dir=folder, recursive=True)  # noqa: PTH207
    found: dict[Path, Path] = {}
    for name in sorted(map(Path, names)):
        path = folder / name
        is_copy = name.parent.name in (HELD_OUT, VALIDATION)
        if not (is_copy and (path.parent.parent / "config.toml").exists()):
            found.setdefault(path.resolve(), path)
    return list(found.values())


@contextmanager
def blaming(source: str | Path) -> Iterator[None]:
    """Turn what bad data raises into one message that names where the data is."""
    try:
        yield
    except UserError as error:
        if str(error).startswith(str(source)):  # A block within this one has named it.
            raise
        raise UserError(f"{source}: {error}") from None
    except KeyError as error:
        raise UserError(f"{source}: {error} is missing.") from None
    except (BadZipFile, zlib.error, EOFError) as error:
        raise UserError(f"{source} is cut off or is not an .npz file ({_brief(error)}).") from None
    except Exception as error:  # Parsers fail on damaged bytes in any way at all.
        raise UserError(f"{source}: {_brief(error)}.") from None


def _brief(error: Exception) -> str:
    return textwrap.shorten(str(error) or type(error).__name__, 400).rstrip(".")
