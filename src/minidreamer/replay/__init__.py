"""Stored steps, and the counts that reward new ones."""

from minidreamer.replay.ring import Replay, step_bytes

__all__ = ["Replay", "step_bytes"]
