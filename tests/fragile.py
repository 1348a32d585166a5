"""An environment that kills a process of the sweep that trains on it."""

import os
import signal
import time
from pathlib import Path

from toys import Cart


class Fragile(Cart):
    """Counts each process's steps. The first to reach its own step 60 kills `victim`."""

    def __init__(self, notes, victim="self"):
        super().__init__()
        self.notes, self.victim, self.steps = Path(notes), victim, 0

    def step(self, action):
        self.steps += 1
        with (self.notes / f"steps-{os.getpid()}").open("a") as notes:
            notes.write(".")
        if self.steps == 59:
            time.sleep(0.7)  # for a checkpoint to travel
        if self.steps == 60 and self.is_first():
            os.kill(os.getpid() if self.victim == "self" else os.getppid(), signal.SIGKILL)
        return super().step(action)

    def is_first(self):
        try:
            (self.notes / "killed").touch(exist_ok=False)
        except FileExistsError:
            return False
        return True
