"""A ring of the latest steps, each with the latent state that the model last gave it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from minidreamer.common.errors import UserError
from minidreamer.common.spec import Batch, Floats, Spec, Steps
from minidreamer.config import ReplaySettings
from minidreamer.replay.novelty import MEMORY, Novelty
from minidreamer.replay.young import YoungSteps

type Integers = NDArray[np.int64]

MOST_DRAWS = 1000  # in search of steps that are not held out


def step_bytes(settings: ReplaySettings, spec: Spec, latent_size: int) -> int:
    latent_bytes = np.dtype(settings.latent_dtype).itemsize * latent_size
    tag_bytes = 8 * settings.within_episodes + 4 * settings.pays_bonus
    return 4 * (spec.numbers + spec.actions + 3) + spec.pixels + latent_bytes + tag_bytes


class Replay:
    """Steps are numbered as they come, so step i is followed in its stream by i + `streams`."""

    def __init__(self, settings: ReplaySettings, spec: Spec, latent_size: int, streams: int):
        self.added = 0
        self.forgotten = 0  # The steps before this one are dropped, though there is room.
        self.capacity = settings.capacity // streams * streams
        self._streams = streams
        self._settings = settings
        self._offsets = streams * np.arange(settings.length)[:, None]
        shapes = [(spec.numbers,), (spec.actions,), (), (), ()]
        self._steps = Steps(*(np.zeros((self.capacity, *shape), np.float32) for shape in shapes))
        self._latents = np.zeros((self.capacity, latent_size), settings.latent_dtype)
        self.latent_bytes = self._latents[0].nbytes
        self._columns = self._steps._asdict() | {"latent": self._latents}
        self._numbers = spec.numbers
        if spec.image:
            self._columns["pixels"] = np.zeros((self.capacity, spec.pixels), np.uint8)
        if settings.within_episodes:
            self._columns["episode"] = self._episodes = np.zeros(self.capacity, np.int64)
        self._young = YoungSteps(settings.young_share, streams)
        self._novelty = Novelty(settings) if settings.pays_bonus else None
        if self._novelty:
            self._columns["sight"] = self._sights = np.zeros(self.capacity, np.int32)

    @property
    def oldest(self) -> int:
        return max(self.forgotten, self.added - self.capacity)

    @property
    def ready(self) -> bool:
        """Whether a whole sequence can be sampled."""
        return self.added >= len(self._offsets) * self._streams

    def add(self, steps: Steps[Floats], latent: Floats) -> None:
        """One step of every stream: steps [N, ...], latent [N, latent]."""
        start = self.added % self.capacity
        slots = slice(start, start + self._streams)
        numbers, pixels = steps.readings[:, : self._numbers], steps.readings[:, self._numbers :]
        values = steps._asdict() | {"readings": numbers, "pixels": pixels, "latent": latent}
        if self._settings.within_episodes:
            # Episodes are numbered from 1 as they begin, and the newest is in the row before.
            before = self._episodes[np.arange(start - self._streams, start)]
            fresh = before.max() + steps.first.cumsum(dtype=int)
            values["episode"] = np.where(steps.first, fresh, before)
        if self._novelty:
            back = np.arange(1, min(MEMORY, self.capacity // self._streams) + 1)[:, None]
            earlier = np.arange(start, slots.stop) - self._streams * back
            starts = np.vstack([steps.first, self._steps.first[earlier[:-1]]]) > 0
            values["sight"] = self._novelty.sights(steps.readings, self._sights[earlier], starts)
        self._store(slots, values)
        self._young.note(self.added, steps.first, steps.terminal)
        self.added += self._streams

    def _store(self, slots: slice | Integers, values: dict[str, NDArray[Any]]) -> None:
        if self._novelty:
            self._novelty.count(self._sights[slots], -1)
            self._novelty.count(values["sight"], 1)
        for name, column in self._columns.items():
            column[slots] = values[name]

    def outcomes(self, actions: bool = False) -> tuple[Steps[Floats], Floats | float]:
        """All steps [T, N, ...] of the streams in order, and their bonuses.

        Their readings are left empty, and so are their actions unless these are asked for.
        """
        slots = np.arange(self.oldest, self.added).reshape(-1, self._streams) % self.capacity
        wanted = Steps(slots[:0], slots if actions else slots[:0], slots, slots, slots)
        steps = Steps(*(column[at] for column, at in zip(self._steps, wanted, strict=True)))
        return steps, self._novelty.bonus(self._sights[slots]) if self._novelty else 0.0

    def sample(self, rng: np.random.Generator) -> Batch[Floats]:
        """Sequences that run across episode ends, or `within_episodes` are padded at the tail."""
        settings, real = self._settings, None
        rewarded = self._rewarded_steps(rng)
        young = self._young.draw(
            settings.batch - len(rewarded), range(self.oldest, self.added), rng
        )
        placed = np.append(rewarded, young[~self._is_held_out(young % self.capacity)])
        # Memory is on trial in some rows of a batch, which must be like the others.
        rows = rng.permutation(settings.batch) if len(young) else slice(None)
        if settings.within_episodes:
            anchors = np.append(placed, self._training_steps(settings.batch - len(placed), rng))
            starts = self._back_from(anchors[rows], rng)
            inside = self._in_episode(starts + self._offsets, starts)
            numbers = starts + np.minimum(self._offsets, (inside.sum(0) - 1) * self._streams)
            real = inside.astype(np.float32)
        else:
            stop = self.added - self._offsets[-1, 0]
            starts = rng.integers(self.oldest, stop, settings.batch)
            if len(placed):
                early = self._back_from(placed, rng)
                latest = stop - 1 - (stop - 1 - early) % self._streams  # in the same stream
                starts[: len(early)] = np.minimum(early, latest)
            starts = starts[rows]
            numbers = starts + self._offsets
        slots = numbers % self.capacity
        before = starts - self._streams
        latent = self._latents[before % self.capacity].astype(np.float32, copy=False)
        latent[before < self.oldest] = 0
        bonus = self._novelty.bonus(self._sights[slots]) if self._novelty else None
        steps = self.gather(slots)
        if real is not None:
            steps.first[real == 0] = 1  # No transition may end in padding.
        return Batch(steps, latent, real, bonus, slots)

    def blank(self) -> Batch[Floats]:
        """A batch of the shapes that `sample` gives, even before any step is stored."""
        slots = np.zeros((self._settings.length, self._settings.batch), np.int64)
        ones, latent = np.ones(slots.shape, np.float32), self._latents[slots[0]].astype(np.float32)
        real = ones if self._settings.within_episodes else None
        return Batch(self.gather(slots), latent, real, ones if self._novelty else None, slots)

    def _rewarded_steps(self, rng: np.random.Generator) -> Integers:
        """The numbers of steps that paid something, for that share of a batch."""
        if count := round(self._settings.rewarded_share * self._settings.batch):
            slots = np.flatnonzero(self._steps.reward[: self.added] != 0)
            slots = slots[(slots - self.oldest) % self.capacity < self.added - self.oldest]
            if len(slots := slots[~self._is_held_out(slots)]):
                chosen: Integers = rng.choice(slots, count)
                return self.oldest + (chosen - self.oldest) % self.capacity
        return np.empty(0, np.int64)

    def _training_steps(self, count: int, rng: np.random.Generator) -> Integers:
        numbers = rng.integers(self.oldest, self.added, count)
        for _ in range(MOST_DRAWS):
            if not (held := self._is_held_out(numbers % self.capacity)).any():
                return numbers
            numbers[held] = rng.integers(self.oldest, self.added, held.sum())
        raise UserError(
            "Nearly all of the replay is held out. Raise replay.capacity or lower replay.held_out."
        )

    def _is_held_out(self, slots: Integers) -> NDArray[np.bool_]:
        """Evenly spaced episodes, never the first: with a share of 0.2, every fifth."""
        if not (share := self._settings.held_out):
            return np.zeros(slots.shape, bool)
        held_so_far = np.floor((self._episodes[slots] - np.c_[:2]) * share + 1e-9)
        return np.asarray(held_so_far[0] > held_so_far[1])

    def _back_from(self, anchors: Integers, rng: np.random.Generator) -> Integers:
        """Starts of sequences that hold these steps at a random place."""
        room = self._in_episode(anchors - self._offsets, anchors).sum(0) - 1
        back = np.minimum(rng.integers(len(self._offsets), size=len(anchors)), room)
        return np.asarray(anchors - back * self._streams)

    def _in_episode(self, numbers: Integers, anchors: Integers) -> NDArray[np.bool_]:
        """Whether steps [T, B] are stored and, where episodes count, in those of `anchors` [B]."""
        found = (self.oldest <= numbers) & (numbers < self.added)
        if self._settings.within_episodes:
            episodes = self._episodes
            found &= episodes[numbers % self.capacity] == episodes[anchors % self.capacity]
        return found

    def held_out_episodes(self, count: int) -> tuple[Integers, NDArray[np.bool_]]:
        """The slots [T, count] of the latest whole held-out episodes, and which slots are real."""
        slots = np.arange(self.oldest, self.added) % self.capacity
        episodes = self._episodes[slots]
        ended = ~np.isin(episodes, episodes[-self._streams :])
        chosen = episodes[(self._steps.first[slots] > 0) & self._is_held_out(slots) & ended]
        members = [slots[episodes == each] for each in chosen[-count:]]
        table = np.full((max(map(len, members), default=0), count), -1)
        for column, each in enumerate(members):
            table[: len(each), column] = each
        return table, table >= 0

    def gather(self, slots: Integers) -> Steps[Floats]:
        """Readings that are only pixels stay bytes, which a program converts as it takes them."""
        steps = Steps(*(column.take(slots, 0) for column in self._steps))
        if "pixels" not in self._columns:
            return steps
        pixels = self._columns["pixels"].take(slots, 0)
        readings = np.concatenate([steps.readings, pixels], -1) if self._numbers else pixels
        return steps._replace(readings=readings)

    def refresh(self, batch: Batch[Floats], latents: Floats) -> None:
        """Store newer latents [T, B, latent] for a batch. Call it before the next `add`."""
        real = ... if batch.real is None else batch.real > 0
        self._latents[batch.slots[real]] = latents[real]

    def read(self, start: int) -> dict[str, NDArray[Any]]:
        """Every step from number `start` on. Use them before the replay next changes."""
        slots = self._slots(start)
        return {name: column[slots] for name, column in self._columns.items()}

    def write(self, start: int, columns: dict[str, NDArray[Any]]) -> None:
        """Put back what `read` gave. Later steps must be written later."""
        self.added = start + len(columns["reward"])
        self._store(self._slots(start), columns)
        self._young.note(start, columns["first"], columns["terminal"])

    def _slots(self, start: int) -> slice | Integers:
        """Of the steps from `start` on: a slice, which copies nothing, unless they wrap."""
        slots = np.arange(start, self.added) % self.capacity
        return slice(slots[0], slots[-1] + 1) if slots[0] <= slots[-1] else slots

    @property
    def latents(self) -> NDArray[Any]:
        """A view of the latents in use, in ring order."""
        return self._latents[: self.added]
