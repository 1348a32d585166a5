"""The few parts of CuPy that the back end uses, on the host, and as strict as the real ones.

Whatever CUDA leaves open is done in the least helpful way: new memory holds NaN, a graph runs only
when something waits for it, and its independent nodes and a kernel's blocks run in random order.
"""

import ctypes
import functools
import re
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np

SHIM = Path(__file__).with_name("shim.h")
rng = np.random.default_rng(0)
queued = []  # graphs launched on the default stream that have not run yet
streams = {}
entered = []


def deviceSynchronize():
    assert not any(stream.nodes is not None for stream in streams.values()), "wait in a capture"
    while queued:
        queued.pop(0).run()


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    __cuda_array_interface__ = None

    def __init__(self, values):
        self._values = values = np.asarray(values)
        self.shape, self.strides, self.dtype = values.shape, values.strides, values.dtype
        self.nbytes, self.data = values.nbytes, SimpleNamespace(ptr=values.ctypes.data)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *inputs):
        return _on_device(getattr(ufunc, method), *inputs)

    def __array_function__(self, func, types, args, kwargs):
        return _on_device(func, *args, **kwargs)

    def __getattr__(self, name):
        if name not in ("astype", "copy", "max", "sum"):
            raise AttributeError(name)
        return functools.partial(_on_device, getattr(np.ndarray, name), self)

    def __getitem__(self, key):
        return ndarray(self._values[key])

    def __setitem__(self, key, value):
        _on_device(np.ndarray.__setitem__, self, key, value)

    def get(self):
        deviceSynchronize()
        return self._values.copy()

    def set(self, arr):
        assert type(arr) is np.ndarray and (arr.shape, arr.dtype) == (self.shape, self.dtype)
        deviceSynchronize()
        self._values[...] = arr


def _on_device(function, *args, **kwargs):
    def unwrap(x):
        if isinstance(x, np.ndarray):
            raise TypeError("Unsupported type <class 'numpy.ndarray'>")
        return tuple(map(unwrap, x)) if isinstance(x, tuple) else getattr(x, "_values", x)

    deviceSynchronize()
    with np.errstate(all="ignore"):
        result = function(*unwrap(args), **kwargs)
    return None if result is None else ndarray(result)


def asarray(a, dtype=None, order=None):
    return ndarray(np.array(a, dtype, order=order))


def empty(shape, dtype=float):
    values = np.empty(shape, dtype)
    if values.dtype.kind == "f":
        values.fill(np.nan)
    return ndarray(values)


def alloc_pinned_memory(size):
    return bytearray(b"\xff" * size)


def memcpyAsync(dst, src, size, kind, stream):
    streams[stream].submit(lambda: ctypes.memmove(dst, src, size))


class Event:
    def __init__(self, block=False, disable_timing=False):
        self.stream, self.follows, self.graphs = None, set(), []

    def record(self):
        self.graphs = list(queued)

    def synchronize(self):
        while any(graph in queued for graph in self.graphs):
            queued.pop(0).run()


class Stream:
    def __init__(self, null=False, non_blocking=False):
        self.ptr = 2**40 + len(streams)  # too large for a C int
        self.nodes = None  # of the capture that it is part of: (work, earlier nodes)
        self.follows = set()
        streams[self.ptr] = self

    def __enter__(self):
        entered.append(self)

    def __exit__(self, *args):
        entered.pop()

    def submit(self, work):
        if self.nodes is None:
            assert all(s.nodes is None for s in streams.values()), "work escaped the capture"
            return work()
        self.nodes.append((work, self.follows))
        self.follows = {len(self.nodes) - 1}

    def record(self, event=None):
        event.stream, event.follows = self, self.follows
        return event

    def wait_event(self, event):
        self.nodes, self.follows = event.stream.nodes, self.follows | event.follows

    def begin_capture(self):
        for stream in streams.values():
            stream.follows = set()
        self.nodes = []

    def end_capture(self):
        nodes = self.nodes
        for stream in streams.values():
            stream.nodes = None
        joined = self.follows.union(*[earlier for _, earlier in nodes])
        assert len(joined) == len(nodes), "a branch was not joined"
        return Graph(nodes)


class Graph:
    def __init__(self, nodes):
        self.nodes = nodes

    def launch(self):
        queued.append(Graph(self.nodes))

    def run(self):
        times = []
        for _, earlier in self.nodes:
            times.append(max((times[n] for n in earlier), default=0) + 1e-6 + rng.exponential())
        for number in np.argsort(times):
            self.nodes[number][0]()


class RawModule:
    def __init__(self, *, code=None, options=()):
        self.code = code

    def compile(self):
        pass

    def get_function(self, name):
        run = getattr(_build(self.code), f"run_{name}")

        def kernel(grid, block, args):
            (parameter,), (blocks,), (threads,) = args, grid, block
            assert parameter.size == 1 and parameter.nbytes <= 4096 and 0 < threads <= 1024
            value = parameter.tobytes()

            def work():
                order = rng.permutation(blocks).astype(np.uint32).tobytes()
                status = run(value, len(value), order, blocks, threads)
                assert not status, ["", "wrong parameter size", "threads diverged"][status]

            entered[-1].submit(work)

        return kernel


@functools.lru_cache(4)
def _build(code):
    exports = "".join(f"EXPORT({name})\n" for name in re.findall(r"^(launch\d+)\(", code, re.M))
    flags = "-std=c++20 -O0 -ffp-contract=off -U_FORTIFY_SOURCE -shared -fPIC -pipe -x c++ -"
    with tempfile.TemporaryDirectory() as folder:
        command = ["c++", *flags.split(), "-include", SHIM, "-o", f"{folder}/kernels.so"]
        subprocess.run(command, input=code + exports, text=True, check=True)
        return ctypes.CDLL(f"{folder}/kernels.so")


runtime = SimpleNamespace(
    getDeviceCount=lambda: 1,
    driverGetVersion=lambda: 13000,
    runtimeGetVersion=lambda: 13000,
    deviceSynchronize=deviceSynchronize,
    memcpyAsync=memcpyAsync,
    memcpyHostToDevice=1,
    memcpyDeviceToHost=2,
)
cuda = SimpleNamespace(
    Event=Event,
    Graph=Graph,
    Stream=Stream,
    alloc_pinned_memory=alloc_pinned_memory,
    runtime=runtime,
)
