"""Turn steps into few launches, since a launch takes longer than most of these kernels do.

A program is a series of rounds: a launch of row kernels, then products that do not depend on each
other. The launch holds every *chain* that is ready. A chain is a few steps that pass data only
within a row, so that one block can take its rows through all of them.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from minidreamer.compiler.backend import Plan
from minidreamer.compiler.kernel import Kernel, Step, copy_step
from minidreamer.compiler.views import Buffer, View

THREADS = 256  # of every block
WARP = 32
MOST_POINTERS = 512  # a kernel's parameters may take 4 KB
LONGEST_CHAIN = 40  # in elements a thread; beyond that, more launches with more blocks are quicker
STEP_COST = 2  # of a barrier and the wait for memory after it, in the same unit
FILLS_THE_GPU = 2**18  # elements; a larger step gives each thread several


class Part(NamedTuple):
    """A step as a block sees it. Its rows count those of all the row axes."""

    kernel: Kernel
    rows: int
    block_rows: int


class Task(NamedTuple):
    """The code of a chain, and how many chains of the launch run it."""

    parts: tuple[Part, ...]
    copies: int

    @property
    def blocks(self) -> int:
        """Of one copy."""
        return -(-self.parts[0].rows // self.parts[0].block_rows)


class Launch(NamedTuple):
    tasks: tuple[Task, ...]
    views: list[View]  # by task, copy, part and operand

    @property
    def blocks(self) -> int:
        return sum(task.blocks * task.copies for task in self.tasks)


class Round(NamedTuple):
    launches: list[Launch]  # more than one only if the pointers are too many
    products: list[Step]


class Schedule:
    """The rounds of a plan. They also gather its outputs, densely, in the buffer `results`."""

    def __init__(self, plan: Plan) -> None:
        starts = [0, *itertools.accumulate(math.prod(view.shape) for view in plan.outputs)]
        self.results = Buffer(starts.pop())
        self.outputs = [
            View.whole(view.shape)._replace(buffer=self.results, offset=start)
            for view, start in zip(plan.outputs, starts, strict=True)
        ]
        writers: dict[Buffer, dict[Step, None]] = defaultdict(dict)
        for step in plan.steps:
            for view in step.views[step.reads :]:
                writers[view.buffer][step] = None
        copies = list(map(copy_step, plan.outputs, self.outputs, strict=True))
        for copy in copies:
            copy.after = writers[copy.views[0].buffer]
        self.rounds = _rounds(plan.steps + copies)

    @property
    def launch_count(self) -> int:
        return sum(len(launches) + len(products) for launches, products in self.rounds)

    def phases(self) -> Iterator[list[View]]:
        """The views that are in use at the same time, in order."""
        for launches, products in self.rounds:
            yield [view for launch in launches for view in launch.views]
            yield [view for product in products for view in product.views]


@dataclass(eq=False)
class Chain:
    steps: list[Step]
    units: int  # equal shares of every step's rows, between which no data passes

    def parts(self) -> tuple[Part, ...]:
        elements = max(map(_elements, self.steps))
        share = THREADS * (4 if elements >= FILLS_THE_GPU else 1)
        units = self.units if len(self.steps) > 1 else _rows(self.steps[0])
        block_units = max(share * units // elements, 1)
        kernels = {step: step.kernel for step in self.steps if step.kernel}
        if len(kernels) == 1 and all(map(is_transposed, kernels.values())):
            block_units = -(-block_units // WARP) * WARP
        return tuple(
            Part(kernel, _rows(step), _rows(step) // units * min(block_units, units))
            for step, kernel in kernels.items()
        )


def is_transposed(kernel: Kernel) -> bool:
    """Whether neighbouring rows, and not neighbouring columns, lie side by side in memory."""
    moves = [strides[-2:] for strides in kernel.strides]
    return any(r == 1 and c > 1 for r, c in moves) and all(c != 1 for _, c in moves)


def _rounds(steps: list[Step]) -> list[Round]:
    """Run each step as early as it can be."""
    number: dict[Step, int] = {}
    chain_of: dict[Step, Chain] = {}
    for step in steps:
        ready = [number[x] + (x.kernel is None) for x in step.after]
        number[step] = max(ready, default=0)
        if step.kernel is None:
            continue
        beside = [x for x in step.after if number[x] == number[step]]
        chain = _extended(step, {x: chain_of[x] for x in beside}) if beside else None
        if chain is None:
            number[step] += bool(beside)
            chain = Chain([step], step.rows)
        chain_of.update(dict.fromkeys(chain.steps, chain))
    chains: dict[int, dict[Chain, None]] = defaultdict(dict)
    products = defaultdict(list)
    for step in steps:
        if step.kernel is None:
            products[number[step]].append(step)
        else:
            chains[number[step]][chain_of[step]] = None
    count = max(number.values(), default=-1) + 1
    return [Round(_launches(list(chains[n])), products[n]) for n in range(count)]


def _extended(step: Step, earlier: dict[Step, Chain]) -> Chain | None:
    """One chain of the step and the chains that it waits for, unless that would be too long."""
    chains = dict.fromkeys(earlier.values())
    steps = [x for chain in chains for x in chain.steps] + [step]
    units = math.gcd(step.rows, *[chain.units for chain in chains])
    if not all(_aligned(x, step, units) for x in earlier):
        units = 1
    cost = sum(_elements(x) / units / THREADS + STEP_COST for x in steps)
    fits = cost <= LONGEST_CHAIN and sum(len(x.views) for x in steps) <= MOST_POINTERS
    return Chain(steps, units) if fits else None


def _aligned(first: Step, second: Step, units: int) -> bool:
    """Whether what one step writes in a unit, the other reads in that unit alone."""
    return all(
        _same_units(written, read, units)
        for writer, reader in ((first, second), (second, first))
        for written in writer.views[writer.reads :]
        for read in reader.views[: reader.reads]
        if _memory(written) is _memory(read)
    )


def _memory(view: View) -> object:
    """A variable is read through one buffer and written through another."""
    return view.buffer if view.buffer.variable is None else view.buffer.variable


def _same_units(x: View, y: View, units: int) -> bool:
    (x_low, x_high), (y_low, y_high) = _span(x, 1), _span(y, 1)
    if x_high < y_low or y_high < x_low:
        return True
    x_stride, y_stride = (view.shape[0] // units * view.strides[0] for view in (x, y))
    ends = (*_span(x, units), *_span(y, units))
    return x_stride == y_stride and max(ends) - min(ends) < abs(x_stride)


def _span(view: View, units: int) -> tuple[int, int]:
    """The lowest and highest offset in the first of that many units."""
    shape = (view.shape[0] // units, *view.shape[1:])
    reach = [(size - 1) * stride for size, stride in zip(shape, view.strides, strict=True)]
    return view.offset + sum(min(r, 0) for r in reach), view.offset + sum(max(r, 0) for r in reach)


def _launches(chains: list[Chain]) -> list[Launch]:
    alike = defaultdict(list)
    for chain in chains:
        alike[chain.parts()].append([view for step in chain.steps for view in step.views])
    batches: list[tuple[dict[tuple[Part, ...], int], list[View]]] = []
    for parts, operands in alike.items():
        for views in operands:
            if not batches or len(batches[-1][1]) + len(views) > MOST_POINTERS:
                batches.append((defaultdict(int), []))
            batches[-1][0][parts] += 1
            batches[-1][1].extend(views)
    return [Launch(tuple(map(Task._make, copies.items())), views) for copies, views in batches]


def _rows(step: Step) -> int:
    return math.prod(step.views[0].shape[:-1])


def _elements(step: Step) -> int:
    return _rows(step) * max(view.shape[-1] for view in step.views)
