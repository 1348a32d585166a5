"""The kernel IR that the CPU and CUDA printers share.

A kernel runs the same straight-line code for every row of its operands. A value is either one
number a row (width 1) or one a column. A reduction turns the second kind into the first.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from minidreamer.compiler.graph import REDUCTIONS
from minidreamer.compiler.views import View, merge_axes

COSTLY = frozenset({"exp", "log", "tanh", "sigmoid", "uniform", "sqrt"})


class Instruction(NamedTuple):
    op: str  # "load", "store", "full", a reduction or an elementwise primitive
    args: tuple[int, ...]  # earlier instructions
    width: int  # the columns that it yields, or for a store or a reduction takes in
    value: float = 0  # the literal of a "full"; the operand's number for a load or a store


class Kernel(NamedTuple):
    """The size of the leading row axis is left to the launch, so that batch sizes share code."""

    inner_rows: tuple[int, ...]
    strides: tuple[tuple[int, ...], ...]  # by operand: leading axis, inner rows, column
    code: tuple[Instruction, ...]


@dataclass(eq=False, slots=True)
class Step:
    """One launch. Without a kernel it is the product `views[2] = views[0] @ views[1]`.

    A product's views are [M, G, K], [G, K, N] and [M, G, N], with G = 1 if it has no blocks.
    A kernel's views are [rows, *inner_rows, width].
    """

    kernel: Kernel | None
    views: list[View]
    reads: int  # that many views are read, and the rest written
    after: dict[Step, None] = field(default_factory=dict)  # what must run first, as an ordered set

    @property
    def rows(self) -> int:
        return self.views[-1].shape[0]


def row_step(code: Sequence[Instruction], views: Sequence[View], reads: int) -> Step:
    """A step that runs `code` on views of shape [*rows, width], with its axes merged."""
    shapes, strides = tuple(v.shape for v in views), tuple(v.strides for v in views)
    kernel, shapes = _merged_kernel(tuple(code), shapes, strides)
    merged = zip(views, shapes, kernel.strides, strict=True)
    return Step(kernel, [View(v.buffer, shape, s, v.offset) for v, shape, s in merged], reads)


def copy_step(source: View, target: View) -> Step:
    width = target.shape[-1] if target.shape else 1
    code = [Instruction("load", (), width, 0), Instruction("store", (0,), width, 1)]
    return row_step(code, [source, target], 1)


@functools.lru_cache(4096)
def _merged_kernel(
    code: tuple[Instruction, ...],
    shapes: tuple[tuple[int, ...], ...],
    strides: tuple[tuple[int, ...], ...],
) -> tuple[Kernel, tuple[tuple[int, ...], ...]]:
    widths = [shape[-1] if shape else 1 for shape in shapes]
    columns = [s[-1] if width > 1 else 0 for s, width in zip(strides, widths, strict=True)]
    rows, row_strides = merge_axes(shapes[-1][:-1], tuple(s[:-1] for s in strides))
    if len({(i.op, i.width) for i in code if i.op == "store" or i.op in REDUCTIONS}) == 1:
        # With no reduction, rows mean nothing: one long axis vectorises at any width.
        with_columns = tuple((*s, c) for s, c in zip(row_strides, columns, strict=True))
        flat, flat_strides = merge_axes((*rows, widths[-1]), with_columns)
        if len(flat) <= 1:
            rows, row_strides = flat, flat_strides
            widths, columns = [1] * len(widths), [0] * len(widths)
            code = tuple(i._replace(width=1) for i in code)
    strides = tuple((*(s or (0,)), c) for s, c in zip(row_strides, columns, strict=True))
    return Kernel(rows[1:], strides, code), tuple((*(rows or (1,)), width) for width in widths)


class Pass(NamedTuple):
    """One sweep over a row's columns."""

    width: int
    before: list[int]  # values of width 1 to compute first
    body: list[int]  # values to compute for each column
    sinks: list[int]  # the stores and reductions, done after the body
    kept: list[int]  # values that an earlier pass left for this one


def passes(kernel: Kernel, keep_up_to: int, longest_repeat: float = math.inf) -> list[Pass]:
    """Order the code into sweeps.

    Rows up to `keep_up_to` wide keep a value between them if it is costly, or if it ends a chain
    of more than `longest_repeat` instructions.
    """
    code = kernel.code
    depths: list[int] = []  # the reductions that must end before each instruction can run
    sinks = defaultdict(list)
    for index, (op, args, width, _) in enumerate(code):
        depths.append(max((depths[a] + (code[a].op in REDUCTIONS) for a in args), default=0))
        if op == "store" or op in REDUCTIONS:
            sinks[depths[-1], width].append(index)
    per_row = {i for i, x in enumerate(code) if x.width == 1 or x.op in REDUCTIONS}
    waiting = [i for i in sorted(per_row) if code[i].op != "store" and code[i].op not in REDUCTIONS]
    chains: list[int] = []
    for index, (_, args, _, _) in enumerate(code):
        chains.append(0 if index in per_row else max((chains[a] + 1 for a in args), default=0))
    dear = {i for i, x in enumerate(code) if x.op in COSTLY or chains[i] > longest_repeat}
    computed: set[int] = set()
    result = []
    for (depth, width), group in sorted(sinks.items()):
        needed, body, kept = {code[i].args[0] for i in group}, [], []
        for index in reversed(range(len(code))):
            if index not in needed or index in per_row:
                continue
            if index in computed and index in dear and width <= keep_up_to:
                kept.append(index)
            else:
                body.append(index)
                needed.update(code[index].args)
        computed.update(body)
        result.append(
            Pass(width, [i for i in waiting if depths[i] <= depth], body[::-1], group, kept)
        )
        waiting = [i for i in waiting if depths[i] > depth]
    return result


def matrix_flop(steps: Sequence[Step]) -> int:
    return sum(2 * s.rows * math.prod(s.views[1].shape) for s in steps if s.kernel is None)
