"""Where episodes come from: a table, a file of arrays, a folder of ours or of Minari's."""

from collections import Counter
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from minidreamer.common.errors import UserError, require_package
from minidreamer.config.data import DataSettings
from minidreamer.data import flat
from minidreamer.data.episodes import Dataset, Episode, clipping_notes, from_arrays
from minidreamer.data.folder import HEADER, HELD_OUT, blaming, read_folder
from minidreamer.envs.spaces import leaves

if TYPE_CHECKING:
    from minidreamer.trained import Agent

_TABLES, _ARRAYS = (".csv", ".tsv", ".txt", ".dat", ".parquet", ".pq"), (".npz", ".hdf5", ".h5")


def read_logged(settings: DataSettings, most: int | None = None) -> Dataset:
    """The episodes at `settings.path`, checked. Of a folder, only the first `most`."""
    path = Path(settings.path)
    suffix = path.suffix.lower() if path.is_file() else ""
    minari = [each for each in (path / "data", path) if (each / "metadata.json").is_file()]
    if suffix in _TABLES:
        from minidreamer.data.tables import read_table

        with blaming(path):
            return read_table(path, settings)
    if suffix in _ARRAYS:
        with blaming(path):
            return flat.read_flat(path)
    if (path / HEADER).is_file():
        dataset = read_folder(path, most)
    elif minari:
        dataset = _read_minari(minari[0], most)
    elif not path.is_dir():
        kinds = f"is no kind of log that can be read. Save it as {', '.join(_TABLES + _ARRAYS)}"
        raise UserError(f"{path} {kinds if path.exists() else 'does not exist'}.")
    else:
        raise UserError(
            f"{path} is not a dataset: it has no {HEADER}, as `collect` writes, and no "
            "data/metadata.json, as a Minari dataset has (look in ~/.minari/datasets)."
        )
    if not dataset.episodes:
        raise UserError(f"{path} holds no episodes.")
    return dataset


def read_episodes(path: str | Path, most: int | None = None, **columns: object) -> Dataset:
    """Any log. A table needs `observations` and `actions`, and takes the other `data` columns."""
    return read_logged(DataSettings.model_validate({"path": str(path), **columns}), most)


def has_rewards(settings: DataSettings) -> bool:
    """Without reading all of the log."""
    path = Path(settings.path)
    if path.is_file() and path.suffix.lower() in _TABLES:
        return bool(settings.reward)
    if settings.observations or settings.actions or settings.reward:
        read_logged(settings, most=1)  # which has the better message, if it is no log at all
        raise UserError(f"{path} is no table, so it has no columns to name.")
    if path.is_file() and path.suffix.lower() in _ARRAYS:
        with blaming(path):
            return flat.has_rewards(path)
    return read_logged(settings, most=1).has_rewards


def held_out_episodes(agent: Agent) -> list[Episode]:
    """What a run with no simulator never trained on; nothing for any other run.

    They are in raw units and model steps, as `agent.predict` takes and gives them.
    """
    return [] if agent.config.data.simulator else list(judged_on(agent).episodes.values())


def judged_on(agent: Agent, path: str | Path | None = None) -> Dataset:
    """In model steps: a run's held-out episodes, or another log, which is read as its own was."""
    where, interface = Path(path).expanduser() if path else agent.run / HELD_OUT, agent.interface
    dataset = read_logged(agent.config.data.model_copy(update={"path": str(where)}))
    if path:
        with blaming(where):
            spaces = interface.observations.space, interface.actions.space
            dataset = dataset.within(*spaces, bounded=False)
    return dataset.in_model_steps(agent.action_repeat)


def _read_minari(folder: Path, most: int | None) -> Dataset:
    for package in ("minari", "h5py"):
        require_package(package, f"Reading {folder}")
    from minari import MinariDataset
    from minari.dataset.minari_storage import MinariStorage

    with blaming(folder / "metadata.json"):
        metadata = MinariStorage.read_raw_metadata(folder)
        # Without stored spaces, Minari would run whatever environment the file names.
        if {"observation_space", "action_space"} - metadata.keys():
            raise ValueError("it does not state its observation_space and action_space")
        try:
            stored = MinariDataset(folder)
        except ImportError:
            kind = metadata.get("data_format")
            raise ValueError(f"its format is {kind}, which needs: pip install pyarrow") from None
        except NotImplementedError as error:
            raise ValueError(f"it has a custom space, which cannot be read ({error})") from None
    spaces, episodes = (stored.observation_space, stored.action_space), {}
    clipped = Counter[str]()
    with blaming(folder):
        for episode in islice(stored, most):
            with blaming(source := f"{folder}, episode {episode.id}"):
                arrays = {"rewards": episode.rewards, "terminated": episode.terminations[-1]}
                for root, space in zip(("observations", "actions"), spaces, strict=True):
                    nested = getattr(episode, root)
                    arrays |= {leaf.dotted(root): leaf.pick(nested) for leaf in leaves(space)}
                episodes[source] = from_arrays(arrays, *spaces, clipped)
    return Dataset(*spaces, episodes, clipping_notes(clipped))
