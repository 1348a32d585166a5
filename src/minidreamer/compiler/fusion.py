"""Group elementwise work and row reductions into kernels, between the matrix products.

A *statement* is a value computed exactly once: a product, a reduction, anything that must lie in
memory, or a shared value that is costly to repeat. Every other value is recomputed where it is
needed. Statements that feed each other directly, at the same level of the graph, share a kernel.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from minidreamer.compiler.graph import REDUCTIONS, VIEWS, Graph, Node
from minidreamer.compiler.kernel import COSTLY, Instruction, Step, copy_step, row_step
from minidreamer.compiler.levels import components, levels
from minidreamer.compiler.views import View

REPEATABLE_COST = 6  # of a shared value, in cheap instructions
LARGEST_EXPRESSION = 96
LARGEST_KERNEL = 160  # compile time grows faster than kernel size


@dataclass(eq=False, slots=True)
class Statement:
    node: Node
    body: list[Node] = field(default_factory=list)  # what it computes, itself included
    needs: dict[Statement, bool] = field(default_factory=dict)  # True if they can share a kernel


def fuse(graph: Graph) -> list[Step]:
    """The launches of a graph that has been laid out, each after those it depends on."""
    args = {node: [_see_through(x) for x in node.inputs] for node in graph.nodes if node.is_row_op}
    stored = _in_memory(graph, args)
    statements = _statements(graph, args, stored)
    needs = {s: s.needs for s in statements}
    groups = [part for group in components(needs, levels(needs)) for part in _limit_size(group)]
    group_of = {s.node: number for number, group in enumerate(groups) for s in group}
    stored.update(
        d.node for s in statements for d in s.needs if group_of[d.node] != group_of[s.node]
    )

    order = {node: number for number, node in enumerate(graph.nodes)}
    builders = [_StepBuilder(group, args, order) for group in groups]
    readers = defaultdict(list)
    for number, builder in enumerate(builders):
        for view in builder.loads:
            readers[view.buffer.variable].append((number, view))
    # Reads and writes of a variable must name one buffer, or a back end would see no conflict.
    homes = {node.params[0]: node.view for node in graph.nodes if node.op == "read"}
    late = []
    for variable, node in graph.assigned.items():
        number = group_of[node]
        target = homes.get(variable) or View.whole(variable.shape, variable=variable)
        builder = builders[number]
        if all(
            n < number or (n == number and builder.may_overwrite(v)) for n, v in readers[variable]
        ):
            builder.stores.append((node, target))
            builder.after.update(dict.fromkeys(n for n, _ in readers[variable] if n < number))
        else:
            stored.add(node)
            late.append(
                (copy_step(node.view, target), [number] + [n for n, _ in readers[variable]])
            )

    steps = [builder.finish(stored) for builder in builders]
    for step, builder in zip(steps, builders, strict=True):
        earlier = [group_of[d.node] for s in builder.group for d in s.needs] + list(builder.after)
        step.after = dict.fromkeys(steps[n] for n in earlier if steps[n] is not step)
    for step, earlier in late:
        step.after = dict.fromkeys(steps[n] for n in earlier)
    return steps + [step for step, _ in late]


def _see_through(node: Node) -> Node:
    """Spreading a row's number over its columns is free inside a kernel."""
    if node.op == "broadcast":
        (source,) = node.inputs
        if source.is_row_op and source.shape == (*node.shape[:-1], 1):
            return source
    return node


def _in_memory(graph: Graph, args: dict[Node, list[Node]]) -> set[Node]:
    stored = set(graph.outputs)
    for node in reversed(graph.nodes):
        if node.is_row_op:
            stored.update(x for x in args[node] if not x.is_row_op)
        elif node in stored:
            stored.update(node.inputs)
    return stored


