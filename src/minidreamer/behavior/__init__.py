"""Choosing actions with a world model."""

from minidreamer.behavior.actor_critic import ActorCritic
from minidreamer.behavior.planner import plan

__all__ = ["ActorCritic", "plan"]
