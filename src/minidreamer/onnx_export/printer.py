"""A third printer of traced graphs, beside the CPU's and the GPU's: one ONNX node at a time."""

from importlib import metadata
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from minidreamer.compiler.graph import Graph, Node

_OPSET = helper.make_opsetid("", 17)
_NAMED = ("Add", "Sub", "Mul", "Div", "Neg", "Exp", "Log", "Sqrt", "Tanh", "Sigmoid")
_ELEMENTWISE = {name.lower(): name for name in _NAMED} | {"maximum": "Max"}


class Printer:
    """Values are known by their names. Any other operand becomes a constant."""

    def __init__(self) -> None:
        self._graph = onnx.GraphProto(name="policy")

    def input(self, name: str, dtype: DTypeLike, shape: tuple[int, ...]) -> str:
        self._graph.input.append(helper.make_tensor_value_info(name, _type(dtype), shape))
        return name

    def output(self, name: str, value: str, dtype: DTypeLike, shape: tuple[int, ...]) -> None:
        self._graph.node.append(helper.make_node("Identity", [value], [name]))
        self._graph.output.append(helper.make_tensor_value_info(name, _type(dtype), shape))

    def __call__(self, op: str, *operands: Any, **attributes: Any) -> str:
        """Add a node, and return the name of its result."""
        inputs = [x if isinstance(x, str) else self._constant(x) for x in operands]
        name = f"{op}_{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    def cast(self, value: str, dtype: DTypeLike) -> str:
        return self("Cast", value, to=_type(dtype))

    def reshape(self, value: str, shape: tuple[int, ...]) -> str:
        return self("Reshape", value, np.array(shape, np.int64))

    def slice(self, value: str, axis: int, picked: range) -> str:
        stop = picked.stop if picked.stop >= 0 else np.iinfo(np.int64).min
        return self("Slice", value, *np.array([[picked.start], [stop], [axis], [picked.step]]))

    def inline(self, graph: Graph, *inputs: str) -> list[str]:
        """Apply a traced function, with its variables as they are now. Returns its outputs."""
        names: dict[Node, str] = {}
        for node in graph.nodes:
            operands = [names[each] for each in node.inputs]
            is_input = node.op == "input"
            names[node] = inputs[node.params[0]] if is_input else self._print(node, operands)
        return [names[node] for node in graph.outputs]

    def model(self) -> onnx.ModelProto:
        model = helper.make_model(
            self._graph,
            opset_imports=[_OPSET],
            ir_version=helper.find_min_ir_version_for([_OPSET]),  # for older runtimes
            producer_name="minidreamer",
            producer_version=metadata.version("minidreamer"),
        )
        onnx.checker.check_model(model, full_check=True)
        return model

    def _constant(self, value: Any) -> str:
        name = f"constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def _print(self, node: Node, x: list[str]) -> str:
        shape, params = np.array(node.shape, np.int64), node.params
        match node.op:
            case op if op in _ELEMENTWISE:
                return self(_ELEMENTWISE[op], *x)
            case "constant" | "read":
                return self._constant(params[0].numpy())
            case "full":
                return self("Expand", np.float32(params[0]), shape)
            case "less" | "equal":
                return self.cast(self(node.op.title(), *x), np.float32)
            case "where":
                return self("Where", self.cast(x[0], bool), *x[1:])
            case "sum":
                return self("ReduceSum", *x, np.array([-1]))
            case "max":
                return self("ReduceMax", *x, axes=[-1])
            case "matmul" if len(shape) == 2:
                return self("MatMul", *x)
            case "matmul":
                blocks = self("MatMul", self("Transpose", x[0], perm=[1, 0, 2]), x[1])
                return self("Transpose", blocks, perm=[1, 0, 2])
            case "reshape":
                return self.reshape(x[0], node.shape)
            case "transpose":
                return self("Transpose", *x, perm=params[0])
            case "broadcast":
                return self("Expand", *x, shape)
            case "slice":
                return self.slice(x[0], *params)
            case "concat":
                return self("Concat", *x, axis=params[0])
            case "windows":
                axis, size, step = params
                places = step * np.arange(shape[axis])[:, None] + np.arange(size)
                return self("Gather", *x, places, axis=axis)
        raise NotImplementedError(f"The primitive {node.op} has no ONNX form.")


def _type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
