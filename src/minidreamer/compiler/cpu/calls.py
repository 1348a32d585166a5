"""Steps as calls of native functions, each of which can be cut into independent pieces."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from minidreamer.compiler.cpu.gemm import Arguments, Patches, print_gemm
from minidreamer.compiler.cpu.native import Target
from minidreamer.compiler.cpu.rows import print_kernel
from minidreamer.compiler.kernel import COSTLY, Step, copy_step
from minidreamer.compiler.views import Buffer, View

PACK_FROM_ROWS = 12  # fewer rows do not repay a copy of the weights
SHARED_WEIGHTS = 2**18  # larger weights, under few rows, are split among the threads instead


class Pointer(NamedTuple):
    view: View
    step: int  # how far it moves for each unit of the call
    written: bool = False
    by_row: bool = True  # whether the units are the view's leading axis


class Count(NamedTuple):
    """The units of this piece, times a factor."""

    factor: int = 1


class Start(NamedTuple):
    """The first unit of this piece."""


type Argument = Pointer | Count | Start | int


@dataclass(eq=False, slots=True)
class Call:
    source: str
    arguments: list[Argument]
    units: int
    cycles: float  # a rough cost
    tile_rows: int = 0  # the rows of a product that is cut by rows
    cuts_patches: bool = False  # whether it copies out the patches of its units, which are images
    after: list[Call] = field(default_factory=list)

    @property
    def pointers(self) -> list[Pointer]:
        return [x for x in self.arguments if isinstance(x, Pointer)]


def lower(steps: list[Step], target: Target, threads: int) -> list[Call]:
    lanes, rows_under = target.lanes, Counter[View]()
    for step in steps:
        if step.kernel is None:
            rows_under[step.views[1]] += step.rows
    calls: list[Call] = []
    call_of: dict[Step, Call] = {}
    packed: dict[View, tuple[View, list[Call]]] = {}
    for step in steps:
        cutter = _patch_cutter(step)
        earlier = [y for x in step.after for y in (x.after if x is cutter else [x])]
        after, images = [call_of[x] for x in earlier], cutter.views[0] if cutter else None
        if step.kernel is not None:
            call = _row_call(step, lanes)
        elif (weights := step.views[1]).strides[2] == 1 and (
            rows_under[weights] < PACK_FROM_ROWS or weights.strides[1] <= 2 * lanes
        ):
            call = _product(step, images, weights, 2 * lanes, target, threads)
        else:
            if weights not in packed:
                panels, copies = _pack(weights, 2 * lanes)
                packed[weights] = panels, [_row_call(copy, lanes) for copy in copies]
                for copy in packed[weights][1]:
                    copy.after = [x for x in after if _writes(x, weights.buffer)]
                    calls.append(copy)
            panels, copiers = packed[weights]
            call = _product(step, images, panels, panels.shape[1] * 2 * lanes, target, threads)
            after += copiers
        call.after = after
        calls.append(call)
        call_of[step] = call
    return calls


def _cuts_patches(step: Step) -> bool:
    """Whether it only copies overlapping windows [N, H, W, runs, run] to a dense buffer."""
    if step.kernel is None or [i.op for i in step.kernel.code] != ["load", "store"]:
        return False
    source, target = step.views
    is_dense = target[1:] == View.whole(target.shape)[1:]
    overlaps = len(source.shape) == 5 and 0 < source.strides[2] < source.shape[4]
    return overlaps and source.strides[4] == 1 and is_dense and source.buffer.variable is None


def _patch_cutter(step: Step) -> Step | None:
    """If it is a convolution's weight gradient, the step that would give it its transposed A."""
    a = step.views[0]
    for x in step.after if step.kernel is None else ():
        if _cuts_patches(x) and (patches := x.views[1]).buffer is a.buffer:
            count, size = math.prod(patches.shape[:3]), math.prod(patches.shape[3:])
            if (
                a[1:] == ((size, 1, count), (1, 0, size), 0)
                and step.views[1].buffer is not a.buffer
            ):
                return x
    return None


