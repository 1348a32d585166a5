"""A ring of the latest steps, each with the latent state that the model last gave it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from minidreamer.config import ReplaySettings
from minidreamer.spec import Spec, Steps

Floats = NDArray[np.float32]


class Batch(NamedTuple):
    steps: Steps[Floats]  # [T, B, ...]
    latent: Floats  # [B, latent], of the step before the first
    slots: NDArray[np.int64]  # [T, B], where the steps lie in the ring


def step_bytes(settings: ReplaySettings, spec: Spec, latent_size: int) -> int:
    latent_bytes = np.dtype(settings.latent_dtype).itemsize * latent_size
    return 4 * (spec.numbers + spec.actions + 3) + spec.pixels + latent_bytes


class Replay:
    """Steps are numbered as they come, so step i is followed in its stream by i + `streams`."""

    def __init__(self, settings: ReplaySettings, spec: Spec, latent_size: int, streams: int):
        self.added = 0
        self.capacity = settings.capacity // streams * streams
        self._streams = streams
        self._batch = settings.batch
        self._offsets = streams * np.arange(settings.length)[:, None]
        shapes = [(spec.numbers,), (spec.actions,), (), (), ()]
        self._steps = Steps(*(np.zeros((self.capacity, *shape), np.float32) for shape in shapes))
        self._latents = np.zeros((self.capacity, latent_size), settings.latent_dtype)
        self.latent_bytes = self._latents[0].nbytes
        self._columns = self._steps._asdict() | {"latent": self._latents}
        self._numbers = spec.numbers
        if spec.image:
            self._columns["pixels"] = np.zeros((self.capacity, spec.pixels), np.uint8)

    @property
    def oldest(self) -> int:
        return max(0, self.added - self.capacity)

    @property
    def ready(self) -> bool:
        """Whether a whole sequence can be sampled."""
        return self.added >= len(self._offsets) * self._streams

    def add(self, steps: Steps[Floats], latent: Floats) -> None:
        """One step of every stream: steps [N, ...], latent [N, latent]."""
        start = self.added % self.capacity
        slots = slice(start, start + self._streams)
        numbers, pixels = steps.readings[:, : self._numbers], steps.readings[:, self._numbers :]
        parts = (numbers, *steps[1:], latent, pixels)
        for column, values in zip(self._columns.values(), parts, strict=False):
            column[slots] = values
        self.added += self._streams

    def sample(self, rng: np.random.Generator) -> Batch:
        """Sequences that start anywhere, uniformly, and may run across episode ends."""
        starts = rng.integers(self.oldest, self.added - self._offsets[-1, 0], self._batch)
        slots = (starts + self._offsets) % self.capacity
        before = starts - self._streams
        latent = self._latents[before % self.capacity].astype(np.float32, copy=False)
        latent[before < self.oldest] = 0
        return Batch(self.gather(slots), latent, slots)

    def gather(self, slots: NDArray[np.int64]) -> Steps[Floats]:
        """Readings that are only pixels stay bytes, which a program converts as it takes them."""
        steps = Steps(*(column.take(slots, 0) for column in self._steps))
        if "pixels" not in self._columns:
            return steps
        pixels = self._columns["pixels"].take(slots, 0)
        readings = np.concatenate([steps.readings, pixels], -1) if self._numbers else pixels
        return steps._replace(readings=readings)

    def refresh(self, batch: Batch, latents: Floats) -> None:
        """Store newer latents [T, B, latent] for a batch. Call it before the next `add`."""
        self._latents[batch.slots] = latents

    def read(self, start: int) -> dict[str, NDArray[Any]]:
        """Every step from number `start` on. Use them before the replay next changes."""
        slots = self._slots(start)
        return {name: column[slots] for name, column in self._columns.items()}

    def write(self, start: int, columns: dict[str, NDArray[Any]]) -> None:
        """Put back what `read` gave. Later steps must be written later."""
        self.added = start + len(columns["reward"])
        slots = self._slots(start)
        for name, column in self._columns.items():
            column[slots] = columns[name]

    def _slots(self, start: int) -> slice | NDArray[np.int64]:
        """Of the steps from `start` on: a slice, which copies nothing, unless they wrap."""
        slots = np.arange(start, self.added) % self.capacity
        return slice(slots[0], slots[-1] + 1) if slots[0] <= slots[-1] else slots

    @property
    def latents(self) -> NDArray[Any]:
        """A view of the latents in use, in ring order."""
        return self._latents[: self.added]
