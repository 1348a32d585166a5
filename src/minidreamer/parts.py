"""What it takes to write a part of your own. See docs/own-parts.md."""

from minidreamer.autograd import (
    Noise,
    Tensor,
    Variable,
    concat,
    full,
    maximum,
    minimum,
    stack,
    stop_gradient,
    where,
)
from minidreamer.behavior import Lookahead, Planner
from minidreamer.common.spec import Batch
from minidreamer.world import Bonus, Encoder, RewardHead

__all__ = [
    "Batch",
    "Bonus",
    "Encoder",
    "Lookahead",
    "Noise",
    "Planner",
    "RewardHead",
    "Tensor",
    "Variable",
    "concat",
    "full",
    "maximum",
    "minimum",
    "stack",
    "stop_gradient",
    "where",
]
