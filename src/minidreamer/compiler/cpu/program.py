"""A plan with its memory and machine code, as a table that the pool runs without Python."""

import itertools
import operator
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from minidreamer.autograd import Variable
from minidreamer.compiler.backend import Plan, Program
from minidreamer.compiler.cpu.calls import Call, Count, Pointer, Start, lower
from minidreamer.compiler.cpu.native import host
from minidreamer.compiler.cpu.pool import MOST_WORDS, Job, pool, solo_runner, thread_count
from minidreamer.compiler.cpu.schedule import Stage, schedule
from minidreamer.compiler.memory import ALIGNMENT
from minidreamer.compiler.views import View

POOLED_CYCLES = 300_000  # a smaller program is over before another thread could help
FLOAT = 4  # bytes

_rehoused = weakref.WeakValueDictionary[int, NDArray[np.float32]]()  # by id


class CpuProgram(Program):
    def __init__(self, plan: Plan) -> None:
        self.plan, threads = plan, thread_count()
        calls = lower(plan.steps, host().target, threads)
        pooled = threads > 1 and sum(call.cycles for call in calls) > POOLED_CYCLES
        threads = threads if pooled else 1
        buffers = dict.fromkeys(view.buffer for step in plan.steps for view in step.views)
        constants = [buffer for buffer in buffers if buffer.constant is not None]
        pinned = dict.fromkeys([*constants, *[view.buffer for view in plan.inputs + plan.outputs]])
        self.schedule = schedule(calls, pinned, threads)

        # One block, since NumPy asks for huge pages only for large ones.
        self._arena = _aligned(self.schedule.arena_size + threads * self.schedule.scratch_size)
        self._base = self._arena.ctypes.data
        for buffer in constants:
            start = self.schedule.offsets[buffer]
            self._arena[start : start + buffer.size] = buffer.constant.ravel()
        self._inputs = [self._array(view) for view in plan.inputs]
        self._outputs = [self._array(view) for view in plan.outputs]
        variables = [buffer.variable for buffer in buffers if buffer.variable is not None]
        self._addresses = {variable: _address(variable) for variable in variables}

        words, tasks = self._tables()
        scratch = self._arena[self.schedule.arena_size :].reshape(threads, -1)
        self._job = Job(tasks, scratch, (words, self._arena, variables))
        self._block = self._job.control_block()
        self._run_solo = None if pooled else solo_runner(self._job)

    def start(self, arrays: Sequence[Any]) -> None:
        if self._run_solo is None:
            self.wait()
        for target, source in zip(self._inputs, arrays, strict=True):
            target[...] = source
        Variable.epoch += 1
        if self._run_solo is None:
            pool().start(self._job, self._block)
        else:
            self._run_solo()

    def wait(self) -> None:
        if self._run_solo is None:
            pool().finish(self._job)
            Variable.epoch += 1

    def output(self, number: int) -> NDArray[np.float32]:
        return self._outputs[number].copy()

    def _array(self, view: View) -> NDArray[np.float32]:
        start = (self.schedule.offsets[view.buffer] + view.offset) * FLOAT
        strides = [stride * FLOAT for stride in view.strides]
        return np.ndarray(view.shape, np.float32, self._arena.data, start, strides)

    def _tables(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        words: list[tuple[int, int, int, int]] = []
        tasks: list[tuple[int, int, int, int, int]] = []
        for _, stages in itertools.groupby(self.schedule.stages, operator.attrgetter("phase")):
            phase = []
            for stage in stages:
                start = len(words)
                for call in stage.calls:
                    words += self._words(call, stage)
                cycles = sum(call.cycles for call in stage.calls) / len(stage.tiles)
                phase += [(-cycles, start, len(words), t.start, len(t)) for t in stage.tiles]
            end = len(tasks) + len(phase)
            tasks += [(*task[1:], end) for task in sorted(phase)]  # the longest first
        word_table = np.array(words, np.int64).reshape(-1, 4)
        task_table = np.array(tasks, np.int64).reshape(-1, 5)
        task_table[:, :2] = word_table.ctypes.data + task_table[:, :2] * 4 * word_table.itemsize
        return word_table, task_table

    def _words(self, call: Call, stage: Stage) -> list[tuple[int, int, int, int]]:
        assert len(call.arguments) <= MOST_WORDS
        scale = call.units // stage.units
        words = [(len(call.arguments) + 2, 0, 0, 0), (host().load(call.source), 0, 0, 0)]
        for x in call.arguments:
            if isinstance(x, Count):
                words.append((0, 0, x.factor * scale, 0))
            elif isinstance(x, Start):
                words.append((0, scale, 0, 0))
            elif not isinstance(x, Pointer):
                words.append((x, 0, 0, 0))
            elif (buffer := x.view.buffer) in stage.scratch:
                words.append(((stage.scratch[buffer] + x.view.offset) * FLOAT, 0, 0, 1))
            else:
                base = self._addresses.get(buffer.variable) or (
                    self._base + self.schedule.offsets[buffer] * FLOAT
                )
                words.append((base + x.view.offset * FLOAT, x.step * scale * FLOAT, 0, 0))
        return words


def _aligned(size: int) -> NDArray[np.float32]:
    """Zeros that start on a cache line, with room after them for a product to read on into."""
    room = np.zeros(size + 2 * ALIGNMENT, np.float32)
    start = -room.ctypes.data // FLOAT % ALIGNMENT
    return room[start : start + size]


def _address(variable: Variable) -> int:
    if not isinstance(variable.storage, np.ndarray) or variable.storage.dtype != np.float32:
        raise TypeError("A function compiled for the CPU takes float32 variables on the CPU.")
    if id(variable.storage) not in _rehoused:
        room = _aligned(variable.size).reshape(variable.shape)
        room[...] = variable.storage
        variable.storage = _rehoused[id(room)] = room
    return variable.storage.ctypes.data
