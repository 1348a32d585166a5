"""Choosing actions with a world model."""

from minidreamer.behavior.actor_critic import ActorCritic

__all__ = ["ActorCritic"]
