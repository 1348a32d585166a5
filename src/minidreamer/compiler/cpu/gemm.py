"""Matrix products, as LLVM IR.

They are generated, not sent to BLAS, so that the pool's threads can run them on a tile of rows
between two row kernels, with weights that were packed once for the whole update.

A tile of up to six rows by two vectors of C stays in registers while it runs down A and a *panel*
of B: two vectors of columns, either packed side by side or read where they lie. If one vector
of columns is left over it joins the last panel, in tiles of four rows by three.

Loads are whole vectors, as masked ones are slow or missing on many processors. So every operand
needs a vector of readable memory after it. What the spare lanes hold is never stored.
"""

import functools
from typing import NamedTuple

from minidreamer.compiler.cpu.assembly import Cell, Function, Value, vector

TILE_SUMS = 12  # vectors, of 16 registers
TILE_ROWS = TILE_SUMS // 2
BLOCK_ROWS = 144  # with BLOCK_DEPTH, a block of A that fits the second-level cache
BLOCK_DEPTH = 320  # a piece of a panel that fits the first
PATCH_DEPTH = 128  # leaves room there for gathering patches

type Span = tuple[Value, Value]  # a start and a length


class Arguments[Word](NamedTuple):
    """C[m, g, n] = sum over k of A[m, g, k] * B[g, k, n]. The last seven are strides."""

    a: Word
    b: Word
    c: Word
    rows: Word
    groups: Word
    depth: Word
    columns: Word
    a_major: Word  # along k if A is transposed, else along m; the other stride is 1
    a_group: Word
    b_depth: Word
    b_panel: Word
    b_group: Word
    c_row: Word
    c_group: Word


class Patches[Word](NamedTuple):
    """Further arguments, for an A that is read from images: k counts patches, and m runs along one.

    `a_major` is then the stride from image to image.
    """

    first: Word  # the m of this piece's first row
    height: Word  # patches down an image
    width: Word
    run: Word  # a patch is several runs of this many neighbouring numbers
    y_stride: Word
    x_stride: Word
    run_stride: Word


