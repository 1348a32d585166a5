"""Putting off Ctrl-C and SIGTERM until training can stop cleanly."""

import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from queue import Empty, SimpleQueue
from types import FrameType

from minidreamer.common.processes import STOP_SIGNALS, in_background
from minidreamer.envs.exits import in_environment
from minidreamer.training.progress import say

_ECHO_SECONDS = 1.0  # `timeout` and some launchers deliver one signal twice.
_GRACE_SECONDS = 5.0  # for a step to end; Docker allows ten before it kills


class Stuck(BaseException):
    """Raised within an environment to get out of it, past any `except Exception` there."""


class Interrupted(BaseException):
    """A signal came. Raised only where the run can be saved."""


class _Terminated(BaseException):
    pass


@contextmanager
def _handling(numbers: list[signal.Signals], handler: Callable[..., None]) -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, each in before.items():
            signal.signal(number, each)


@contextmanager
def unwinding() -> Iterator[None]:
    """A signal that would end the process at once first lets environments be closed."""

    def unwind(number: int, frame: FrameType | None) -> None:
        raise _Terminated(number)

    try:
        with _handling([x for x in STOP_SIGNALS if signal.getsignal(x) is signal.SIG_DFL], unwind):
            yield
    except _Terminated as ending:
        signal.raise_signal(ending.args[0])


@contextmanager
def deferred_signals() -> Iterator[Callable[[], None]]:
    """Gives a check that raises `Interrupted` after a signal, which comes again on the way out.

    An environment that is still busy after a grace period, or at a later signal, gets `Stuck`.
    Anywhere else a later signal acts at once.
    """
    received: list[int] = []
    # Under `nohup`, a terminal that closes must not stop the run.
    numbers = [
        x for x in STOP_SIGNALS if x.name != "SIGHUP" or signal.getsignal(x) != signal.SIG_IGN
    ]
    handlers = {number: signal.getsignal(number) for number in numbers}
    news: SimpleQueue[int | None] = SimpleQueue()  # A handler may put to it, and must not print.
    reminders: list[int] = []
    first_came = 0.0

    def check() -> None:
        if received:
            raise Interrupted

    def note(number: int, frame: FrameType | None) -> None:
        nonlocal first_came
        is_reminder = bool(reminders and reminders.pop())
        if not received:
            first_came = time.monotonic()
            received.append(number)
            news.put(number)
        elif is_reminder or time.monotonic() > first_came + _ECHO_SECONDS:
            if in_environment(traceback.walk_stack(frame)):
                raise Stuck
            if not is_reminder:
                signal.signal(number, handlers[signal.Signals(number)])
                signal.raise_signal(number)

    def remind(main: int) -> None:
        """Only a real signal wakes a thread that waits in a system call."""
        if (number := news.get()) is None:
            return
        say("Stopping. The run is saved first.")
        while True:
            with suppress(Empty):
                news.get(timeout=_GRACE_SECONDS)
                return
            reminders.append(number)
            if sys.platform == "win32":
                signal.raise_signal(number)
            else:
                signal.pthread_kill(main, number)

    watcher = in_background(partial(remind, threading.get_ident()))
    with _handling(numbers, note):
        try:
            yield check
        finally:
            news.put(None)
            watcher.join()
    if received:
        signal.raise_signal(received[0])
