"""Putting off Ctrl-C and SIGTERM until training can stop cleanly."""

import signal
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from types import FrameType

from minidreamer.envs.exits import in_environment
from minidreamer.training.progress import say

_ECHO_SECONDS = 1.0  # `timeout` and some launchers deliver one signal twice.
_GRACE_SECONDS = 5.0  # for a step to end; Docker allows ten before it kills


class Stuck(BaseException):
    """Raised within an environment to get out of it, past any `except Exception` there."""


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Gives a list that holds the first signal, which is raised again on the way out.

    An environment that is still busy after a grace period, or at a later signal, gets `Stuck`.
    Anywhere else a later signal acts at once.
    """
    received: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield received
        return
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    news: SimpleQueue[int | None] = SimpleQueue()  # A handler may put to it, and must not print.
    reminders: list[int] = []
    first_came = 0.0

    def restore() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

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
                restore()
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
            signal.pthread_kill(main, number)

    watcher = threading.Thread(target=remind, args=[threading.get_ident()], daemon=True)
    watcher.start()
    for number in handlers:
        signal.signal(number, note)
    try:
        yield received
    finally:
        news.put(None)
        watcher.join()
        restore()
    if received:
        signal.raise_signal(received[0])
