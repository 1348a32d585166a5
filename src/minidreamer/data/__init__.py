"""Logged episodes: reading, checking and writing them."""

from minidreamer.data.episodes import Dataset, Episode
from minidreamer.data.folder import write_episodes
from minidreamer.data.sources import HELD_OUT, held_out_episodes, read_episodes

__all__ = ["HELD_OUT", "Dataset", "Episode", "held_out_episodes", "read_episodes", "write_episodes"]
