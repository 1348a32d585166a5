"""A trained agent as its user meets it."""

from minidreamer.trained.agent import Agent
from minidreamer.trained.policy import Policy

__all__ = ["Agent", "Policy"]
