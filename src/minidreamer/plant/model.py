"""The fitted model: what it makes of a past, and where it goes from there."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from minidreamer.compiler import jit
from minidreamer.plant.calibration import consensus, deviation
from minidreamer.plant.layout import SAMPLE, Layout, choose_layout
from minidreamer.plant.linear import Linear, fit_linear
from minidreamer.plant.network import Network
from minidreamer.plant.record import Array, Past, Record

MEMBERS = 6
_SPARE_STATES = 4
_LEAST_HORIZON, _MOST_HORIZON = 64, 256
_BATCHES, _STRIDE = (1, 32, 256), 8  # the sizes that are compiled
_RESPONSE_TIMES = (24, 48, 96, 192)


class Facts(NamedTuple):
    """What is worked out from the log once, before any update."""

    extremes: Array  # [2, R], the least and greatest readings
    sizes: Any  # the window, the states, a hidden layer's width, the steps of a training run
    delays: Any  # [A]
    readings: Array  # [2, R], their mean and deviation. All below is in these units.
    actions: Array  # [2, A]
    rails: Array  # [2, R], the least and most that a sensor can show
    centre: Any  # [F], of the features
    covariance: Any  # [F, F]


class Plant:
    """Arrays have time first, and are in raw units unless they come from `scaled`."""

    def __init__(self, facts: Facts, linear: Linear, seed: int = 0) -> None:
        window, states, hidden, self.horizon = map(int, facts.sizes)
        self.facts, self.linear = facts, linear
        sizes = facts.readings.shape[1], facts.actions.shape[1]
        self.layout = layout = Layout(*sizes, window, facts.delays.tolist())
        self.network = Network(layout, states, hidden, MEMBERS, np.random.default_rng(seed))
        self.histories = np.unique(np.minimum(np.int_(1.5 ** np.arange(16)), layout.width))
        self.calibration: Any = np.zeros(0)  # see `calibration.py`
        self._encode, self._roll = jit(self.network.encode), jit(self.network.roll)
        self._filler = functools.cache(self._make_filler)

    @classmethod
    def begun(cls, record: Record, seed: int) -> Self:
        """Sized for a record, and as good as a linear model of it."""
        readings, actions = _moments(record.readings), _moments(record.actions)
        scaled = _scaled(record, readings, actions)
        layout, horizon = choose_layout(scaled), _horizon(scaled)
        linear, change = fit_linear(scaled, layout, horizon)
        moments = scaled.moments(layout.width - 1, 0, SAMPLE)
        features = np.float64(layout.flatten(scaled.past(moments, layout.width)))
        states = len(change) + _SPARE_STATES
        hidden = 128 if states > 40 else 64 if states > 16 or len(record) > 20_000 else 32
        facts = Facts(
            np.array([record.readings.min(0), record.readings.max(0)]),
            np.array([layout.window, states, hidden, horizon]),
            np.array(layout.delays),
            readings,
            actions,
            _rails(scaled.readings),
            features.mean(0),
            np.atleast_2d(np.cov(features.T, bias=True)),
        )
        plant = cls(facts, linear, seed)
        plant.network.start_from(linear, change, np.random.default_rng([seed, 1]))
        plant.network.sieve.assign(
            np.pad(layout.sieve(features), (0, 1)) + np.diag([0] * layout.features + [1])
        )
        return plant

    @classmethod
    def from_weights(cls, weights: Mapping[str, Any], seed: int = 0) -> Self:
        facts = Facts(*(weights[f"facts.{name}"] for name in Facts._fields))
        plant = cls(facts, Linear(*(weights[f"linear.{name}"] for name in Linear._fields)), seed)
        plant.calibration = weights["calibration"]
        for name, variable in plant.network.variables().items():
            variable.assign(weights[name])
        return plant

    def weights(self) -> dict[str, Any]:
        weights = {name: x.numpy() for name, x in self.network.variables().items()}
        weights |= {f"facts.{name}": x for name, x in self.facts._asdict().items()}
        weights |= {f"linear.{name}": x for name, x in self.linear._asdict().items()}
        return weights | {"calibration": self.calibration}

    def scaled(self, record: Record) -> Record:
        return _scaled(record, self.facts.readings, self.facts.actions)

    def features(self, past: Past) -> Array:
        """A scaled past -> [B, F + 1]. What it lacks is guessed; the last entry says how much."""
        features, width = self.layout.flatten(past), self.layout.width
        known = self.histories[self._history(past.known)]
        for rows in np.unique(known[known < width]):
            at, (seen, filler, ages) = known == rows, self._filler(int(rows))
            guess = self.facts.centre + (features[at] - self.facts.centre)[:, seen] @ filler
            features[at] = np.where(ages < past.known[at, None], features[at], guess)
        return np.column_stack([features, np.float32(np.log(width / known) / np.log(width + 1))])

    def _history(self, known: Any) -> Any:
        """The longest of the `histories` that so many rows fill."""
        return np.searchsorted(self.histories, known, "right") - 1

    def _make_filler(self, rows: int) -> tuple[Any, Any, Any]:
        """The regression of all features on those of the last `rows` rows."""
        ages, covariance = self.layout.ages(), self.facts.covariance
        seen = ages < rows
        among = covariance[seen][:, seen] + 1e-6 * np.eye(seen.sum())
        return seen, np.linalg.solve(among, covariance[seen]), ages

    def see(self, readings: Array, actions: Array) -> Array:
        """Raw readings [n + 1, R], as many as matter, and the actions [n, A] -> a latent [L]."""
        record = self.scaled(Record(readings, np.pad(actions, [(0, 1), (0, 0)]), [len(readings)]))
        (latent,) = self.start(record.past(np.array([len(actions)]), self.layout.width))
        return np.asarray(latent)

    def start(self, past: Past) -> Array:
        """A scaled past -> latents [B, L]: each member's state, then the actions that wait."""
        return self._latents(self.features(past))

    def _latents(self, features: Array) -> Array:
        (states,) = _in_batches(lambda x: [self._encode(x).numpy()], features)
        return np.hstack([states.reshape(len(states), -1), self.layout.waiting(features)])

    def run(
        self, latents: Array, actions: Array, drift: Array | None = None
    ) -> tuple[Array, Array]:
        """Scaled actions [H, B, A] -> each member's scaled readings [H, B, M, R], and the latents.

        `drift` [L] is added to the latents at each step.
        """
        shape = self.network.members, self.network.states
        size = shape[0] * shape[1]
        inputs, waiting = self.layout.drive(latents[:, size:], actions)
        pushed = np.zeros(shape, np.float32) if drift is None else drift[:size].reshape(shape)

        def roll(state: Any, inputs: Array) -> list[Array]:
            inputs, parts, start = inputs.swapaxes(0, 1), [], 0
            while left := len(inputs) - start:
                stop = start + (_STRIDE if left >= _STRIDE else 1)
                readings, state = self._roll(state, inputs[start:stop], pushed)
                parts.append(readings.numpy())
                start = stop
            return [np.concatenate(parts).swapaxes(0, 1), state.numpy()]

        states = latents[:, :size].reshape(-1, *shape)
        readings, states = _in_batches(roll, states, inputs.swapaxes(0, 1))
        readings = readings.swapaxes(0, 1)
        if np.isfinite(self.facts.rails).any():
            readings = readings.clip(*self.facts.rails)
        return readings, np.hstack([states.reshape(len(states), -1), waiting])

    def std(self, paths: Array, known: Any) -> Array:
        """Of the consensus of paths [H, B, M, R], from pasts of `known` [B] rows."""
        return deviation(self.calibration, self._history(known), paths.std(2))

    def response_time(self) -> int:
        """Steps within which each held action clearly moves some reading, delays included.

        No more than that, since long plans on an unstable plant are hard to search.
        """
        count, delay = self.layout.actions, max(self.layout.delays)
        features = np.array([[*self.facts.centre, 0]] * 2 * count, np.float32)
        held = np.vstack([np.eye(count), -np.eye(count)], dtype=np.float32) * 1.5
        plans = np.array([held] * (delay + _RESPONSE_TIMES[-1]))
        up, down = np.split(consensus(self.run(self._latents(features), plans)[0]), 2, 1)
        moved = np.maximum.accumulate(abs(up - down).max(2))[delay:]
        enough = np.where(moved[-1] > 0.3, np.minimum(moved[-1] / 2, 1), 0)
        steps = next(x for x in _RESPONSE_TIMES if (moved[x - 1] >= enough).all())
        return steps + -(-delay // _STRIDE) * _STRIDE

    def run_linear(self, past: Past, actions: Array) -> Array:
        """A scaled past and scaled actions [H, B, A] -> the linear model's readings [H, B, R]."""
        features = self.features(past)[:, :-1]
        inputs, _ = self.layout.drive(self.layout.waiting(features), actions)
        return np.asarray(self.linear.run(features, inputs), np.float32)


def _in_batches(function: Callable[..., list[Array]], *arrays: Array) -> list[Array]:
    """Over the first axis, which is padded to one of a few sizes."""
    count = len(arrays[0])
    size = next((size for size in _BATCHES if size >= count), _BATCHES[-1])
    if size == count:
        return function(*arrays)
    batches = np.minimum(np.arange(-(-count // size) * size), count - 1).reshape(-1, size)
    results = [function(*(x[rows] for x in arrays)) for rows in batches]
    return [np.concatenate(parts)[:count] for parts in zip(*results, strict=True)]


def _moments(columns: Array) -> Array:
    sample = np.float64(columns[:: len(columns) // 200_000 + 1])
    deviation = sample.std(0)
    return np.array([sample.mean(0), np.where(deviation > 0, deviation, 1)], np.float32)


def _scaled(record: Record, readings: Array, actions: Array) -> Record:
    columns = [record.readings - readings[0], record.actions - actions[0]]
    columns[0] /= readings[1]
    columns[1] /= actions[1]
    return Record(columns[0], columns[1], record.lengths)


def _rails(readings: Array) -> Array:
    """An extreme value that a reading shows far more often than its neighbour is a limit."""
    rails = np.repeat(np.float32([[-np.inf], [np.inf]]), readings.shape[1], 1)
    for column, values in enumerate(readings[:: len(readings) // 200_000 + 1].T):
        levels, counts = np.unique(values, return_counts=True)
        for side, order in enumerate((1, -1)):
            first, *others = counts[::order][:4]
            if first >= max(8, len(values) / 200, 4 * max(others, default=0)):
                rails[side, column] = levels[::order][0]
    return rails


def _horizon(record: Record) -> int:
    """Four times as long as the slowest reading takes to forget where it was."""
    horizon = _LEAST_HORIZON
    while horizon < _MOST_HORIZON and len(moments := record.moments(0, horizon // 3, SAMPLE)):
        change = record.readings[moments + horizon // 3] - record.readings[moments]
        squares = np.square(change).mean(0)
        if horizon * 4 > len(record) or (squares[squares > 0] > 1).all():
            break
        horizon *= 2
    return min(horizon, record.reach)
