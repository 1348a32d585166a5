"""Real episodes, and what a model imagines from many branch points along them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from minidreamer.agent.foresight import Foresight, Future
from minidreamer.agent.scoring import misses
from minidreamer.common.spec import Spec, Steps
from minidreamer.envs.body import POSITIONS, Body
from minidreamer.envs.observations import Observations
from minidreamer.envs.spaces import Floats

HORIZON = 50
_BRANCHES, _IMAGE_BRANCHES, _LEAST_BRANCHES = 256, 64, 32
_MOST_VALUES = 2**23  # of the latents of all branches: wide ones get fewer branches
_CONTEXT = 5  # steps that the model has seen at least, where episodes are long enough
_MOST_PANELS = 8
_OTHER_QUANTITIES = {
    "inertias": "cinert",
    "body velocities": "cvel",
    "actuator forces": "qfrc_actuator",
    "contact forces": "cfrc_ext",
}


def labels(observations: Observations, columns: Sequence[str] = ()) -> list[tuple[str, str]]:
    """For each number that the model reads, the key that it comes from and its own name."""
    found = []
    for leaf, coder in observations.parts:
        key = "/".join(map(str, leaf.keys)) or "observation"
        found += [(key, f"{key}[{i}]" if coder.size > 1 else key) for i in range(coder.size)]
    if len(columns) == len(found):  # of a table
        found = [("observation", name) for name in columns]
    return [found[index] for index in observations.chosen]


@dataclass(frozen=True)
class Study:
    """N real steps, B branch points among them, and H imagined steps from each.

    An error has C columns: one for each number, then one for the image if there is one. Its unit
    is the error of always guessing the average, and it is NaN where the real episode has ended.
    Errors are kept only as their means over P pools of columns: see `pool`.
    """

    model: Foresight
    real: Steps[Floats]  # [N, ...], one episode after another
    spec: Spec
    labels: Sequence[tuple[str, str]]
    body: Body | None = None
    repeat: int = 1  # simulator steps in a model step
    discount: float = 0.99
    reward_scale: float = 1  # from the model's rewards to the environment's

    @cached_property
    def episode(self) -> Any:
        """[N], the number of each step's episode."""
        return self.real.first.astype(int).cumsum() - 1

    @cached_property
    def age(self) -> Any:
        """[N], the steps since each step's episode began."""
        return np.arange(len(self.episode)) - np.searchsorted(self.episode, self.episode)

    @cached_property
    def remaining(self) -> Any:
        """[N], the steps until each step's episode ends."""
        return np.bincount(self.episode)[self.episode] - 1 - self.age

    @cached_property
    def starts(self) -> Any:
        """[B], the last real step that each branch has seen."""
        context = np.minimum(_CONTEXT, (self.age + self.remaining) // 4)
        allowed = np.flatnonzero((self.age >= context) & (self.remaining > 0))
        count = _IMAGE_BRANCHES if self.spec.image else _BRANCHES
        count = min(count, max(_MOST_VALUES // (HORIZON * self.spec.numbers or 1), _LEAST_BRANCHES))
        return np.sort(np.random.default_rng(0).permutation(allowed)[:count])

    @cached_property
    def steps(self) -> Any:
        """1 to H: as far as a tenth of the branches can be checked."""
        reach = np.quantile(self.remaining[self.starts], 0.9, method="lower")
        return np.arange(1, min(HORIZON, reach) + 1)

    @cached_property
    def valid(self) -> Any:
        """[H, B], whether the real episode goes on that long."""
        return self.steps[:, None] <= self.remaining[self.starts]

    @cached_property
    def future(self) -> Any:
        """[H, B], the real steps after each branch point. An episode's last step is repeated."""
        return self.starts + np.minimum(self.steps[:, None], self.remaining[self.starts])

    @cached_property
    def latents(self) -> Floats:
        """[N, L], the model's belief after seeing each step."""
        real = Steps(*(column[:, None] for column in self.real))
        return self.model.observe(real.readings, real.action, real.first)[:, 0]

    @cached_property
    def imagined(self) -> Future:
        """Under the real actions."""
        return self.model.imagine(self.latents[self.starts], self.real.action[self.future])

    @cached_property
    def dreamed(self) -> Future:
        """With the policy acting on what it imagines."""
        return self.model.dream(self.latents[self.starts], len(self.steps))

    @cached_property
    def foreseen(self) -> Future:
        """[1, N, ...], each step imagined from the one before. Meaningless at first steps."""
        return self.model.imagine(np.roll(self.latents, 1, 0), self.real.action[None])

    @cached_property
    def model_errors(self) -> Any:
        """[H, B, P]"""
        return self.errors_of(self.imagined.latents)

    @cached_property
    def no_change_errors(self) -> Any:
        """[H, B, P], of guessing that all stays as it was at the branch point."""
        last_seen = self.real.readings[self.starts]
        return self.masked(np.stack([self._errors(last_seen, steps) for steps in self.future]))

    @cached_property
    def floor_errors(self) -> Any:
        """[H, B, P], of decoding a step that the model has seen."""
        return self.masked(self._errors_at_each_step(self.latents)[self.future])

    @cached_property
    def one_step_errors(self) -> Any:
        """[N, P]"""
        errors = self._errors_at_each_step(self.foreseen.latents[0])
        return np.where(self.age[:, None] > 0, errors, np.nan)

    def errors_of(self, latents: Floats) -> Any:
        """Latents [h, B, L] of the first h steps after the branch points -> [h, B, P]."""
        pairs = zip(latents, self.future, strict=False)
        return self.masked(np.stack([self._errors(self.model.decode(x), at) for x, at in pairs]))

    def masked(self, x: Any) -> Any:
        """[h, B, ...] with NaN where the real episode has ended."""
        return np.where(self.valid[: len(x)].T, x.T, np.nan).T

    def _errors_at_each_step(self, latents: Floats) -> Any:
        size = len(self.starts)  # Decoded images are too large to hold all at once.
        chunks = (slice(start, start + size) for start in range(0, len(latents), size))
        return np.concatenate([self._errors(self.model.decode(latents[at]), at) for at in chunks])

    def column_errors(self, readings: Floats, steps: Any) -> Any:
        """Guesses [n, R] of these real steps -> [n, C]."""
        return self._misses(readings, self.real.readings[steps]) / self.units

    def _errors(self, readings: Floats, steps: Any) -> Any:
        errors = self.column_errors(readings, steps)
        pools = [errors[:, self.varying]]
        for columns in self.groups.values():
            pools += [errors[:, columns], errors[:, columns] * self.units[columns]]
        return np.column_stack([each.mean(1) for each in pools])

    def pool(self, errors: Any, group: str | None = None, raw: bool = False) -> Any:
        """[..., P] -> [...], the mean over all that varies or a group, maybe in `raw` units."""
        return errors[..., 0 if group is None else 1 + 2 * list(self.groups).index(group) + raw]

    def _misses(self, guess: Floats, truth: Floats) -> Any:
        """An action mask is not predicted, so its columns stay at 0."""
        columns = misses(self.spec, guess, truth)
        columns[..., self.spec.mask] = 0
        return columns

    @cached_property
    def _spread(self) -> Any:
        readings = self.real.readings
        average = readings.mean(0, np.float64).astype(np.float32)
        chunks = np.array_split(readings, -(-len(readings) // _BRANCHES))
        spread = sum(self._misses(x, average).sum(0) for x in chunks) / len(readings)
        return np.where(spread > 1e-6 * self._misses(average, 0 * average), spread, 0)

    @cached_property
    def units(self) -> Any:
        """[C], an error of 1 in each reading's own units."""
        return np.where(self._spread > 0, self._spread, 1)

    @cached_property
    def varying(self) -> list[int]:
        """The columns that count. Constants do not, unless nothing changes at all."""
        return np.flatnonzero(self._spread).tolist() or list(range(len(self._spread)))

    def numbers_in(self, latents: Floats) -> Floats:
        """[H, B, L] -> the readings [H, B, ...] that are no pixels."""
        return np.stack([self.model.decode(x)[:, : self.spec.numbers].copy() for x in latents])

    @cached_property
    def names(self) -> list[str]:
        """Of the columns."""
        names = [name for _, name in self.labels]
        if body := self.body:
            names = [body.name(x) if x else own for x, own in zip(body.sources, names, strict=True)]
        return (
            names + ["mask"] * (self.spec.numbers - len(names)) + ["image"] * bool(self.spec.image)
        )

    @cached_property
    def groups(self) -> dict[str, list[int]]:
        """Columns by body part and kind, and otherwise by observation key, or one by one."""
        groups: dict[str, list[int]] = {}
        if body := self.body:
            groups |= {part: body.readings(*POSITIONS, part=part) for part in body.parts}
            groups |= {"positions": body.readings(*POSITIONS), "velocities": body.readings("qvel")}
            groups |= {name: body.readings(field) for name, field in _OTHER_QUANTITIES.items()}
        one_by_one = not body and len({key for key, _ in self.labels}) == 1
        one_by_one &= len(self.labels) <= _MOST_PANELS
        for column, (key, name) in enumerate(self.labels):
            if not (body and body.sources[column]):
                group = name if one_by_one else f"rest of {key}" if body else key
                groups.setdefault(group, []).append(column)
        if self.spec.image:
            groups["image"] = [self.spec.numbers]
        groups = {name: sorted({*columns} & {*self.varying}) for name, columns in groups.items()}
        return {name: columns for name, columns in groups.items() if columns}
