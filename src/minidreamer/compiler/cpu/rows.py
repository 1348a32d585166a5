"""Print a kernel as LLVM IR. It takes one array of words: the row count, then the operands.

A vector's lanes cover a small block of rows by columns: one row when rows are long, and several
when they are short or when neighbouring rows, not columns, lie side by side in memory.

Each sweep runs over a *batch* of blocks before the next begins. So a row's slow steps between two
sweeps, such as a square root, take one vector for the whole batch, and hold nothing up.
"""

import functools
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from minidreamer.compiler.cpu.assembly import Cell, Function, Value, vector
from minidreamer.compiler.cpu.maths import ELEMENTWISE, REDUCERS
from minidreamer.compiler.kernel import COSTLY, Kernel, Pass, passes

LARGEST_KEPT_BLOCK = 4096  # numbers; kept values live on the stack
LONGEST_REPEAT = 3  # instructions; a longer chain is kept from sweep to sweep
BATCH_NUMBERS = 1024  # about, of each operand, so that a batch stays in the first-level cache


@functools.cache
def print_kernel(kernel: Kernel, lanes: int) -> str:
    function = Function("entry", "ptr")
    (words,) = function.parameters
    sizes: list[Value | int] = [words.word(0), *kernel.inner_rows]
    pointers = [words.word(1 + slot, "ptr") for slot in range(len(kernel.strides))]
    columns, row_blocks = _block_shapes(kernel, lanes)
    sweeps = passes(kernel, LARGEST_KEPT_BLOCK // row_blocks[0], LONGEST_REPEAT)
    fitting = 1 << (BATCH_NUMBERS // _widest(kernel)).bit_length()
    batch_rows = min(lanes, fitting) if len(sweeps) > 1 else 1

    # Read before the loops, since LLVM cannot know that no store will change them.
    scalars = {s: p.load("float") for s, p in enumerate(pointers) if not any(kernel.strides[s])}
    with ExitStack() as outer_loops:
        for axis, size in enumerate(sizes[:-1]):
            index = outer_loops.enter_context(function.range(0, size))
            pointers = _advance(kernel, pointers, axis, index)
        start: Value | int = 0
        for rows in row_blocks:
            stop = sizes[-1] // rows * rows
            blocks = max(1, batch_rows // rows) if rows == row_blocks[0] else 1
            if stop != start:
                with function.range(start, stop, blocks * rows) as row:
                    first = _advance(kernel, pointers, -2, row)
                    batch = _Batch(kernel, first, scalars, blocks, rows, columns)
                    batch.run(sweeps, ((stop - row) // rows).at_most(blocks))
            start = stop
    return str(function)


def _advance(kernel: Kernel, pointers: list[Value], axis: int, index: Value) -> list[Value]:
    moves = zip(pointers, kernel.strides, strict=True)
    return [p.offset(index * s[axis]) if s[axis] else p for p, s in moves]


def _widest(kernel: Kernel) -> int:
    return max(i.width for i in kernel.code)


def _block_shapes(kernel: Kernel, lanes: int) -> tuple[int, list[int]]:
    """The columns of a block, and its rows: the usual number first, then those for a remainder."""
    widest = _widest(kernel)
    moves = [kernel.strides[int(i.value)][-2:] for i in kernel.code if i.op in ("load", "store")]
    if any(row == 1 and column > 1 for row, column in moves) and all(c != 1 for _, c in moves):
        return 1, [4 * lanes, lanes, 1]
    columns = min(lanes, 1 << (widest - 1).bit_length())
    if any(i.op in COSTLY or i.op in REDUCERS for i in kernel.code):
        # Long chains of dependent instructions run faster with several vectors in flight.
        columns, lanes = (4 * lanes, 4 * lanes) if widest >= 4 * lanes else (columns, 2 * lanes)
    return columns, sorted({lanes // columns, 1}, reverse=True)


class _Batch:
    """The code for one batch of blocks. A value of width 1 has a lane for each of its rows."""

    def __init__(
        self,
        kernel: Kernel,
        pointers: list[Value],
        scalars: dict[int, Value],
        blocks: int,
        rows: int,
        columns: int,
    ) -> None:
        self.kernel, self.first, self.scalars = kernel, pointers, scalars
        self.blocks, self.rows, self.columns, self.lanes = blocks, rows, columns, rows * columns
        self.function, self.type = pointers[0].function, vector(self.lanes)
        self.uses = Counter(arg for instruction in kernel.code for arg in instruction.args)
        self.batch_type = vector(blocks * rows)
        self.per_row: dict[int, Value] = {}  # addresses
        self.kept: dict[int, Value] = {}
        self.pointers, self.block = pointers, self.function.integer(0)  # of the block in hand

    def run(self, sweeps: list[Pass], count: Value) -> None:
        """Only the first `count` blocks exist."""
        code = self.kernel.code
        for index in sorted({index for sweep in sweeps for index in sweep.kept}):
            size = self.blocks * self._chunks(index)
            self.kept[index] = self.function.stack(f"[{size} x {self.type}]")
        for sweep in sweeps:
            varying = [index for index in sweep.before if not self._is_uniform(index)]
            reductions = [index for index in sweep.sinks if code[index].op != "store"]
            self.per_row |= {i: self.function.stack(self.batch_type) for i in varying + reductions}
            if loads := [index for index in varying if code[index].op == "load"]:
                with self._each_block(count):
                    for index in loads:
                        pointer, offsets = self._addresses(int(code[index].value), 0, 1)
                        self._rows_of(index).store(self._load(pointer, offsets[:: self.columns]))
            for index in varying:
                if index not in loads:
                    operands = [self._for_batch(arg) for arg in code[index].args]
                    self.per_row[index].store(ELEMENTWISE[code[index].op](*operands))
            with self._each_block(count):
                self._sweep(sweep, reductions)

    @contextmanager
    def _each_block(self, count: Value) -> Iterator[None]:
        if self.blocks == 1:
            yield
            return
        with self.function.range(0, count) as self.block:
            self.pointers = _advance(self.kernel, self.first, -2, self.block * self.rows)
            yield

    def _is_uniform(self, index: int) -> bool:
        op, _, _, value = self.kernel.code[index]
        return op == "full" or (op == "load" and value in self.scalars)

    def _uniform(self, index: int, lanes: int) -> Value:
        op, _, _, value = self.kernel.code[index]
        if op == "full":
            return self.function.constant(vector(lanes), value)
        return self.scalars[int(value)].splat(lanes)

    def _for_batch(self, index: int) -> Value:
        if self._is_uniform(index):
            return self._uniform(index, self.blocks * self.rows)
        return self.per_row[index].load(self.batch_type)

    def _for_block(self, index: int) -> Value:
        """A value of width 1, spread over the lanes of its rows."""
        if self._is_uniform(index):
            return self._uniform(index, self.lanes)
        numbers = self._rows_of(index).load(vector(self.rows))
        return numbers.shuffle([lane // self.columns for lane in range(self.lanes)])

    def _rows_of(self, index: int) -> Value:
        return self.per_row[index].offset(self.block * self.rows if self.blocks > 1 else 0)

    def _chunks(self, index: int) -> int:
        return -(-self.kernel.code[index].width // self.columns)

    def _kept_at(self, index: int, chunk: Value | int) -> Value:
        return self.kept[index].offset(self.block * self._chunks(index) + chunk, self.type)

    def _sweep(self, sweep: Pass, reductions: list[int]) -> None:
        function, code = self.function, self.kernel.code
        used = {arg for index in sweep.body + sweep.sinks for arg in code[index].args}
        spread = {i: self._for_block(i) for i in sorted(used - {*sweep.body, *sweep.kept})}
        totals = {
            i: Cell(function.constant(self.type, REDUCERS[code[i].op][0])) for i in reductions
        }
        whole, rest = divmod(sweep.width, self.columns)
        if whole == 1:
            self._columns(sweep, spread, totals, 0, self.columns)
        elif whole:
            with function.range(0, whole) as chunk:
                self._columns(sweep, spread, totals, chunk, self.columns)
        if rest:
            self._columns(sweep, spread, totals, whole, rest)
        for index, total in totals.items():
            value, half = total.get(), self.columns
            while half := half // 2:
                low = [lane for lane in range(2 * half * self.rows) if not lane & half]
                high = [lane + half for lane in low]
                value = REDUCERS[code[index].op][1](value.shuffle(low), value.shuffle(high))
            self._rows_of(index).store(value)

    def _columns(
        self,
        sweep: Pass,
        spread: dict[int, Value],
        totals: dict[int, Cell],
        chunk: Value | int,
        valid: int,
    ) -> None:
        """One vector of columns, of which the first `valid` exist."""
        values = dict(spread)
        for index in sweep.kept:
            values[index] = self._kept_at(index, chunk).load(self.type)
        for index in sweep.body:
            values[index] = self._compute(index, values, chunk, valid)
            if index in self.kept:
                self._kept_at(index, chunk).store(values[index])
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
        if self._is_uniform(index):
            return self._uniform(index, self.lanes)
        if op != "load":
            result = ELEMENTWISE[op](*[values[arg] for arg in args])
            # All users must see the same number, or x - max(x) could pass zero.
            return result if self.uses[index] == 1 else result.rounded()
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
