"""A function that runs in a process of its own, and the messages to and from it.

`multiprocessing` would import the user's script again in each child. With no guard in the script,
that makes a second rig.
"""

import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from queue import SimpleQueue
from subprocess import PIPE, Popen, TimeoutExpired
from typing import IO, Any

import cloudpickle
import psutil

from minidreamer.common.errors import UserError

STOP_SIGNALS = [x for x in signal.Signals if x.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")]


class Channel:
    """One end of a pair of pipes. The message None says that no more will come."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming, self._outgoing = incoming, outgoing

    def send(self, *messages: Any) -> None:
        """If the other end is gone, `receive` will tell."""
        data = b"".join(map(pickle.dumps, messages))
        with suppress(OSError, ValueError):
            self._outgoing.write(data)
            self._outgoing.flush()

    def receive(self) -> Any:
        try:
            return pickle.load(self._incoming)
        except EOFError, pickle.UnpicklingError, OSError:
            return None

    def listen(self, handle: Callable[[Any], object]) -> threading.Thread:
        """Call `handle` on another thread with each message, and at last with None."""

        def pass_on() -> None:
            while (message := self.receive()) is not None:
                handle(message)
            handle(None)

        return in_background(pass_on)


class Outbox:
    """Sends on another thread, so that `put` never waits for the other end."""

    def __init__(self, channel: Channel) -> None:
        self._channel, self._queue = channel, SimpleQueue[Any]()
        self.put, self.empty = self._queue.put, self._queue.empty
        self._sender = in_background(self._send)

    def _send(self) -> None:
        while True:
            messages = [self._queue.get() for _ in range(self._queue.qsize() or 1)]
            self._channel.send(*(each for each in messages if each is not None))
            if messages[-1] is None:
                return

    def close(self) -> None:
        """Wait until all is sent."""
        self.put(None)
        self._sender.join()


class Child(Channel):
    """Runs `work(channel)`, and sends back a `UserError` that ends it.

    It heeds no signal, since a terminal signals both processes and the parent decides.
    """

    def __init__(self, work: Callable[[Channel], None], variables: Mapping[str, str]) -> None:
        packed = cloudpickle.dumps(work)  # also what the user's script defines
        variables = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **variables}
        command = [sys.executable, "-P", "-m", __name__]
        self._process = process = Popen(command, stdin=PIPE, stdout=PIPE, env=variables)
        assert process.stdin and process.stdout
        super().__init__(process.stdout, process.stdin)
        self.send(packed)

    def has_failed(self) -> bool:
        return self._process.wait() != 0

    def describe_end(self) -> str:
        status = self._process.wait()
        if status < 0:
            return f"was killed by signal {-status} ({signal.strsignal(-status)})"
        return f"ended with status {status}"

    def kill(self) -> None:
        """With whatever it has started."""
        with suppress(psutil.Error):
            if self._process.poll() is None:
                for each in psutil.Process(self._process.pid).children(recursive=True):
                    each.kill()
        self._process.kill()

    def close(self, seconds: float | None) -> None:
        """Give it so long to end by itself."""
        try:
            self.send(None)
            with suppress(TimeoutExpired):
                self._process.wait(seconds)
        finally:
            self.kill()
            self._process.wait()
            for pipe in (self._outgoing, self._incoming):
                with suppress(OSError):
                    pipe.close()


def in_background(work: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread


def _serve() -> None:
    for number in STOP_SIGNALS:  # A simulator's own processes would inherit SIG_IGN.
        signal.signal(number, lambda *_: None)
    # Whatever prints or asks for input must not reach the pipes.
    outgoing = os.fdopen(os.dup(1), "wb")
    channel = Channel(os.fdopen(os.dup(0), "rb", closefd=False), outgoing)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    try:
        if packed := channel.receive():
            pickle.loads(packed)(channel)
    except UserError as error:
        channel.send(error)
    finally:
        with suppress(OSError):  # The parent may be gone.
            outgoing.close()


if __name__ == "__main__":
    _serve()
