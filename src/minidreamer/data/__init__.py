"""Logged episodes: reading, checking and writing them."""

from minidreamer.data.episodes import Dataset, Episode
from minidreamer.data.folder import HELD_OUT, VALIDATION, store, write_episodes
from minidreamer.data.sources import (
    has_rewards,
    held_out_episodes,
    judged_on,
    read_episodes,
    read_logged,
)

__all__ = [
    "HELD_OUT",
    "VALIDATION",
    "Dataset",
    "Episode",
    "has_rewards",
    "held_out_episodes",
    "judged_on",
    "read_episodes",
    "read_logged",
    "store",
    "write_episodes",
]
