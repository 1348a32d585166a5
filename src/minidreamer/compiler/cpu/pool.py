"""The one pool of threads, and the native loop with which they run a program's tasks.

The tasks of a phase go to whichever thread is free, and the last one to end opens the next phase.
So the workers can begin a program while its caller does something else, a waiting thread holds
nothing up, and the result never depends on who ran what.
"""

import atexit
import ctypes
import functools
import os
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import psutil
from numpy.typing import NDArray

from minidreamer.common.errors import UserError
from minidreamer.common.machine import core_count
from minidreamer.compiler.cpu.assembly import Cell, Function, Value
from minidreamer.compiler.cpu.crew import Crew
from minidreamer.compiler.cpu.native import host

MOST_THREADS = 32
FEW_THREADS = 4  # Up to here a core's second hardware thread helps, as it frees the caller.
MOST_WORDS = 1024  # of one call
TASK_WORDS = 5
SPINS = 50_000  # about a millisecond, after which an idle worker sleeps
SELFISH_SPINS = 2000  # after which a waiting thread gives way to any that wants its core
FLUSH_DENORMALS = 0x9FC0  # x86's MXCSR: they can be a hundred times slower

# The words of a control block. Those that threads fight over have a cache line each.
UNCLAIMED, DONE = 0, 16
PHASE_END, TOTAL, TASKS, SCRATCH, SCRATCH_BYTES, THREADS, YIELD = range(32, 39)


@dataclass
class Job:
    """A task is (first word, end of words, first unit, units, the task that ends its phase).

    The words of a call are its length, its function and its arguments. Each is stored as four
    numbers, and is their dot product with (1, first unit, units, this thread's scratch address).
    """

    tasks: NDArray[np.int64]  # [tasks, 5]
    scratch: NDArray[np.float32]  # [threads, size]
    memory: object  # all that the tasks point to, kept alive while they run

    def __post_init__(self) -> None:
        self.crew = Crew(len(self.scratch))

    def control_block(self) -> NDArray[np.int64]:
        if sys.platform == "win32":
            give_way = ctypes.windll.kernel32.SwitchToThread
        else:
            give_way = ctypes.CDLL(None).sched_yield
        block = np.zeros(YIELD + 1, np.int64)
        block[TOTAL], block[TASKS] = len(self.tasks), self.tasks.ctypes.data
        block[SCRATCH], block[SCRATCH_BYTES] = self.scratch.ctypes.data, self.scratch.strides[0]
        block[THREADS] = 1
        block[YIELD] = ctypes.cast(give_way, ctypes.c_void_p).value or 0
        return block


def thread_count() -> int:
    """The most threads that a program may use."""
    return chosen_threads() or _useful_threads()


def chosen_threads() -> int | None:
    chosen = os.environ.get("MINIDREAMER_THREADS", "").strip()
    if chosen and not chosen.isdecimal():
        raise UserError(f"MINIDREAMER_THREADS must be a whole number, not {chosen!r}.")
    return max(1, int(chosen)) if chosen else None


@functools.cache
def _useful_threads() -> int:
    """Two hardware threads of a core share the units that multiply."""
    physical = psutil.cpu_count(logical=False) or MOST_THREADS
    return min(core_count(), max(physical, FEW_THREADS), MOST_THREADS)


def solo_runner(job: Job) -> Callable[[], None]:
    """Runs a job on the calling thread alone."""
    block, work = job.control_block(), _work()
    address, words = block.ctypes.data, block.data

    def run() -> None:
        words[DONE] = words[PHASE_END] = 0
        work(address, 0, 0)

    return run


class Pool:
    def __init__(self, threads: int) -> None:
        self._block = np.zeros(YIELD + 1, np.int64)
        self._work = functools.partial(_work(), self._block.ctypes.data)
        self._job: Job | None = None
        self._lock = threading.Lock()
        self._closing, self._started = False, 0.0
        self._alarms = [threading.Event() for _ in range(1, threads)]
        self._workers = [
            threading.Thread(target=self._serve, args=(number,), name="minidreamer", daemon=True)
            for number in range(1, threads)
        ]
        for worker in self._workers:
            worker.start()
        atexit.register(self._close)

    def start(self, job: Job, block: NDArray[np.int64]) -> None:
        with self._lock:
            self._finish()
            self._job, self._started = job, time.perf_counter()
            block[THREADS] = threads = job.crew.size
            self._block[PHASE_END:], self._block[DONE] = block[PHASE_END:], 0
            self._work(-1, 0)
        for alarm in self._alarms[: threads - 1]:
            alarm.set()

    def finish(self, job: Job) -> None:
        with self._lock:
            if self._job is job:
                self._finish()

    def _finish(self) -> None:
        if self._job is not None:
            self._work(0, 0)
            self._job.crew.record(time.perf_counter() - self._started)
            self._job = None

    def _serve(self, number: int) -> None:
        alarm = self._alarms[number - 1]
        while alarm.wait() and not self._closing:
            alarm.clear()
            self._work(number, SPINS)

    def _close(self) -> None:
        """No thread may be in native code when the interpreter frees that code."""
        self._closing = True
        for alarm, worker in zip(self._alarms, self._workers, strict=True):
            while worker.is_alive():
                alarm.set()
                worker.join(0.01)


