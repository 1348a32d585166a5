"""One validated schema for presets, config files, the command line and the Python API."""

from minidreamer.config.layers import (
    Table,
    draft,
    flatten,
    merge,
    nest,
    preset_names,
    read_preset,
    read_toml,
    resolve,
)
from minidreamer.config.schema import Config, ReplaySettings
from minidreamer.config.training import EnvSettings, TrainingSettings
from minidreamer.config.words import parse_assignments

__all__ = [
    "Config",
    "EnvSettings",
    "ReplaySettings",
    "Table",
    "TrainingSettings",
    "draft",
    "flatten",
    "merge",
    "nest",
    "parse_assignments",
    "preset_names",
    "read_preset",
    "read_toml",
    "resolve",
]
