"""Logged episodes: reading, checking and writing them."""

from minidreamer.data.episodes import Dataset, Episode
from minidreamer.data.folder import HELD_OUT, VALIDATION, write_episodes
from minidreamer.data.sources import held_out_episodes, read_episodes

__all__ = [
    "HELD_OUT",
    "VALIDATION",
    "Dataset",
    "Episode",
    "held_out_episodes",
    "read_episodes",
    "write_episodes",
]