@functools.cache
def pool() -> Pool:
    return Pool(thread_count())


if sys.platform != "win32":
    os.register_at_fork(after_in_child=pool.cache_clear)


@functools.cache
def _work() -> Callable[[int, int, int], None]:
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
    return signature(host().load(str(work_loop(host().target.is_x86))))


def work_loop(is_x86: bool) -> Function:
    """work(control, thread, patience): the caller is thread 0, or -1 to only start the job."""
    f = Function("entry", "ptr", "i64", "i64")
    control, thread, patience = f.parameters
    unclaimed, done = control.offset(UNCLAIMED, "i64"), control.offset(DONE, "i64")

    def read(counter: Value) -> Value:
        return f.value("i64", f"load atomic i64, {counter} acquire, align 8")

    def open_phase(first: Value) -> None:
        end = control.word(TASKS, "ptr").word(first * TASK_WORDS + 4)
        control.offset(PHASE_END, "i64").store(end)
        f.do(f"store atomic {end - first}, {unclaimed} release, align 8")

    with f.when((thread < 1) & (control.word(PHASE_END) < 1) & (control.word(TOTAL) > 0)):
        open_phase(f.integer(0))
    with f.when(thread < 0):
        f.do(f"ret void\n{f.fresh_label()}:")
    if is_x86:
        usual, flushing = f.stack("i32"), f.stack("i32")
        flushing.store(f.constant("i32", FLUSH_DENORMALS))
        f.call("void", "@llvm.x86.sse.stmxcsr", usual)
        f.call("void", "@llvm.x86.sse.ldmxcsr", flushing)
    idle = Cell(f.integer(0))
    with f.forever() as serving:
        left = read(unclaimed)
        serving.only_while(thread < read(control.offset(THREADS, "i64")))
        with f.when(left < 1):
            serving.only_while((read(done) < control.word(TOTAL)) | (idle.get() < patience))
            idle.set(idle.get() + 1)
            if is_x86:
                f.call("void", "@llvm.x86.sse2.pause")
            else:
                f.call("void", "@llvm.aarch64.isb", "i32 15")  # ARM's `yield` takes no time
            with f.when(idle.get() > SELFISH_SPINS):
                f.call("void", control.word(YIELD, "ptr").name)
        with f.when(left > 0):
            claim = f.value("{i64, i1}", f"cmpxchg {unclaimed}, {left}, {left - 1} acq_rel acquire")
            with f.when(f.value("i1", f"extractvalue {claim}, 1")):
                # A claimed task keeps its phase open, so these cannot change until it is done.
                end, total = control.word(PHASE_END), control.word(TOTAL)
                task = control.word(TASKS, "ptr").offset((end - left) * TASK_WORDS, "i64")
                _run_task(task, control.word(SCRATCH) + thread * control.word(SCRATCH_BYTES))
                finished = f.value("i64", f"atomicrmw add {done}, i64 1 acq_rel") + 1
                with f.when(finished.equal(end) & (end < total)):
                    open_phase(end)
                idle.set(f.integer(0))
    if is_x86:
        f.call("void", "@llvm.x86.sse.ldmxcsr", usual)
    return f


def _run_task(task: Value, scratch: Value) -> None:
    f = task.function
    arguments, first, units = f.stack(f"[{MOST_WORDS} x i64]"), task.word(2), task.word(3)
    cursor = Cell(task.word(0, "ptr"))
    with f.forever() as calls:
        call = cursor.get()
        calls.only_while(call.unequal(task.word(1, "ptr")))
        with f.range(2, call.word(0)) as index:
            word = call.offset(index * 4, "i64")
            value = (
                word.word(0) + word.word(1) * first + word.word(2) * units + word.word(3) * scratch
            )
            arguments.offset(index - 2, "i64").store(value)
        f.call("void", call.word(4, "ptr").name, arguments)
        cursor.set(call.offset(call.word(0) * 4, "i64"))
