"""Lining up streams of steps, of which one may give two steps while the others give one."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from minidreamer.common.spec import Steps
from minidreamer.envs.spaces import Floats

_LONGEST_LEAD = 1000  # steps; a stream that is further ahead skips episodes


class Lanes:
    def __init__(self, count: int) -> None:
        self._waiting = [deque[tuple[Floats, ...]]() for _ in range(count)]
        self._skips = [False] * count

    def line_up(
        self, steps: Steps[Floats], latent: Floats, endings: dict[int, Steps[Floats]]
    ) -> Iterator[tuple[Steps[Floats], Floats]]:
        """Steps [N, ...] and their latents [N, L], after the `endings` [1, ...] of some streams."""
        if not (endings or any(self._waiting) or any(self._skips)):
            yield steps, latent
            return
        for index, (lane, *row) in enumerate(zip(self._waiting, *steps, latent, strict=True)):
            if index in endings and not self._skips[index]:  # No step starts from its latent.
                lane.append((*(column[0] for column in endings[index]), 0 * latent[index]))
            if steps.first[index]:
                self._skips[index] = len(lane) > _LONGEST_LEAD
            elif not lane and self._skips[index]:  # The others would have to wait for it.
                self._skips[index], row[1:4] = False, (0 * row[1], np.float32(0), np.float32(1))
            if not self._skips[index]:
                lane.append(tuple(row))
        while all(self._waiting):
            *columns, latent = map(
                np.array, zip(*(x.popleft() for x in self._waiting), strict=True)
            )
            yield Steps(*columns), latent
