"""Give every value a place, so that views and most concatenations cost nothing."""

from minidreamer.compiler.graph import SOURCES, VIEWS, Graph, Node
from minidreamer.compiler.views import View


def layout(graph: Graph) -> Graph:
    """Set each node's `view`, and insert a copy wherever a view cannot do."""
    copies = _place_concat_parts(graph.nodes)
    nodes: list[Node] = []

    def copy(x: Node, view: View | None = None) -> Node:
        node = Node("copy", x.shape, [x])
        node.view = view or View.whole(x.shape)
        nodes.append(node)
        return node

    for node in graph.nodes:
        if node.op == "concat":
            for position, slot in copies[node]:
                node.inputs[position] = copy(node.inputs[position], slot)
        elif node.op in VIEWS:
            if node.op == "reshape" and node.inputs[0].view.reshape(node.shape) is None:
                node.inputs = [copy(node.inputs[0])]
            node.view = getattr(node.inputs[0].view, node.op)(*node.params)
        elif node.op == "read":
            node.view = View.whole(node.shape, variable=node.params[0])
        elif node.op == "constant":
            node.view = View.whole(node.shape, constant=node.params[0].data)
        elif not hasattr(node, "view"):
            node.view = View.whole(node.shape)
        if node.op == "matmul":
            node.inputs = [x if _is_matrix(x, i) else copy(x) for i, x in enumerate(node.inputs)]
        nodes.append(node)

    outputs = [copy(x) if _origin(x).op in SOURCES else x for x in graph.outputs]
    assigned = {v: x if x.is_row_op else copy(x) for v, x in graph.assigned.items()}
    return Graph(nodes, outputs, assigned)


def _place_concat_parts(nodes: list[Node]) -> dict[Node, list[tuple[int, View]]]:
    """Have each part computed straight into its slot. Returns the slots that need a copy."""
    copies: dict[Node, list[tuple[int, View]]] = {}
    for node in reversed(nodes):
        if node.op != "concat":
            continue
        if not hasattr(node, "view"):
            node.view = View.whole(node.shape)
        axis, edges = node.params
        copies[node] = []
        for position, part in enumerate(node.inputs):
            slot = node.view.slice(axis, range(edges[position], edges[position + 1]))
            source = part.inputs[0] if part.op == "reshape" else part
            movable = source.op not in VIEWS | SOURCES and not hasattr(source, "view")
            place = slot.reshape(source.shape) if movable else None
            if place and (source.is_row_op or place.strides[-1] == 1):
                source.view = place
            else:
                copies[node].append((position, slot))
    return copies


def _is_matrix(x: Node, position: int) -> bool:
    """Whether an operand of a product is dense along its rows or columns, as BLAS wants."""
    axes = (0, -1) if position == 0 else (-2, -1)
    (rows, row_stride), (columns, column_stride) = ((x.shape[a], x.view.strides[a]) for a in axes)
    by_row = column_stride == 1 and row_stride >= columns
    by_column = row_stride == 1 and column_stride >= rows
    return x.op != "full" and (by_row or by_column) and min(x.view.strides) >= 0


def _origin(node: Node) -> Node:
    while node.op in VIEWS:
        node = node.inputs[0]
    return node