def _statements(graph: Graph, args: dict[Node, list[Node]], stored: set[Node]) -> list[Statement]:
    users = Counter(x for operands in args.values() for x in set(operands))
    required = stored | set(graph.assigned.values())
    statements: dict[Node, Statement] = {}
    writers: dict[Node, tuple[Statement, ...]] = {}  # of a node's memory
    inlined: dict[Node, tuple[int, set[Node]]] = {}  # its cost, and the full arrays that it reads
    for node in graph.nodes:
        if node.is_row_op:
            cost, arrays = REPEATABLE_COST + 1 if node.op in COSTLY else 1, set[Node]()
            for x in set(args[node]):
                more, reads = inlined.get(x) or (0, () if _is_small(x) else (x,))
                cost += more
                arrays.update(reads if x.shape == node.shape else ())
            cheap = cost <= (REPEATABLE_COST if users[node] > 1 else LARGEST_EXPRESSION)
            cheap &= users[node] <= 1 or len(arrays) <= 1
            if cheap and node not in required and node.op not in REDUCTIONS:
                inlined[node] = cost, arrays
                continue
        elif node.op != "matmul":
            parts = node.inputs if node.op in VIEWS or node.op == "concat" else []
            writers[node] = tuple(w for x in parts for w in writers.get(x, ()))
            continue
        statement = statements[node] = Statement(node, [node])
        writers[node] = (statement,)
        seen = set()
        for member in statement.body:
            for x in args.get(member, member.inputs):
                if x in inlined and x not in seen:
                    seen.add(x)
                    statement.body.append(x)
                elif x.is_row_op and node.is_row_op and x in statements:
                    statement.needs.setdefault(statements[x], True)
                else:
                    statement.needs.update(dict.fromkeys(writers.get(x, ()), False))
    return list(statements.values())


def _is_small(node: Node) -> bool:
    return node.op == "full" or 0 in node.view.strides


def _limit_size(group: list[Statement]) -> Iterator[list[Statement]]:
    start, size = 0, 0
    for position, statement in enumerate(group):
        size += len(statement.body) + len(statement.needs)
        if size > LARGEST_KERNEL and position > start:
            yield group[start:position]
            start, size = position, len(statement.body)
    yield group[start:]


class _StepBuilder:
    def __init__(
        self, group: list[Statement], args: dict[Node, list[Node]], order: dict[Node, int]
    ) -> None:
        self.group = group
        self.loads: list[View] = []
        self.stores: list[tuple[Node, View]] = []
        self.after: dict[int, None] = {}
        self._code: list[Instruction] = []
        self._values: dict[Node, tuple[int, int]] = {}  # its instruction and its width
        if group[0].node.op == "matmul":
            self.loads = [x.view for x in group[0].node.inputs]
            return
        for node in sorted({x for s in group for x in s.body}, key=order.__getitem__):
            operands = [self._values.get(x) or self._fetch(x) for x in args[node]]
            numbers, width = tuple(n for n, _ in operands), max(w for _, w in operands)
            if node.op == "copy":
                self._values[node] = operands[0]
            elif node.op in REDUCTIONS:
                self._values[node] = len(self._code), 1
                self._code.append(Instruction(node.op, numbers, node.inputs[0].shape[-1]))
            else:
                self._values[node] = len(self._code), width
                self._code.append(Instruction(node.op, numbers, width))

    def _fetch(self, node: Node) -> tuple[int, int]:
        if node.op == "full":
            instruction = Instruction("full", (), 1, node.params[0])
        else:
            view = node.view
            if view.shape and view.strides[-1] == 0:
                view = view.slice(len(view.shape) - 1, range(1))
            instruction = Instruction("load", (), _width(view), len(self.loads))
            self.loads.append(view)
        self._values[node] = len(self._code), instruction.width
        self._code.append(instruction)
        return self._values[node]

    def may_overwrite(self, load: View) -> bool:
        """Whether each element of a variable is read just before it would be written."""
        whole = View.whole(load.buffer.variable.shape)
        sweeps = {_width(s.node.view) for s in self.group}
        in_step = load[1:] == whole[1:] and sweeps == {_width(load)}
        return in_step and not any(i.op in REDUCTIONS for i in self._code)

    def finish(self, stored: set[Node]) -> Step:
        if self.group[0].node.op == "matmul":
            x, w, out = *self.loads, self.group[0].node.view
            if len(x.shape) == 2:
                x, w, out = _one_block(x, 1), _one_block(w, 0), _one_block(out, 1)
            return Step(None, [x, w, out], 2)
        stores = [(s.node, s.node.view) for s in self.group if s.node in stored] + self.stores
        for slot, (node, view) in enumerate(stores, len(self.loads)):
            self._code.append(Instruction("store", self._values[node][:1], _width(view), slot))
        return row_step(self._code, self.loads + [view for _, view in stores], len(self.loads))


def _width(view: View) -> int:
    return view.shape[-1] if view.shape else 1


def _one_block(view: View, axis: int) -> View:
    shape, strides = view.shape, view.strides
    shape, strides = (*shape[:axis], 1, *shape[axis:]), (*strides[:axis], 0, *strides[axis:])
    return view._replace(shape=shape, strides=strides)
