"""`jit`: trace a function once for each set of shapes, then replay its compiled program."""

import functools
import gc
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from minidreamer.autograd import Tensor, Variable, primitives, tracing
from minidreamer.autograd.device import moved, require_known
from minidreamer.compiler.backend import Plan, Program
from minidreamer.compiler.fusion import fuse
from minidreamer.compiler.graph import Graph, simplify
from minidreamer.compiler.layout import layout
from minidreamer.compiler.views import View


class Compiled[Result]:
    """A function under `jit`. It serves one caller at a time."""

    def __init__(self, function: Callable[..., Result], device: str) -> None:
        functools.update_wrapper(self, function)
        self._function = function
        self._device, self._backend = device, backend(device)
        self._programs: dict[Hashable, tuple[Program, Hashable]] = {}

    def __get__(self, instance: Any, owner: Any = None) -> Callable[..., Result]:
        return self if instance is None else functools.partial(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Result:
        if tracing.active.get() is not None:
            return self._function(*args, **kwargs)
        leaves: list[Any] = []
        program, structure = self._lookup(_flatten((args, kwargs), leaves))
        program.run([moved(x.array(), "cpu") if isinstance(x, Tensor) else x for x in leaves])

        def output(number: int, shape: tuple[int, ...]) -> Tensor:
            return Tensor.node(primitives.COMPILED, shape, data=program.output(number))

        result: Result = _unflatten(structure, output)
        return result

    def graph(self, *args: Any, **kwargs: Any) -> Graph:
        """The simplified trace for arguments of these shapes, before any back end sees it."""
        return self._record(_flatten((args, kwargs), []))[0]

    def plan(self, *args: Any, **kwargs: Any) -> Plan:
        """The launches for arguments of these shapes, whatever the device."""
        with _no_garbage_collection():
            return self._trace(_flatten((args, kwargs), []))[0]

    def program(self, *args: Any, **kwargs: Any) -> Program:
        """The program for arguments of these shapes: flat arrays in and out, and no overhead."""
        return self._lookup(_flatten((args, kwargs), []))[0]

    def _lookup(self, signature: Hashable) -> tuple[Program, Hashable]:
        if signature not in self._programs:
            with _no_garbage_collection():
                plan, structure = self._trace(signature)
                self._programs[signature] = self._build(plan), structure
        return self._programs[signature]

    def _build(self, plan: Plan) -> Program:
        variables = plan.variables
        for variable in variables:
            variable.move(self._device)
        program = self._backend(plan)
        for variable in variables:
            variable.anchored = True
        return program

    def _record(self, signature: Hashable) -> tuple[Graph, list[tuple[int, ...]], Hashable]:
        shapes = []

        def placeholder(number: int, shape: tuple[int, ...]) -> Tensor:
            shapes.append(shape)
            return Tensor.node(primitives.INPUT, shape, params=(number,))

        trace, leaves = tracing.Trace(), list[Any]()
        token = tracing.active.set(trace)
        try:
            args, kwargs = _unflatten(signature, placeholder)
            structure = _flatten(self._function(*args, **kwargs), leaves, variables=True)
            outputs = [x.read() if isinstance(x, Tensor) else Tensor(x) for x in leaves]
        finally:
            tracing.active.reset(token)
        return simplify(outputs, trace.assigned), shapes, structure

    def _trace(self, signature: Hashable) -> tuple[Plan, Hashable]:
        graph, shapes, structure = self._record(signature)
        graph = layout(graph)
        used = {node.params[0]: node.view for node in graph.nodes if node.op == "input"}
        inputs = [used.get(number) or View.whole(shape) for number, shape in enumerate(shapes)]
        return Plan(fuse(graph), inputs, [node.view for node in graph.outputs]), structure


def jit[Result](function: Callable[..., Result], device: str = "cpu") -> Compiled[Result]:
    """Compile a function of tensors, with any gradients and assignments inside it.

    Tensors and arrays, also within tuples, lists and dicts, are inputs. Any other argument must be
    hashable, and each new value of it compiles the function again. The variables that it uses move
    to the device, "cpu" or "cuda", and stay there. Its results are on the host.
    """
    return Compiled(function, device)


def backend(device: str) -> Callable[[Plan], Program]:
    """Raises `DeviceError` now, and not at the first call, if the device cannot be used."""
    require_known(device)
    if device == "cpu":
        from minidreamer.compiler.cpu.program import CpuProgram

        return CpuProgram
    from minidreamer.compiler.cuda.program import CudaProgram, branches

    branches()
    return CudaProgram


def _flatten(tree: Any, leaves: list[Any], variables: bool = False) -> Hashable:
    """Append the arrays to `leaves`, and describe the rest. A variable argument stays itself."""
    if isinstance(tree, Tensor | np.ndarray) and (variables or not isinstance(tree, Variable)):
        leaves.append(tree)
        return Tensor, len(leaves) - 1, tree.shape
    if isinstance(tree, dict):
        return dict, tuple(tree), tuple(_flatten(x, leaves, variables) for x in tree.values())
    if isinstance(tree, tuple | list):
        return type(tree), None, tuple(_flatten(x, leaves, variables) for x in tree)
    kind: type = type(tree)
    return None, kind, tree


def _unflatten(structure: Any, leaf: Callable[[int, tuple[int, ...]], Tensor]) -> Any:
    kind, detail, content = structure
    if kind is None:
        return content
    if kind is Tensor:
        return leaf(detail, content)
    items = [_unflatten(x, leaf) for x in content]
    if kind is dict:
        return dict(zip(detail, items, strict=True))
    return kind(*items) if hasattr(kind, "_fields") else kind(items)


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Compiling makes many objects that all stay alive, and scanning them doubles its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
