"""Settings as a run stored them, in its `config.toml` or in a checkpoint."""

from minidreamer.config.layers import Table, resolve
from minidreamer.config.schema import Config

# A stored run has exactly the limits that it names, and none of the parts that came after it.
_UNLESS_STORED: Table = {
    "training": {"minutes": None, "search_steps": 0},
    "world": {"priors": 1},
    "behavior": {"rolled": 0, "dream_weight": 0.0},
}


def stored_config(table: Table) -> Config:
    """The settings that the run was made with, whichever version wrote the table."""
    return resolve(_UNLESS_STORED, table)
