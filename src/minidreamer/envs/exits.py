"""Telling when an environment's own code is what hangs, or what ends the process."""

import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import FrameType

import gymnasium

from minidreamer.envs.make import EnvFailure


class Outside:
    """What waits on environments in other processes."""


def in_environment(frames: Iterable[tuple[FrameType, int]]) -> bool:
    return any(isinstance(x.f_locals.get("self"), gymnasium.Env | Outside) for x, _ in frames)


@contextmanager
def exits_as_failures() -> Iterator[None]:
    """An environment's `sys.exit(0)` would end the command as if its work were done."""
    try:
        yield
    except SystemExit as error:
        if not in_environment(traceback.walk_tb(error.__traceback__)):
            raise
        raise EnvFailure.raised("The environment tried to end the process", error) from error
