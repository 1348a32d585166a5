"""Print a kernel as LLVM IR. It takes one array of words: the row count, then the operands.

A vector's lanes cover a small block of rows by columns: one row when rows are long, and several
when they are short or when neighbouring rows, not columns, lie side by side in memory.
"""

import functools
from contextlib import ExitStack

from minidreamer.compiler.cpu.assembly import Cell, Function, Value, vector
from minidreamer.compiler.cpu.maths import ELEMENTWISE, REDUCERS
from minidreamer.compiler.kernel import COSTLY, Kernel, Pass, passes

WIDEST_KEPT_ROW = 4096  # kept values live on the stack


@functools.cache
def print_kernel(kernel: Kernel, lanes: int) -> str:
    function = Function("entry", "ptr")
    (words,) = function.parameters
    sizes: list[Value | int] = [words.word(0), *kernel.inner_rows]
    pointers = [words.word(1 + slot, "ptr") for slot in range(len(kernel.strides))]
    columns, row_blocks = _block_shapes(kernel, lanes)
    sweeps = passes(kernel, WIDEST_KEPT_ROW)

    def advance(pointers: list[Value], axis: int, index: Value) -> list[Value]:
        moves = zip(pointers, kernel.strides, strict=True)
        return [p.offset(index * s[axis]) if s[axis] else p for p, s in moves]

    # Read before the loops, since LLVM cannot know that no store will change them.
    scalars = {s: p.load("float") for s, p in enumerate(pointers) if not any(kernel.strides[s])}
    with ExitStack() as outer_loops:
        for axis, size in enumerate(sizes[:-1]):
            pointers = advance(pointers, axis, outer_loops.enter_context(function.range(0, size)))
        start: Value | int = 0
        for rows in row_blocks:
            stop = sizes[-1] // rows * rows
            if stop != start:
                with function.range(start, stop, rows) as row:
                    block = _Block(kernel, advance(pointers, -2, row), scalars, rows, columns)
                    block.run(sweeps)
            start = stop
    return str(function)


