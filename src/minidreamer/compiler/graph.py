"""The traced graph, simplified: each value computed once, and nothing that changes nothing."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from minidreamer.autograd import Tensor, Variable
from minidreamer.autograd.gradient import ancestors
from minidreamer.compiler.views import View

VIEWS = frozenset({"reshape", "transpose", "broadcast", "slice", "windows"})
SOURCES = frozenset({"full", "constant", "input", "read"})
REDUCTIONS = frozenset({"sum", "max"})
_NOT_ROW_OPS = VIEWS | SOURCES | {"matmul", "concat"}


class Node:
    __slots__ = ("inputs", "is_row_op", "op", "params", "shape", "view")

    def __init__(
        self, op: str, shape: tuple[int, ...], inputs: list[Node], params: tuple[Any, ...] = ()
    ) -> None:
        self.op, self.shape, self.inputs, self.params = op, shape, inputs, params
        self.is_row_op = op not in _NOT_ROW_OPS  # elementwise, or a reduction of the last axis
        self.view: View  # where the value lies if it is ever stored; set by `layout`

    def is_literal(self, value: float) -> bool:
        return self.op == "full" and self.params[0] == value


@dataclass
class Graph:
    nodes: list[Node]  # inputs before their users
    outputs: list[Node]
    assigned: dict[Variable, Node]


def simplify(outputs: list[Tensor], assigned: dict[Variable, Tensor]) -> Graph:
    builder = _Builder()
    nodes: dict[Tensor, Node] = {}
    for tensor in ancestors([*outputs, *assigned.values()], _needed_inputs):
        op, inputs = tensor.op.name, [nodes[x] for x in _needed_inputs(tensor)]
        if op != "full" and tensor.data is not None:
            nodes[tensor] = builder.make("constant", tensor.shape, [], (tensor,))
        elif op in ("identity", "read") and inputs:
            nodes[tensor] = inputs[0]
        else:
            nodes[tensor] = builder.make(op, tensor.shape, inputs, tensor.params)
    results = [nodes[x] for x in outputs]
    updates = {variable: nodes[x] for variable, x in assigned.items()}
    live = {*results, *updates.values()}
    for node in reversed(builder.known.values()):
        if node in live:
            live.update(node.inputs)
    return Graph([node for node in builder.known.values() if node in live], results, updates)


def _needed_inputs(tensor: Tensor) -> tuple[Tensor, ...]:
    if tensor.data is not None:
        return ()
    return tensor.inputs[:1] if tensor.op.name == "identity" else tensor.inputs


class _Builder:
    def __init__(self) -> None:
        self.known: dict[tuple[Any, ...], Node] = {}
        self._joined: dict[Node, list[tuple[Node, int]]] = defaultdict(list)

    def make(
        self, op: str, shape: tuple[int, ...], inputs: list[Node], params: tuple[Any, ...] = ()
    ) -> Node:
        key = (op, shape, params, *inputs)
        node = self.known.get(key) or self._rewrite(op, shape, inputs, params)
        if node is None:
            if not math.prod(shape):
                raise ValueError(f"Cannot compile an empty tensor, of shape {shape}.")
            node = self.known[key] = Node(op, shape, inputs, params)
            for position, part in enumerate(inputs if op == "concat" else ()):
                if part.op != "full":
                    self._joined[part].append((node, position))
        return node

    def _rewrite(
        self, op: str, shape: tuple[int, ...], inputs: list[Node], params: tuple[Any, ...]
    ) -> Node | None:
        if op in VIEWS:
            return self._rewrite_view(op, shape, inputs[0], params)
        if op == "concat":
            return self._part_of_earlier_concat(shape, inputs, params[0])
        if op in ("add", "mul"):
            for x, other in (inputs, inputs[::-1]):
                if x.is_literal(1 if op == "mul" else 0):
                    return other
        if op == "neg" and inputs[0].op == "neg":
            return inputs[0].inputs[0]
        if op in ("neg", "mul") and all(x.op == "full" for x in inputs):
            value = math.prod(x.params[0] for x in inputs)
            return self.make("full", shape, [], (-value if op == "neg" else value,))
        return None

    def _rewrite_view(
        self, op: str, shape: tuple[int, ...], x: Node, params: tuple[Any, ...]
    ) -> Node | None:
        if x.op == "full":
            return self.make("full", shape, [], x.params)
        if op == "reshape" and x.shape == shape:
            return x
        if op == "reshape" and x.op == "reshape":
            return self.make(op, shape, x.inputs, params)
        if op in ("reshape", "slice") and _adds_bias(x):
            # A view ends a kernel, so the bias moves past it into the kernel that follows.
            return self.make("add", shape, [self.make(op, shape, [y], params) for y in x.inputs])
        return None

    def _part_of_earlier_concat(
        self, shape: tuple[int, ...], parts: list[Node], axis: int
    ) -> Node | None:
        for whole, start in self._joined.get(parts[0], ()):
            if whole.params[0] == axis == 0 and whole.inputs[start : start + len(parts)] == parts:
                edge = whole.params[1][start]
                return self.make("slice", shape, [whole], (0, range(edge, edge + shape[0])))
        return None


def _adds_bias(node: Node) -> bool:
    if node.op != "add":
        return False
    product, bias = node.inputs
    while product.op in VIEWS:
        product = product.inputs[0]
    while bias.op in VIEWS:
        bias = bias.inputs[0]
    return product.op == "matmul" and bias.op == "read"
