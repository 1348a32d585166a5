"""One run in a process of its own, so that a crash takes nothing else with it."""

import os
import signal
import sys
import threading
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE, Popen, TimeoutExpired

LOG = "log.txt"
POLL_SECONDS = 0.2

# None, now and then, while a run trains; then its exit status, which is negative if it was killed.
# Closing it stops the run.
type Attempt = Generator[int | None]


def attempt(run: Path, threads: int) -> Attempt:
    """Resume a run folder, which may hold no more than its config."""
    command = [sys.executable, "-m", __name__, str(run.absolute())]
    environment = os.environ | {
        "MINIDREAMER_THREADS": str(threads),
        "OPENBLAS_NUM_THREADS": str(threads),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    with (
        (run / LOG).open("ab") as log,
        # In its own session, so that Ctrl-C reaches it once, through its standard input.
        Popen(
            command, stdin=PIPE, stdout=log, stderr=log, env=environment, start_new_session=True
        ) as process,
    ):
        while process.returncode is None:
            with suppress(TimeoutExpired):
                process.wait(POLL_SECONDS)
            yield process.returncode


def _stop_with_the_caller() -> None:
    """Standard input ends when the caller closes it or dies. Training saves on SIGTERM."""
    os.read(sys.stdin.fileno(), 1)
    signal.raise_signal(signal.SIGTERM)


if __name__ == "__main__":
    from minidreamer.api import resume
    from minidreamer.common.errors import UserError

    threading.Thread(target=_stop_with_the_caller, daemon=True).start()
    try:
        resume(sys.argv[1], trust=True)  # The sweep has just written its config.
    except UserError as error:
        sys.exit(str(error).replace("\n", ". "))  # The caller reports the last line of the log.
