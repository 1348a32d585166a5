"""The one agent: NumPy arrays outside, compiled tensor maths inside."""

from minidreamer.agent.acting import Acting
from minidreamer.agent.learner import Learner

__all__ = ["Acting", "Learner"]
