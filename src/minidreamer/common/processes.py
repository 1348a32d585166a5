"""A function that runs in a process of its own, and the messages to and from it.

`multiprocessing` would import the user's script again in each child. With no guard in the script,
that makes a second rig.
"""

import os
import pickle
import signal
import sys
import threading
from collections import deque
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
        self._incoming, self.outgoing = incoming, outgoing

    def send(self, message: Any) -> None:
        self.write(pickle.dumps(message))

    def write(self, data: bytes) -> None:
        """If the other end is gone, `receive` will tell."""
        with suppress(OSError, ValueError):
            self.outgoing.write(data)
            self.outgoing.flush()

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
    """Sends without ever waiting for the other end. It has the channel to itself until `close`.

    A thread sends only what the pipe has no room for, since waking it may cost the caller its core.
    """

    def __init__(self, channel: Channel) -> None:
        self._channel, self._pipe = channel, channel.outgoing.fileno()
        self._backlog, self._alarms = deque[bytes](), SimpleQueue[bool]()
        os.set_blocking(self._pipe, False)
        self._sender = in_background(self._send)

    def empty(self) -> bool:
        return not self._backlog

    def put(self, message: Any) -> None:
        data = pickle.dumps(message)
        if not self._backlog:
            with suppress(OSError):
                data = data[os.write(self._pipe, data) :]
        if data:
            self._backlog.append(data)
            self._alarms.put(True)

    def _send(self) -> None:
        while self._alarms.get():
            with suppress(OSError):
                os.set_blocking(self._pipe, True)
                self._channel.write(self._backlog[0])
                os.set_blocking(self._pipe, False)
            self._backlog.popleft()

    def close(self) -> None:
        """Wait until all is sent."""
        self._alarms.put(False)
        self._sender.join()
        with suppress(OSError):
            os.set_blocking(self._pipe, True)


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
            for pipe in (self.outgoing, self._incoming):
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
