"""One run in a process of its own, so that a crash takes nothing else with it."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path

LOG = "log.txt"
POLL_SECONDS = 0.2
KILLED = -9
_WINDOWS_CRASH = 0x8000_0000  # A status from here up is the system's, such as an access violation.

# None, now and then, while a run trains; then its exit status, which is negative if it was killed.
# Closing it stops the run.
type Attempt = Generator[int | None]


def attempt(run: Path, threads: int) -> Attempt:
    """Resume a run folder, which may hold no more than its config."""
    command = [sys.executable, "-m", __name__, str(run.absolute())]
    environment = os.environ | {
        "MINIDREAMER_THREADS": str(threads),
        "OPENBLAS_NUM_THREADS": str(threads),
        "PYTHONIOENCODING": "utf-8:backslashreplace",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    with (
        (run / LOG).open("ab") as log,
        # Apart from the terminal, so that Ctrl-C reaches it once, through its standard input.
        subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=environment,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        ) as process,
    ):
        while process.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                process.wait(POLL_SECONDS)
            yield KILLED if (process.returncode or 0) >= _WINDOWS_CRASH else process.returncode


def _stop_with_the_caller(pipe: int) -> None:
    """The pipe ends when the caller closes it or dies. Training saves on SIGTERM."""
    os.read(pipe, 1)
    signal.raise_signal(signal.SIGTERM)


if __name__ == "__main__":
    from minidreamer.api import resume
    from minidreamer.common.errors import UserError

    # On Windows, loading a library can hang while a thread waits on standard input itself.
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    threading.Thread(target=_stop_with_the_caller, args=[pipe], daemon=True).start()
    try:
        resume(sys.argv[1], trust=True)  # The sweep has just written its config.
    except UserError as error:
        sys.exit(str(error).replace("\n", ". "))  # The caller reports the last line of the log.