def _writes(call: Call, buffer: Buffer) -> bool:
    return any(p.written and p.view.buffer is buffer for p in call.pointers)


def _row_call(step: Step, lanes: int) -> Call:
    assert step.kernel is not None
    pointers = [Pointer(v, v.strides[0], slot >= step.reads) for slot, v in enumerate(step.views)]
    work = sum(i.width * (12 if i.op in COSTLY else 1) for i in step.kernel.code)
    cycles = step.rows * math.prod(step.kernel.inner_rows) * work / lanes
    source = print_kernel(step.kernel, lanes)
    return Call(source, [Count(), *pointers], step.rows, cycles, cuts_patches=_cuts_patches(step))


def _pack(weights: View, panel: int) -> tuple[View, list[Step]]:
    """Copy [G, K, N] to [G, N / panel, K, panel], the order in which a product reads it."""
    groups, depth, columns = weights.shape
    whole, rest = divmod(columns, panel)
    size = (whole + bool(rest)) * depth * panel
    buffer, copies = Buffer(groups * size), []
    group, row, column = weights.strides
    for first, count, width in ((0, whole, panel), (whole, 1, rest)):
        if count and width:
            shape, offset = (depth, groups, count, width), weights.offset + first * panel * column
            source = View(weights.buffer, shape, (row, group, panel * column, column), offset)
            target = View(buffer, shape, (panel, size, depth * panel, 1), first * depth * panel)
            order = (0, 1, 2, 3) if column == 1 else (1, 2, 0, 3)  # read along the dense axis
            copies.append(copy_step(source.transpose(order), target.transpose(order)))
    return View(buffer, (groups, depth, panel), (size, panel, 1)), copies


def _product(
    step: Step, images: View | None, b: View, panel_stride: int, target: Target, threads: int
) -> Call:
    (a, _, c), lanes = step.views, target.lanes
    (rows, groups, depth), columns, panel = a.shape, c.shape[2], 2 * lanes
    transposed = a.strides[2] != 1
    words = Arguments[Argument](
        *(Pointer(a, a.strides[0]), Pointer(b, 0), Pointer(c, c.strides[0], True)),
        *(Count(), groups, depth, columns),
        *(a.strides[2 if transposed else 0], a.strides[1]),
        *(b.strides[1], panel_stride, b.strides[0]),
        *c.strides[:2],
    )

    def cut(a_step: int, b_step: int, c_step: int) -> Arguments[Argument]:
        pointers = Pointer(a, a_step, False, False), Pointer(b, b_step, False, False)
        return Arguments(*pointers, Pointer(c, c_step, True, False), rows, *words[4:])

    cycles = max(rows, 4) * groups * depth * -(-columns // lanes) / 2
    if images:
        words = words._replace(a=Pointer(images, 0), a_major=images.strides[0])
        (_, height, width, _, run), strides = images.shape, images.strides
        patches = Patches[Argument](Start(), height, width, run, *strides[1:4])
        tile_rows = rows * 3 // 4  # Each tile reads all of B, so fewer and taller ones are faster.
        source = print_gemm(True, lanes, target.unroll, from_images=True)
        return Call(source, [*words, *patches], rows, cycles, tile_rows)
    units, tile_rows = rows, rows
    if rows < 16 * threads and groups * depth * columns >= SHARED_WEIGHTS:
        if groups > 1:
            words = cut(a.strides[1], b.strides[0], c.strides[1])._replace(groups=Count())
            units, tile_rows = groups, 0
        elif columns % panel == 0:
            words = cut(0, panel_stride, panel)._replace(columns=Count(panel))
            units, tile_rows = columns // panel, 0
    return Call(print_gemm(transposed, lanes, target.unroll), list(words), units, cycles, tile_rows)
