"""Putting off Ctrl-C and SIGTERM until training can stop cleanly."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_ECHO_SECONDS = 1.0  # `timeout` and some launchers deliver one signal twice.


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Gives a list that holds the first signal, which is raised again on the way out.

    A later signal acts at once, so that a stuck environment can still be stopped.
    """
    received: list[int] = []
    first_came = 0.0
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    handlers = {number: signal.getsignal(number) for number in numbers}

    def restore() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def note(number: int, _frame: object) -> None:
        nonlocal first_came
        if not received:
            first_came = time.monotonic()
            received.append(number)
        elif time.monotonic() > first_came + _ECHO_SECONDS:
            restore()
            signal.raise_signal(number)

    for number in numbers:
        signal.signal(number, note)
    try:
        yield received
    finally:
        restore()
    if received:
        signal.raise_signal(received[0])
