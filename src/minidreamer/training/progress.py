"""What a person sees during training, on standard error."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import timedelta

from rich import progress
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from minidreamer.common.credentials import masked

_console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)


def say(message: str) -> None:
    with suppress(OSError):  # The terminal may be gone, and the run is still to be saved.
        _console.print(masked(message))


def track[Item](items: Sequence[Item], description: str) -> Iterable[Item]:
    """The items, with a bar on a terminal while they are gone through."""
    return progress.track(items, description, console=_console, disable=not _console.is_interactive)


class Display(Progress):
    """A live line on a terminal, and a plain line now and then in a file or a pipe."""

    def __init__(self) -> None:
        super().__init__(
            BarColumn(bar_width=12),
            TextColumn("{task.description}"),
            console=_console,
            auto_refresh=False,  # Its thread would contend with training for the interpreter.
            redirect_stdout=False,
            disable=not _console.is_interactive,
        )
        self.period = 30.0 if self.disable else 0.5  # seconds between calls of `show`
        self._task = self.add_task("compiling", total=1)

    def show(
        self, steps: int, name: str, score: float, speed: float, done: float, seconds_left: float
    ) -> None:
        left = timedelta(seconds=round(seconds_left)) if math.isfinite(seconds_left) else "?"
        shown = f"{score:,.{0 if abs(score) >= 100 else 2}f}" if math.isfinite(score) else "-"
        line = f"{name} {shown} | {steps:,} steps | {speed:,.0f} steps/s | {left} left"
        if self.disable:
            say(line)
        else:
            self.update(self._task, completed=done, description=line, refresh=True)

    def stop(self) -> None:
        if not self.disable:
            super().stop()
