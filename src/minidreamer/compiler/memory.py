"""Pack buffers into one arena, reusing the room of those that are dead."""

import bisect
from collections import defaultdict
from collections.abc import Mapping

from minidreamer.compiler.views import Buffer

ALIGNMENT = 64  # elements: enough for a cache line and for cuBLAS


def allocate(lives: Mapping[Buffer, tuple[int, int, int]]) -> tuple[dict[Buffer, int], int]:
    """Offsets for buffers given as (size, first use, last use), and the size of the arena."""
    births, deaths = defaultdict(list), defaultdict(list)
    for buffer, (size, first, last) in lives.items():
        entry = (-(-size // ALIGNMENT) * ALIGNMENT, buffer)
        births[first].append(entry)
        deaths[last].append(entry)
    offsets: dict[Buffer, int] = {}
    holes: list[tuple[int, int]] = []  # (start, end), sorted
    top = 0
    for moment in sorted(births.keys() | deaths.keys()):
        for size, buffer in sorted(births[moment], key=lambda entry: -entry[0]):
            fits = [hole for hole in holes if hole[1] - hole[0] >= size]
            if fits:
                start, end = min(fits, key=lambda hole: hole[1] - hole[0])
                at = bisect.bisect_left(holes, (start, end))
                holes[at : at + 1] = [(start + size, end)] if start + size < end else []
            else:
                start = holes.pop()[0] if holes and holes[-1][1] == top else top
                top = start + size
            offsets[buffer] = start
        for size, buffer in deaths[moment]:
            _release(holes, offsets[buffer], offsets[buffer] + size)
    return offsets, top


def _release(holes: list[tuple[int, int]], start: int, end: int) -> None:
    at = bisect.bisect_left(holes, (start, end))
    if at < len(holes) and holes[at][0] == end:
        end = holes.pop(at)[1]
    if at and holes[at - 1][1] == start:
        at -= 1
        start = holes.pop(at)[0]
    holes.insert(at, (start, end))
