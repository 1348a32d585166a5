"""Settings as a run stored them, in its `config.toml` or in a checkpoint."""

from minidreamer.config.layers import Table, resolve
from minidreamer.config.schema import Config


def stored_config(table: Table) -> Config:
    """The settings that the run was made with, whichever version wrote the table."""
    # A stored run has exactly the limits that it names.
    return resolve({"training": {"minutes": None}}, table)
