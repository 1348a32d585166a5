"""Gymnasium environments, and their observations and actions as flat arrays."""

from minidreamer.envs.collector import Collector
from minidreamer.envs.interface import Interface
from minidreamer.envs.make import Env, EnvFactory, EnvFailure, describe_target, make_env

__all__ = [
    "Collector",
    "Env",
    "EnvFactory",
    "EnvFailure",
    "Interface",
    "describe_target",
    "make_env",
]