@functools.cache
def print_gemm(transposed: bool, lanes: int, unroll: int, from_images: bool = False) -> str:
    tiles = [
        _tiles(rows, vectors, transposed, lanes, unroll)
        for vectors in (1, 2, 3)
        for rows in range(1, min(TILE_ROWS, TILE_SUMS // vectors) + 1)
    ]
    names = ", ".join(f"ptr @{tile.name}" for tile in tiles)
    table = f"@entry_table = private constant [{len(tiles)} x ptr] [{names}]\n"
    return table + "".join(map(str, [*tiles, _blocks(transposed, lanes, from_images)]))


def _blocks(transposed: bool, lanes: int, from_images: bool) -> Function:
    f = Function("entry", "ptr")
    words = [f.parameters[0].word(i, "ptr" if i < 3 else "i64") for i in range(14)]
    x, panel, table = Arguments(*words), 2 * lanes, Value(f, "ptr", "@entry_table")
    a_row, a_depth = (1, x.a_major) if transposed else (x.a_major, 1)
    block_rows = _even_part(x.rows, BLOCK_ROWS)
    block_depth = _even_part(x.depth, PATCH_DEPTH if from_images else BLOCK_DEPTH)
    with (
        f.range(0, x.groups) as g,
        f.range(0, x.rows, block_rows) as m,
        f.range(0, x.depth, block_depth) as k,
    ):
        rows, depth = (x.rows - m).at_most(block_rows), (x.depth - k).at_most(block_depth)
        a = x.a.offset(g * x.a_group + m * a_row + k * a_depth)
        if from_images:
            patches = Patches(*[f.parameters[0].word(len(x) + i) for i in range(7)])
            a = _gather_patches(x, patches, (patches.first + m, rows), (k, depth), lanes)
        elif transposed:
            a = _gather_block(a, x.a_major, rows, depth, lanes)
        b_block = x.b.offset(g * x.b_group + k * x.b_depth)
        two_wide, three_wide = _share_rows(rows, TILE_ROWS), _share_rows(rows, TILE_SUMS // 3)
        with f.range(0, (x.columns - lanes).at_least(1), panel) as n:
            b, columns = b_block.offset(n // panel * x.b_panel), x.columns - n
            vectors = (columns > 3 * lanes).select(f.integer(2), (columns + (lanes - 1)) // lanes)
            upcoming = (columns > panel).select(
                b.offset(x.b_panel), b_block.offset(depth * x.b_depth)
            )
            for runs in zip(two_wide, three_wide, strict=True):
                count, height, row = map(vectors.unequal(3).select, *runs, strict=True)
                with f.when(count > 0):
                    callee = table.word((vectors - 1) * TILE_ROWS + height - 1, "ptr")
                    c = x.c.offset(g * x.c_group + (m + row) * x.c_row + n)
                    sizes = (count, depth, columns, x.a_major, x.b_depth, x.b_panel, x.c_row, k)
                    f.call("void", callee.name, a.offset(row * a_row), b, c, upcoming, *sizes)
    return f


def _share_rows(rows: Value, most: int) -> list[tuple[Value, Value, Value]]:
    """Two runs of tiles, as (count, height, first row). They are even, as low tiles are slow."""
    tiles = (rows + (most - 1)) // most
    short = rows // tiles
    tall = rows - short * tiles
    return [(tiles - tall, short, rows.like(0)), (tall, short + 1, (tiles - tall) * short)]


def _gather_block(a: Value, stride: Value, rows: Value, depth: Value, lanes: int) -> Value:
    """Copy a block of a transposed A, whose far-apart pieces would evict each other."""
    f = a.function
    block = f.stack(f"[{BLOCK_DEPTH * BLOCK_ROWS} x float]")
    with f.range(0, depth) as k, f.range(0, rows, lanes) as m:
        source = a.offset(k * stride + m)
        _prefetch(source.offset(stride * 12))
        block.offset(k * BLOCK_ROWS + m).store(source.load(vector(lanes)))
    return block


def _gather_patches(
    x: Arguments[Value], p: Patches[Value], rows: Span, depth: Span, lanes: int
) -> Value:
    """As `_gather_block`, so that the patches of a whole batch never lie in memory at once."""
    f = x.a.function
    block = f.stack(f"[{BLOCK_DEPTH * BLOCK_ROWS + lanes} x float]")
    first_run, line = rows[0] // p.run, depth[0] // p.width
    skipped, image = rows[0] - first_run * p.run, line // p.height
    column, y = Cell(depth[0] - line * p.width), Cell(line - image * p.height)
    origin = Cell(x.a.offset(image * x.a_major + first_run * p.run_stride))
    with f.range(0, depth[1]) as k:
        source = Cell(origin.get().offset(y.get() * p.y_stride + column.get() * p.x_stride))
        with f.range(0 - skipped, rows[1], p.run) as start:
            stop = (start + p.run).at_most(rows[1])
            with f.range(start.at_least(0), stop, lanes) as m:
                pointer = source.get().offset(m - start)
                _prefetch(pointer.offset(x.a_major))
                # Spare lanes are overwritten by the next run or the next patch.
                block.offset(k * BLOCK_ROWS + m).store(pointer.load(vector(lanes)))
            source.set(source.get().offset(p.run_stride))
        column.set(column.get() + 1)
        with f.when(column.get().equal(p.width)):
            column.set(f.integer(0))
            y.set(y.get() + 1)
            with f.when(y.get().equal(p.height)):
                y.set(f.integer(0))
                origin.set(origin.get().offset(x.a_major))
    return block


def _prefetch(pointer: Value) -> None:
    pointer.function.call("void", "@llvm.prefetch", pointer, "i32 0", "i32 2", "i32 1")


def _even_part(total: Value, most: int) -> Value:
    parts = (total + (most - 1)) // most
    return (total + parts - 1) // parts


def _tiles(rows: int, vectors: int, transposed: bool, lanes: int, unroll: int) -> Function:
    """Run `count` tiles, one under the other, over one piece of a panel."""
    f = Function(f"entry_{rows}x{vectors}", *["ptr"] * 4, *["i64"] * 8)
    a, b, c, upcoming, count, depth, columns, a_major, b_depth, b_panel, c_row, done = f.parameters
    a_row, a_depth = (1, BLOCK_ROWS) if transposed else (a_major, 1)
    kind, last = vector(lanes), columns - (vectors - 1) * lanes
    b_offsets = [f.integer(0), f.integer(lanes), b_panel][:vectors]

    def multiply(a_at: Cell, b_at: Cell, sums: list[list[Cell]], steps: int) -> None:
        for step in range(steps):
            factors = [b_at.get().offset(x).load(kind) for x in b_offsets]
            for row, row_sums in enumerate(sums):
                scalar = a_at.get().offset(a_row * row + a_depth * step).load("float").splat(lanes)
                for total, factor in zip(row_sums, factors, strict=True):
                    total.set(total.get() + scalar * factor)
            b_at.set(b_at.get().offset(b_depth))
        a_at.set(a_at.get().offset(a_depth * steps))

    ahead = Cell(upcoming)
    with f.range(0, count * rows, rows) as m:
        outputs = [c.offset((m + row) * c_row) for row in range(rows)]
        sums = [[Cell(f.constant(kind, 0)) for _ in range(vectors)] for _ in range(rows)]
        a_at, b_at = Cell(a.offset(m * a_row)), Cell(b)
        with f.range(0, depth // unroll):
            # The next piece of B arrives a line at a time while the first tiles use this one.
            _prefetch(ahead.get())
            ahead.set(ahead.get().offset(b_depth).at_most(upcoming.offset(depth * b_depth)))
            multiply(a_at, b_at, sums, unroll)
        with f.range(0, depth & (unroll - 1)):
            multiply(a_at, b_at, sums, 1)
        places = [
            (output.offset(v * lanes), row_sums[v])
            for v in range(vectors)
            for output, row_sums in zip(outputs, sums, strict=True)
        ]
        with f.when(done > 0):
            for place, total in places:
                total.set(total.get() + place.load(kind))
        for place, total in places[:-rows]:
            place.store(total.get())
        with f.when(last > lanes - 1):
            for place, total in places[-rows:]:
                place.store(total.get())
        with f.when(last < lanes):
            mask = f.constants("i32", range(lanes)) < last.cast("trunc", "i32").splat(lanes)
            for place, total in places[-rows:]:
                f.call("void", "@llvm.masked.store", total.get(), place, mask)
    return f
