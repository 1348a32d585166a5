"""The world model, and the parts that it can be made of."""

from minidreamer.world.bonuses import Bonus
from minidreamer.world.encoders import Encoder
from minidreamer.world.heads import RewardHead
from minidreamer.world.model import WorldModel

__all__ = ["Bonus", "Encoder", "RewardHead", "WorldModel"]
