"""Choosing actions with a world model."""

from minidreamer.behavior.actor_critic import ActorCritic
from minidreamer.behavior.planner import Lookahead, Planner

__all__ = ["ActorCritic", "Lookahead", "Planner"]
