"""This project's own format: `dataset.json` with the spaces, and an `.npz` for each episode."""

import json
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from numpy.lib.npyio import NpzFile

from minidreamer.data.episodes import Dataset, Episode, from_arrays, to_arrays
from minidreamer.envs.spaces import Space, from_json, to_json
from minidreamer.errors import UserError

FORMAT = 1
HEADER = "dataset.json"


def write_episodes(
    out: str | Path, episodes: Iterable[Episode], observation_space: Space, action_space: Space
) -> Path:
    """Check each episode and write it as it comes, to a new folder that `train` can read."""
    folder = Path(out)
    if folder.is_file() or any(folder.glob("*")):
        raise UserError(f"{folder} exists and is not an empty folder. Choose another --out.")
    spaces = {"observation_space": observation_space, "action_space": action_space}
    header = {"format": FORMAT} | {name: to_json(space) for name, space in spaces.items()}
    for number, episode in enumerate(episodes):
        path = folder / f"episode-{number:06}.npz"
        with blaming(path):
            arrays = to_arrays(episode, **spaces)
            from_arrays(arrays, **spaces)
            if not number:
                folder.mkdir(parents=True, exist_ok=True)
                (folder / HEADER).write_text(json.dumps(header), "utf-8")
            with (partial := path.with_suffix(".partial")).open("wb") as file:
                np.savez_compressed(file, **arrays)
            partial.replace(path)
    return folder


def read_folder(folder: Path, most: int | None) -> Dataset:
    with blaming(folder / HEADER):
        header = json.loads((folder / HEADER).read_bytes())
        if header["format"] != FORMAT:
            raise ValueError(f"it has format {header['format']}, and this version reads {FORMAT}")
        spaces = from_json(header["observation_space"]), from_json(header["action_space"])
    episodes = {}
    for path in sorted(folder.glob("[!.]*.npz"))[:most]:
        with blaming(path), NpzFile(path.open("rb"), own_fid=True, allow_pickle=False) as arrays:
            episodes[str(path)] = from_arrays(arrays, *spaces)
    return Dataset(*spaces, episodes)


@contextmanager
def blaming(source: str | Path) -> Iterator[None]:
    """Turn what bad data raises into one message that names where the data is."""
    try:
        yield
    except KeyError as error:
        raise UserError(f"{source}: {error} is missing.") from None
    except (BadZipFile, zlib.error, EOFError) as error:
        raise UserError(f"{source} is cut off or is not an .npz file ({error}).") from None
    except (ValueError, TypeError, IndexError, AssertionError, OSError) as error:
        raise UserError(f"{source}: {str(error).rstrip('.')}.") from None
