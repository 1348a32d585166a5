"""A plan with its memory on the GPU, captured as one CUDA graph that includes the transfers.

The graph runs on CuPy's current stream, as eager operations do, so they see each other in order.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from minidreamer.autograd import Variable
from minidreamer.autograd.device import INSTALL, DeviceError, load_cupy, moved
from minidreamer.compiler.backend import Plan, Program
from minidreamer.compiler.cuda.cublas import Branch
from minidreamer.compiler.cuda.schedule import THREADS, Launch, Schedule
from minidreamer.compiler.cuda.source import OPTIONS, PRELUDE, print_module
from minidreamer.compiler.kernel import Step
from minidreamer.compiler.memory import ALIGNMENT, allocate
from minidreamer.compiler.views import Buffer, View

BRANCHES = 4  # products that may run at once
FLOAT = 4  # bytes
LARGEST_ARRAY = 2**31 - 2**16  # kernels index with 32 bits, and count a little past the end


@functools.cache
def branches() -> list[Branch]:
    """The streams that graphs are captured on. Making them shows that the whole toolkit works."""
    cupy = load_cupy()
    try:
        cupy.RawModule(code=PRELUDE, options=OPTIONS).compile()
        return [Branch() for _ in range(BRANCHES)]
    except (RuntimeError, OSError, ImportError) as error:
        cause = str(error).partition("\n")[0]
        raise DeviceError(f"CuPy cannot use NVRTC or cuBLAS ({cause}). Run: {INSTALL}") from error


class CudaProgram(Program):
    def __init__(self, plan: Plan) -> None:
        self.plan, self.schedule = plan, Schedule(plan)
        self._cupy = cupy = load_cupy()
        self._addresses: dict[Buffer, int] = {}
        self._memory: list[Any] = []  # all that the graph points into
        self._place_buffers()

        starts, size = _side_by_side([view.buffer for view in plan.inputs])
        self._device_inputs = self._reserve(starts, size)
        self._host_inputs = self._pinned(size)
        self._host_results = self._pinned(self.schedule.results.size)
        self._inputs = [_window(self._host_inputs, starts[x.buffer], x) for x in plan.inputs]
        self._outputs = [_window(self._host_results, x.offset, x) for x in self.schedule.outputs]

        launches = [launch for each in self.schedule.rounds for launch in each.launches]
        source, names = print_module([launch.tasks for launch in launches])
        module = cupy.RawModule(code=source, options=OPTIONS)
        functions = {name: module.get_function(name) for name in set(names)}
        self._kernels = [functions[name] for name in names]
        self._warm_up()
        self._graph = self._capture()
        self._finished = cupy.cuda.Event(disable_timing=True)

    def start(self, arrays: Sequence[Any]) -> None:
        self.wait()  # the run before may not have read its inputs yet
        for target, source in zip(self._inputs, arrays, strict=True):
            target[...] = source
        Variable.epoch += 1
        self._graph.launch()
        self._finished.record()

    def wait(self) -> None:
        self._finished.synchronize()

    def output(self, number: int) -> NDArray[np.float32]:
        return self._outputs[number].copy()

    def _place_buffers(self) -> None:
        """Give an address to all but the inputs."""
        lives: dict[Buffer, tuple[int, int, int]] = {}
        for phase, views in enumerate(self.schedule.phases()):
            for buffer, shape, *_ in views:
                if max(buffer.size, math.prod(shape)) > LARGEST_ARRAY:
                    raise DeviceError("An array takes 8 GB or more. Use a smaller batch.")
                lives[buffer] = buffer.size, lives[buffer][1] if buffer in lives else phase, phase
        constants = [buffer for buffer in lives if buffer.constant is not None]
        starts, size = _side_by_side(constants)
        values = np.zeros(size, np.float32)
        for buffer, start in starts.items():
            values[start : start + buffer.size] = moved(buffer.constant, "cpu").ravel()
        self._reserve(starts, size).set(values)
        self._reserve(*_side_by_side([self.schedule.results]))
        self._addresses |= {x: _address(x.variable) for x in lives if x.variable is not None}
        placed = self._addresses.keys() | {view.buffer for view in self.plan.inputs}
        self._reserve(*allocate({x: life for x, life in lives.items() if x not in placed}))

    def _reserve(self, starts: dict[Buffer, int], size: int) -> Any:
        try:
            array = self._cupy.empty(size, np.float32)
        except MemoryError as error:
            raise DeviceError(
                f"The GPU has no room for {size * FLOAT / 1e6:,.0f} MB more. "
                "Use a smaller batch or model."
            ) from error
        self._memory.append(array)
        self._addresses |= {x: array.data.ptr + start * FLOAT for x, start in starts.items()}
        return array

    def _pinned(self, size: int) -> NDArray[np.float32]:
        memory = self._cupy.cuda.alloc_pinned_memory(max(size, 1) * FLOAT)
        return np.frombuffer(memory, np.float32, max(size, 1))

    def _pointers(self, views: Sequence[View]) -> list[int]:
        return [self._addresses[view.buffer] + view.offset * FLOAT for view in views]

    def _warm_up(self) -> None:
        """Let cuBLAS load its kernels before the capture. Products write only to scratch memory."""
        self._cupy.cuda.runtime.deviceSynchronize()
        for _, products in self.schedule.rounds:
            self._multiply(products)
        self._cupy.cuda.runtime.deviceSynchronize()

    def _capture(self) -> Any:
        runtime, stream = self._cupy.cuda.runtime, branches()[0].stream
        inputs, results, kernels = self._device_inputs, self.schedule.results, iter(self._kernels)
        stream.begin_capture()
        try:
            route = inputs.data.ptr, self._host_inputs.ctypes.data
            runtime.memcpyAsync(*route, inputs.nbytes, runtime.memcpyHostToDevice, stream.ptr)
            for launches, products in self.schedule.rounds:
                for launch in launches:
                    with stream:
                        next(kernels)((launch.blocks,), (THREADS,), (self._parameter(launch),))
                self._multiply(products)
            route = self._host_results.ctypes.data, self._addresses[results]
            size = self._host_results.nbytes
            runtime.memcpyAsync(*route, size, runtime.memcpyDeviceToHost, stream.ptr)
        finally:
            graph = stream.end_capture()
        return graph

    def _parameter(self, launch: Launch) -> NDArray[Any]:
        """CuPy passes an array of one record by value, as a struct."""
        record = np.dtype([("pointers", np.uint64, (len(launch.views),))])
        return np.array(self._pointers(launch.views), np.uint64).view(record)

    def _multiply(self, products: list[Step]) -> None:
        """Fork from the first branch, and join it again."""
        main, *others = branches()[: max(len(products), 1)]
        for branch in others:
            branch.wait_for(main)
        for product, branch in zip(products, itertools.cycle([main, *others])):
            branch.multiply(product.views, self._pointers(product.views))
        for branch in others:
            main.wait_for(branch)


def _side_by_side(buffers: list[Buffer]) -> tuple[dict[Buffer, int], int]:
    """Their offsets, and a size that is never zero."""
    starts, size = allocate({buffer: (buffer.size, 0, 0) for buffer in buffers})
    return starts, max(size, ALIGNMENT)


def _window(memory: NDArray[np.float32], start: int, view: View) -> NDArray[np.float32]:
    return memory[start : start + math.prod(view.shape)].reshape(view.shape)


def _address(variable: Variable) -> int:
    if variable.storage.dtype != np.float32:
        raise TypeError("A compiled function takes float32 variables.")
    return int(variable.storage.data.ptr)
