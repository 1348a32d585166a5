"""Keeping the learner out of the acting thread's way.

On a core that the two share, the acting thread wakes up to a scheduler's tick late, which is 4 ms.
"""

import os
import sys
from contextlib import ExitStack

import psutil

_NICENESS = 10


def acting_core() -> int | None:
    """The core to leave to this thread, where one can be left."""
    if sys.platform == "linux" and len(os.sched_getaffinity(0)) > 1:
        core: int = psutil.Process().cpu_num()
        return core
    return None


def give_way(core: int | None) -> None:
    """For the learning process."""
    if sys.platform == "win32":
        psutil.Process().nice(psutil.BELOW_NORMAL_PRIORITY_CLASS)
    else:
        os.nice(_NICENESS)
    if sys.platform == "linux":
        os.sched_setaffinity(0, os.sched_getaffinity(0) - {core})


def stay_on(core: int | None, until: ExitStack) -> None:
    """For the acting thread."""
    if (
        sys.platform == "linux"
        and core is not None
        and core in (allowed := os.sched_getaffinity(0))
    ):
        until.callback(os.sched_setaffinity, 0, allowed)
        os.sched_setaffinity(0, {core})
