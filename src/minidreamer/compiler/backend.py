"""What a back end is given, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from minidreamer.autograd import Variable
from minidreamer.compiler.kernel import Step
from minidreamer.compiler.views import View


@dataclass
class Plan:
    """A traced function as launches. Inputs, outputs and constants need memory throughout."""

    steps: list[Step]
    inputs: list[View]
    outputs: list[View]

    @property
    def variables(self) -> set[Variable]:
        """Those that the steps read or write. `jit` moves them to the device before it builds."""
        return {view.buffer.variable for step in self.steps for view in step.views} - {None}


class Program(ABC):
    """A plan made ready to run, with all of its memory."""

    plan: Plan

    @abstractmethod
    def start(self, arrays: Sequence[Any]) -> None:
        """Copy the inputs in and begin. The caller is free until it calls `wait`."""

    @abstractmethod
    def wait(self) -> None:
        """Return once the run has ended."""

    @abstractmethod
    def output(self, number: int) -> NDArray[np.float32]:
        """A copy, in host memory, of an output of the last run."""

    def run(self, arrays: Sequence[Any]) -> None:
        self.start(arrays)
        self.wait()
