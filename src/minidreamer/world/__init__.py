"""The world model."""

from minidreamer.world.model import WorldModel
from minidreamer.world.rssm import State

__all__ = ["State", "WorldModel"]
