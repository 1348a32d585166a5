"""Training each member on its own error over long runs, until unseen rows stop gaining."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from minidreamer.autograd import Tensor, grad
from minidreamer.compiler import jit
from minidreamer.plant.calibration import EDGES, as_if_unseen, calibrate
from minidreamer.plant.model import Plant
from minidreamer.plant.record import Array, Record, Rows
from minidreamer.plant.soap import Soap

_CHUNK = 16  # steps that are compiled. A longer run goes through them in turn.
_WARMUP, _CUTS, _CUT = 30, 2, 4.0  # The rate is divided by 4, twice; a third time ends it.
_RATE, _AVERAGING = 0.015, 0.02  # The weights that are judged are an average of recent ones.
_CHECK_EVERY, _PATIENCE = 100, 200  # updates
_LEAST_GAIN = 0.01  # of the validation error, within that patience
_RUNS = 32  # in an update, or half as many long ones
_NEAR_FIRST = 0.4  # The error h steps ahead counts as h to the minus this.
_BLOCK, _FOLD = 2048, 20_000  # the most rows in one block, and in all, that a member leaves out
_CHECKED = 256  # runs
_NEAR_BINS = 6  # of horizons, in which a short past is calibrated
_SHORTENED, _SHORT_WEIGHT = 8, 0.3  # One past in eight is cut short, and counts for less.
_HUBER = 2.0  # usual errors, past which an error counts as its size and not its square
_NEGLIGIBLE = 1e-3  # deviations of a reading


@dataclass
class Progress:
    updates: int = 0
    cuts: int = 0
    record: float = math.inf  # the validation error that is to be beaten
    gained_at: int = 0


class Fit:
    """Each member leaves out its own blocks of the record, and keeps its best weights on those."""

    def __init__(self, plant: Plant, record: Record, seed: int) -> None:
        self._plant, self._record, self._seed = plant, plant.scaled(record), seed
        self._judged = Plant.from_weights(plant.weights())  # with other weights in turn
        network, members = plant.network, plant.network.members
        self._parameters = network.parameters()  # the encoder's come first
        self._optimizers = [Soap(parameter.shape) for parameter in self._parameters]
        self._steps = -(-plant.horizon // _CHUNK) * _CHUNK
        self._by_horizon = np.arange(1, self._steps + 1, dtype=np.float32) ** -_NEAR_FIRST
        self._folds = max(members, len(record) // _FOLD)
        self._block = min(-(-len(record) // self._folds), _BLOCK)
        self._starts = np.flatnonzero(record.remaining).astype(np.int32)
        judging = self._starts[self._fold(self._starts + 1) < members]
        whole = judging[record.age[judging] >= plant.layout.width - 1]
        self._judging = whole if len(whole) > len(judging) / 4 else judging
        self._encode, self._roll = jit(network.encode), jit(network.roll)
        self._chunk_gradients = jit(self._back_through_chunk)
        self._encoder_gradients = jit(self._back_through_encoder)
        self.progress = Progress()
        self._average = [parameter.numpy() for parameter in self._parameters]
        self._best = [parameter.numpy() for parameter in self._parameters]
        self._running = {
            "errors": np.full((self._steps, members, plant.layout.readings), 0.3, np.float32),
            "norms": np.full(members, np.inf),
            "best": np.full(members, np.inf),
        }
        self._finished: Plant | None = None

    @property
    def parameter_count(self) -> int:
        return sum(parameter.size for parameter in self._parameters)

    @property
    def is_done(self) -> bool:
        return self.progress.cuts > _CUTS

    @property
    def metrics(self) -> dict[str, float]:
        return {"loss/world": float(self._running["errors"].mean()), "rate": self._rate}

    @property
    def _rate(self) -> float:
        return (
            _RATE * min(self.progress.updates / _WARMUP, 1) / _CUT ** min(self.progress.cuts, _CUTS)
        )

    def _fold(self, rows: Any) -> Any:
        return rows // self._block % self._folds

    def _unseen(self, rows: Rows) -> Any:
        """[...] -> [..., M], which member leaves each row out."""
        return self._fold(rows)[..., None] == np.arange(self._plant.network.members)

    def update(self) -> None:
        self.progress.updates += 1
        count, running = self.progress.updates, self._running
        gradients = self._gradients(np.random.default_rng([self._seed, count]))
        norms = np.sqrt(sum(np.square(g, dtype=float).sum((1, 2)) for g in gradients))
        # A run near a tipping point has a huge gradient, which would swamp the optimiser's memory.
        sane, usual = np.isfinite(norms) & (norms > 0), running["norms"]
        kept = np.where(sane, np.minimum(norms, 2 * usual), usual)
        shrink = np.float32(np.divide(kept, norms, where=sane, out=np.zeros_like(kept)))
        running["norms"] = np.where(np.isfinite(usual), 0.95 * usual + 0.05 * kept, kept)
        for parameter, optimizer, gradient, average in zip(
            self._parameters, self._optimizers, gradients, self._average, strict=True
        ):
            gradient = (gradient if sane.all() else np.nan_to_num(gradient)) * shrink[:, None, None]
            value = parameter.numpy() - np.float32(self._rate) * optimizer.direction(
                gradient, count
            )
            parameter.assign(value)
            average += (value - average) * max(_AVERAGING, 5 / (count + 4))
        if count % _CHECK_EVERY == 0:
            self._check()

    def _gradients(self, rng: np.random.Generator) -> list[Array]:
        plant, record, errors = self._plant, self._record, self._running["errors"]
        moments = rng.choice(self._starts, _RUNS if self._steps <= 64 else _RUNS // 2)
        past, (rows, real) = (
            record.past(moments, plant.layout.width),
            record.future(moments, self._steps),
        )
        past.known[::_SHORTENED] = np.minimum(past.known[::_SHORTENED], rng.choice(plant.histories))
        features, truth = plant.features(past), record.readings[rows]
        inputs, _ = plant.layout.drive(plant.layout.waiting(features), record.actions[rows - 1])
        weights = np.float32(real[..., None] & ~self._unseen(rows))
        weights[:, past.known < plant.layout.window] *= _SHORT_WEIGHT
        # Each horizon and reading counts in units of its usual error, as in a likelihood.
        units = 1 / (_HUBER * (errors + _NEGLIGIBLE / 10))

        chunks = [slice(start, start + _CHUNK) for start in range(0, self._steps, _CHUNK)]
        states = [self._encode(features).numpy()]
        for chunk in chunks[:-1]:
            states.append(self._roll(states[-1], inputs[chunk])[1].numpy())
        pull, totals, misses = np.zeros_like(states[0]), list[Array](), np.empty_like(errors)
        for chunk, state in zip(chunks[::-1], states[::-1], strict=True):
            arrays = (x[chunk] for x in (inputs, truth, weights, units, self._by_horizon))
            pull, missed, *parts = (x.numpy() for x in self._chunk_gradients(state, pull, *arrays))
            misses[chunk] = missed
            totals = [a + b for a, b in zip(totals, parts, strict=True)] if totals else parts
        counts = weights.sum(1)[..., None]
        seen = (counts > 0) & np.isfinite(misses)
        rate = max(0.05, 1 / self.progress.updates)
        errors += np.where(seen, misses / np.maximum(counts, 1e-9) - errors, 0) * rate
        return [x.numpy() for x in self._encoder_gradients(features, pull)] + totals

    def _back_through_chunk(
        self,
        state: Tensor,
        pull: Tensor,
        inputs: Tensor,
        truth: Tensor,
        weights: Tensor,
        units: Tensor,
        by_horizon: Tensor,
    ) -> list[Tensor]:
        """Given the gradient of later losses at the chunk's last state, that at its first.

        Then the chunk's summed errors [H, M, R], and the gradients of all but the encoder.
        """
        network, (low, high) = self._plant.network, map(Tensor, self._plant.facts.rails)
        readings, last = network.roll(state, inputs)
        truth, weights = truth[:, :, None], weights[..., None]
        # A sensor at its limit only says that the truth is there or beyond.
        agree = (truth >= high) * (readings > high) + (truth <= low) * (readings < low)
        error = (readings - truth) * (1 - agree)
        losses = (1 + (error * units[:, None]).square()).sqrt() * weights
        loss = (losses * by_horizon[:, None, None, None]).sum() + (last * pull).sum()
        later = network.dynamics.parameters() + network.decoder.parameters()
        first, *gradients = grad(loss, [state, *later])
        return [first, (abs(error) * weights).sum(1), *gradients]

    def _back_through_encoder(self, features: Tensor, pull: Tensor) -> list[Tensor]:
        network = self._plant.network
        return grad((network.encode(features) * pull).sum(), network.encoder.parameters())

    def _runs(self, weights: list[Array], count: int, steps: int, known: int) -> tuple[Any, ...]:
        """Of fixed moments: the members' paths, what came, and who saw neither it nor its start."""
        plant, record = self._judged, self._record
        for parameter, value in zip(plant.network.parameters(), weights, strict=True):
            parameter.assign(value)
        moments = self._judging[np.linspace(0, len(self._judging) - 1, count, dtype=int)]
        past, (rows, real) = record.past(moments, plant.layout.width), record.future(moments, steps)
        latents = plant.start(past._replace(known=np.minimum(past.known, known)))
        paths, _ = plant.run(latents, record.actions[rows - 1])
        unseen = self._unseen(rows) & self._unseen(moments + 1) & real[..., None]
        return paths, record.readings[rows], unseen

    def _errors(self, weights: list[Array]) -> Any:
        """[M], on rows left out: a geometric mean over horizons and readings."""
        paths, truth, unseen = self._runs(weights, _CHECKED, self._steps, self._plant.layout.width)
        counts = unseen.sum(1)
        means = (abs(paths - truth[:, :, None]) * unseen[..., None]).sum(1) / np.maximum(counts, 1)[
            ..., None
        ]
        logs, shares = (
            np.log(means + _NEGLIGIBLE).mean(-1),
            counts * self._by_horizon[:, None] ** 0.5,
        )
        return np.exp((logs * shares).sum(0) / np.maximum(shares.sum(0), 1e-9))

    def _check(self) -> None:
        progress, errors = self.progress, self._errors(self._average)
        better = errors <= self._running["best"]
        self._running["best"][better], self._finished = errors[better], None
        for best, average in zip(self._best, self._average, strict=True):
            best[better] = average[better]
        if (error := self.validation_error) < (1 - _LEAST_GAIN) * progress.record:
            progress.record, progress.gained_at = error, progress.updates
        elif progress.updates - progress.gained_at >= _PATIENCE:
            progress.cuts, progress.gained_at = progress.cuts + 1, progress.updates

    @property
    def validation_error(self) -> float:
        """Of the best weights, in deviations of the readings."""
        errors = self._running["best"]
        return float(
            np.exp(np.log(errors if np.isfinite(errors).all() else self._errors(self._kept)).mean())
        )

    @property
    def _kept(self) -> list[Array]:
        return self._best if self.progress.updates >= _CHECK_EVERY else self._average

    def result(self) -> Plant:
        """The best weights so far, calibrated. It is one object, which later calls change."""
        if not self._finished or self.progress.updates < _CHECK_EVERY:
            plant = self._finished = self._judged
            steps = min(int(EDGES[-1]), self._block, int(self._record.lengths.max()) - 1)
            *short, whole = plant.histories.tolist()
            full = self._calibration(steps, whole)
            tables = [self._calibration(min(steps, int(EDGES[_NEAR_BINS])), rows) for rows in short]
            for table in tables:  # Further on, they are as unsure as they were, or as a full past.
                wider = (table.prod(1) > full.prod(1))[:, None]
                table[_NEAR_BINS:] = np.where(wider, table, full)[_NEAR_BINS:]
            plant.calibration = np.array([*tables, full])
        return self._finished

    def _calibration(self, steps: int, known: int) -> Array:
        count = int(np.clip(2**21 // (steps * self._plant.layout.readings), 64, 2 * _CHECKED))
        paths, truth, unseen = self._runs(self._kept, count, steps, known)
        return calibrate(*as_if_unseen(paths, truth, unseen), unseen.any(2), len(self._record))

    def state(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Arrays and facts: all that it takes to go on as if never stopped."""
        arrays = {f"running.{name}": x for name, x in self._running.items()}
        for at, optimizer in enumerate(self._optimizers):
            own = {"value": self._parameters[at].numpy(), "average": self._average[at]}
            own |= {"best": self._best[at], **optimizer.arrays}
            arrays |= {f"{at}.{name}": x for name, x in own.items()}
        return arrays, asdict(self.progress)

    def load(self, arrays: Mapping[str, Any], facts: Mapping[str, Any]) -> None:
        for name, array in self.state()[0].items():
            array[...] = arrays[name]
        for at, parameter in enumerate(self._parameters):
            parameter.assign(arrays[f"{at}.value"])
        self.progress, self._finished = Progress(**facts), None
