"""Where episodes come from: a folder of ours, a local Minari dataset, or a run's held-out set."""

from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from minidreamer.common.errors import UserError, require_package
from minidreamer.data.episodes import Dataset, Episode, from_arrays
from minidreamer.data.folder import HEADER, HELD_OUT, blaming, read_folder
from minidreamer.envs.spaces import leaves

if TYPE_CHECKING:
    from minidreamer.trained import Agent


def read_episodes(path: str | Path, most: int | None = None) -> Dataset:
    """The episodes in a folder of `collect`'s or Minari's, checked: all, or the first `most`."""
    folder = Path(path)
    minari = [each for each in (folder / "data", folder) if (each / "metadata.json").is_file()]
    if (folder / HEADER).is_file():
        dataset = read_folder(folder, most)
    elif minari:
        dataset = _read_minari(minari[0], most)
    else:
        raise UserError(
            f"{path} is not a dataset: it has no {HEADER}, as `collect` writes, and no "
            "data/metadata.json, as a Minari dataset has (look in ~/.minari/datasets)."
        )
    if not dataset.episodes:
        raise UserError(f"{path} holds no episodes.")
    return dataset


def held_out_episodes(agent: Agent, path: str | Path | None = None) -> list[Episode]:
    """What a run with no simulator never trained on; nothing for any other run.

    They are in raw units and model steps, as `agent.predict` takes and gives them.
    """
    if agent.config.data.simulator and not path:
        return []
    dataset = read_episodes(path or agent.run / HELD_OUT).in_model_steps(agent.action_repeat)
    return list(dataset.episodes.values())


def _read_minari(folder: Path, most: int | None) -> Dataset:
    for package in ("minari", "h5py"):
        require_package(package, f"Reading {folder}")
    from minari import MinariDataset
    from minari.dataset.minari_storage import MinariStorage

    with blaming(folder / "metadata.json"):
        # Without stored spaces, Minari would run whatever environment the file names.
        if {"observation_space", "action_space"} - MinariStorage.read_raw_metadata(folder).keys():
            raise ValueError("it does not state its observation_space and action_space")
        stored = MinariDataset(folder)
    spaces, episodes = (stored.observation_space, stored.action_space), {}
    with blaming(folder):
        for episode in islice(stored, most):
            with blaming(source := f"{folder}, episode {episode.id}"):
                arrays = {"rewards": episode.rewards, "terminated": episode.terminations[-1]}
                for root, space in zip(("observations", "actions"), spaces, strict=True):
                    nested = getattr(episode, root)
                    arrays |= {leaf.dotted(root): leaf.pick(nested) for leaf in leaves(space)}
                episodes[source] = from_arrays(arrays, *spaces)
    return Dataset(*spaces, episodes)
