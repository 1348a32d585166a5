"""Arrange calls in phases of independent stages, and cut each stage into tasks.

A *stage* is a chain of calls in which each row depends only on the same row of the earlier ones,
such as a whole imagined rollout. A *task* takes one tile of rows through all of its stage, so
threads meet only between phases, and what stays inside a stage never leaves a thread's cache.
"""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from minidreamer.compiler.cpu.calls import Call, Pointer
from minidreamer.compiler.levels import components, levels
from minidreamer.compiler.memory import allocate
from minidreamer.compiler.views import Buffer

TILE_ROWS = 128
FEWEST_TILE_ROWS = 8
PATCHES_PER_IMAGE = 32
TASK_CYCLES = 200_000  # of a task without products
SMALLEST_TASK_CYCLES = 10_000


@dataclass
class Stage:
    calls: list[Call]
    phase: int
    units: int  # each call's own units are a multiple of these
    tiles: list[range]
    scratch: dict[Buffer, int] = field(default_factory=dict)  # offsets of tile-sized buffers


@dataclass
class Schedule:
    stages: list[Stage]
    offsets: dict[Buffer, int]  # in the arena
    arena_size: int
    scratch_size: int  # for each thread


def schedule(calls: list[Call], pinned: Collection[Buffer], threads: int) -> Schedule:
    """`pinned` buffers keep their own room in the arena, before, during and after a run."""
    touches = {call: _touches(call) for call in calls}
    needs = {
        call: {x: _line_up(x, call, touches[x], touches[call]) for x in call.after}
        for call in calls
    }
    images = math.gcd(*[call.units for call in calls if call.cuts_patches])
    while True:
        groups = components(needs, phase := levels(needs))
        if not _set_apart(needs, {call for group in groups for call in _misfits(group, images)}):
            break
    stages = []
    for group in groups:
        units = math.gcd(*[call.units for call in group])
        stages.append(Stage(group, phase[group[0]], units, _tiles(group, units, threads, images)))

    uses = defaultdict(list)
    for number, stage in enumerate(stages):
        for position, call in enumerate(stage.calls):
            for buffer, accesses in touches[call].items():
                tiled = all(rows == (0, buffer.size) for _, _, rows, _ in accesses)
                uses[buffer].append((number, position, tiled))
    end = stages[-1].phase if stages else 0
    shared = {buffer: (buffer.size, 0, end) for buffer in pinned}
    local: list[dict[Buffer, tuple[int, int, int]]] = [{} for _ in stages]
    for buffer, places in uses.items():
        (first, born, _), (last, dies, _) = places[0], places[-1]
        if buffer.variable is not None or buffer in pinned:
            continue
        if first == last and all(tiled for _, _, tiled in places):
            size = buffer.size // stages[first].units * max(map(len, stages[first].tiles))
            local[first][buffer] = (size, born, dies)
        else:
            shared[buffer] = (buffer.size, stages[first].phase, stages[last].phase)
    scratch_size = 0
    for stage, lives in zip(stages, local, strict=True):
        stage.scratch, size = allocate(lives)
        scratch_size = max(scratch_size, size)
    return Schedule(stages, *allocate(shared), scratch_size)


def _convolves(calls: list[Call], images: int) -> bool:
    """Whether a stage has so many rows for each image that only a few images fit the cache."""
    return images > 0 and any(call.tile_rows >= PATCHES_PER_IMAGE * images for call in calls)


def _misfits(calls: list[Call], images: int) -> list[Call]:
    """In a stage that convolves, the calls that need many images at once, or are slow without."""
    if not _convolves(calls, images):
        return []
    return [call for call in calls if call.units % images or call.tile_rows == images > 1]


def _set_apart(needs: dict[Call, dict[Call, bool]], misfits: set[Call]) -> bool:
    """End stages at the edges of `misfits`. Returns whether that changed anything."""
    if not misfits:
        return False
    joined = [(call, x) for call, edges in needs.items() for x in edges if edges[x]]
    cut = [(call, x) for call, x in joined if (call in misfits) != (x in misfits)]
    for call, x in cut:
        needs[call][x] = False
    return bool(cut)


# The first and last element, the (start, size) of what the units share out evenly if each keeps
# to its own part, and whether it is written.
type Access = tuple[int, int, tuple[int, int] | None, bool]


def _touches(call: Call) -> dict[Buffer, list[Access]]:
    touches: dict[Buffer, list[Access]] = {}
    for pointer in call.pointers:
        touches.setdefault(pointer.view.buffer, []).append(_access(pointer, call.units))
    return touches


def _access(pointer: Pointer, units: int) -> Access:
    view, step = pointer.view, pointer.step
    low, high = (view.offset + x for x in _reach(view.shape[1:], view.strides[1:]))
    if step > 0 and pointer.by_row and low // step == high // step:
        return low, high + (units - 1) * step, (low - low % step, units * step), pointer.written
    return 0, view.buffer.size, None, pointer.written


@functools.lru_cache(4096)
def _reach(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, int]:
    moves = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    return sum(min(x, 0) for x in moves), sum(max(x, 0) for x in moves)


def _line_up(
    first: Call, second: Call, ours: dict[Buffer, list[Access]], theirs: dict[Buffer, list[Access]]
) -> bool:
    """Whether any tile of `second` needs only the same tile of `first`."""
    if first.units != second.units and math.gcd(first.units, second.units) < FEWEST_TILE_ROWS:
        return False
    if first.units == 1:
        return True
    for buffer in ours.keys() & theirs.keys():
        for x, y in itertools.product(ours[buffer], theirs[buffer]):
            conflict = (x[3] or y[3]) and x[0] <= y[1] and y[0] <= x[1]
            if conflict and (x[2] is None or x[2] != y[2]):
                return False
    return True


def _tiles(calls: list[Call], units: int, threads: int, images: int) -> list[range]:
    cycles, rows = sum(call.cycles for call in calls), max(call.tile_rows for call in calls)
    if _convolves(calls, images):  # The layer with the fewest rows has the largest weights.
        rows = min(call.tile_rows for call in calls if call.tile_rows)
    wanted = rows / TILE_ROWS if rows else min(cycles / TASK_CYCLES, 16 * threads)
    count = math.ceil(max(wanted, 1) / threads) * threads
    most = min(
        units, int(cycles / SMALLEST_TASK_CYCLES), rows // FEWEST_TILE_ROWS if rows else units
    )
    count = max(1, min(count, most))
    grain = 16 if units >= 256 * count else 1  # whole cache lines
    edges = [units * i // count // grain * grain for i in range(count)] + [units]
    return [range(*pair) for pair in itertools.pairwise(edges)]