def _block_shapes(kernel: Kernel, lanes: int) -> tuple[int, list[int]]:
    """The columns of a block, and its rows: the usual number first, then those for a remainder."""
    widest = max(i.width for i in kernel.code)
    moves = [kernel.strides[int(i.value)][-2:] for i in kernel.code if i.op in ("load", "store")]
    if any(row == 1 and column > 1 for row, column in moves) and all(c != 1 for _, c in moves):
        return 1, [4 * lanes, lanes, 1]
    columns = min(lanes, 1 << (widest - 1).bit_length())
    if any(i.op in COSTLY or i.op in REDUCERS for i in kernel.code):
        # Long chains of dependent instructions run faster with several vectors in flight.
        columns, lanes = (2 * columns, 4 * lanes) if widest >= 4 * lanes else (columns, 2 * lanes)
    return columns, sorted({lanes // columns, 1}, reverse=True)


class _Block:
    """The code for one block of rows. A value of width 1 fills all the lanes of its row."""

    def __init__(
        self,
        kernel: Kernel,
        pointers: list[Value],
        scalars: dict[int, Value],
        rows: int,
        columns: int,
    ) -> None:
        self.kernel, self.pointers, self.scalars = kernel, pointers, scalars
        self.rows, self.columns, self.lanes = rows, columns, rows * columns
        self.function, self.type = pointers[0].function, vector(self.lanes)
        self.per_row: dict[int, Value] = {}
        self.kept: dict[int, Value] = {}

    def run(self, sweeps: list[Pass]) -> None:
        function, code = self.function, self.kernel.code
        for index in sorted({index for sweep in sweeps for index in sweep.kept}):
            self.kept[index] = function.stack(
                f"[{-(-code[index].width // self.columns)} x {self.type}]"
            )
        for sweep in sweeps:
            for index in sweep.before:
                self.per_row[index] = self._compute(index, self.per_row, 0, 1)
            totals = {
                index: Cell(function.constant(self.type, REDUCERS[code[index].op][0]))
                for index in sweep.sinks
                if code[index].op != "store"
            }
            whole, rest = divmod(sweep.width, self.columns)
            if whole == 1:
                self._columns(sweep, totals, 0, self.columns)
            elif whole:
                with function.range(0, whole) as chunk:
                    self._columns(sweep, totals, chunk, self.columns)
            if rest:
                self._columns(sweep, totals, whole, rest)
            for index, total in totals.items():
                value, reach = total.get(), self.columns
                while reach := reach // 2:
                    partner = value.shuffle([lane ^ reach for lane in range(self.lanes)])
                    value = REDUCERS[code[index].op][1](value, partner)
                self.per_row[index] = value

    def _columns(
        self, sweep: Pass, totals: dict[int, Cell], chunk: Value | int, valid: int
    ) -> None:
        """One vector of columns, of which the first `valid` exist."""
        values = dict(self.per_row)
        for index in sweep.kept:
            values[index] = self.kept[index].offset(chunk, self.type).load(self.type)
        for index in sweep.body:
            values[index] = self._compute(index, values, chunk, valid)
            if index in self.kept:
                self.kept[index].offset(chunk, self.type).store(values[index])
        for index in sweep.sinks:
            op, (arg,), _, slot = self.kernel.code[index]
            value = values[arg]
            if op == "store":
                self._store(value, *self._addresses(int(slot), chunk, valid))
                continue
            neutral, combine = REDUCERS[op]
            if valid < self.columns:
                exists = [lane % self.columns < valid for lane in range(self.lanes)]
                value = self.function.constants("i1", exists).select(value, neutral)
            totals[index].set(combine(totals[index].get(), value))

    def _compute(
        self, index: int, values: dict[int, Value], chunk: Value | int, valid: int
    ) -> Value:
        op, args, _, value = self.kernel.code[index]
        if op == "full":
            return self.function.constant(self.type, value)
        if op != "load":
            return ELEMENTWISE[op](*[values[arg] for arg in args])
        if value in self.scalars:
            return self.scalars[int(value)].splat(self.lanes)
        return self._load(*self._addresses(int(value), chunk, valid))

    def _addresses(self, slot: int, chunk: Value | int, valid: int) -> tuple[Value, list[int]]:
        """A pointer and each lane's offset from it. Spare lanes repeat the last column."""
        row_stride, column_stride = self.kernel.strides[slot][-2:]
        offsets = [
            row * row_stride + min(column, valid - 1) * column_stride
            for row in range(self.rows)
            for column in range(self.columns)
        ]
        return self.pointers[slot].offset(chunk * (self.columns * column_stride)), offsets

    def _load(self, pointer: Value, offsets: list[int]) -> Value:
        low, span = min(offsets), max(offsets) - min(offsets) + 1
        if span <= 2 * len(offsets):
            return pointer.offset(low).load(vector(span)).shuffle([x - low for x in offsets])
        half = len(offsets) // 2
        if half >= 4:
            halves = self._load(pointer, offsets[:half]), self._load(pointer, offsets[half:])
            return halves[0].shuffle(range(len(offsets)), halves[1])
        distinct = list(dict.fromkeys(offsets))
        gathered = Value(self.function, vector(len(distinct)), "poison")
        for lane, offset in enumerate(distinct):
            number = pointer.offset(offset).load("float")
            insert = f"insertelement {gathered}, {number}, i32 {lane}"
            gathered = self.function.value(gathered.type, insert)
        return gathered.shuffle([distinct.index(x) for x in offsets])

    def _store(self, value: Value, pointer: Value, offsets: list[int]) -> None:
        lane_at = {offset: offsets.index(offset) for offset in offsets}
        for start in (offset for offset in lane_at if offset - 1 not in lane_at):
            run: list[int] = []
            while start + len(run) in lane_at:
                run.append(lane_at[start + len(run)])
            pointer.offset(start).store(value.shuffle(run))
