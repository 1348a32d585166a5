"""An agent's world model or a log's plant, as `predict`, a controller and `as_env` use either."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from minidreamer.agent.foresight import Foresight
from minidreamer.envs.spaces import Floats
from minidreamer.plant import Plant, Record
from minidreamer.plant.calibration import calibrate, consensus, deviation
from minidreamer.plant.record import Past

_CALIBRATING_RUNS, _CALIBRATING_STEPS, _CONTEXT = 128, 128, 8
_MOST_VALUES = 2**22  # of the readings of those runs


class Belief(NamedTuple):
    """What a model makes of the steps so far."""

    latent: Floats  # [L]
    readings: Floats  # [n + 1, R], the last few
    actions: Floats  # [n, A]


class Forecast(NamedTuple):
    """The best guess for each of B plans."""

    readings: Floats  # [H, B, R]
    rewards: Floats  # [H, B]
    continues: Floats  # [H, B]
    latents: Floats  # [B, L], at the end
    std: Callable[[], Floats]  # -> [H, B, R]


class Model(Protocol):
    history: int  # the readings that it needs to have seen to be at its best

    @property
    def horizon(self) -> int:
        """The steps within which actions show their effect."""

    @property
    def fence(self) -> Floats | None:
        """[3, R]: the least and most that it knows of, and each reading's deviation."""

    def observe(self, readings: Floats, actions: Floats, since: Belief | None = None) -> Belief:
        """Readings [n + 1, R] and actions [n, A]; or `since` a belief, as many of each."""

    def forecast(self, belief: Belief, plans: Floats) -> Forecast:
        """Under plans [H, B, A]."""

    def apart(self, belief: Belief) -> Floats:
        """[S], the state of every member."""

    def paths(self, state: Floats, plans: Floats, drift: Floats) -> tuple[Floats, Floats]:
        """Each member's readings [H, B, M, R], and states [B, S]. `drift` is added at each step."""


class PlantModel:
    def __init__(self, plant: Plant) -> None:
        self._plant, self.history = plant, plant.layout.width
        self.fence: Floats | None = np.vstack([plant.facts.extremes, plant.facts.readings[1]])

    @cached_property
    def horizon(self) -> int:
        return self._plant.response_time()

    def observe(self, readings: Floats, actions: Floats, since: Belief | None = None) -> Belief:
        if since:
            readings, actions = (
                np.vstack([since.readings, readings]),
                np.vstack([since.actions, actions]),
            )
        readings = readings[-self.history :]
        actions = actions[len(actions) + 1 - len(readings) :]
        return Belief(self._plant.see(readings, actions), readings, actions)

    def forecast(self, belief: Belief, plans: Floats) -> Forecast:
        plant, (mean, unit) = self._plant, self._plant.facts.readings
        paths, ends = self._run(belief.latent, plans)
        known = np.full(plans.shape[1], len(belief.readings))
        nothing = np.zeros(plans.shape[:2], np.float32)
        readings = consensus(paths) * unit + mean
        return Forecast(
            readings, nothing, nothing + 1, ends, lambda: plant.std(paths, known) * unit
        )

    def apart(self, belief: Belief) -> Floats:
        return belief.latent

    def paths(self, state: Floats, plans: Floats, drift: Floats) -> tuple[Floats, Floats]:
        (paths, ends), (mean, unit) = self._run(state, plans, drift), self._plant.facts.readings
        return paths * unit + mean, ends

    def _run(self, latent: Floats, plans: Floats, drift: Floats | None = None) -> tuple[Any, Any]:
        mean, unit = self._plant.facts.actions
        return self._plant.run(latent[None].repeat(plans.shape[1], 0), (plans - mean) / unit, drift)


class AgentModel:
    """Its spread comes from sampled paths, and is calibrated on `stored` steps if it has any."""

    history, horizon = 2, 16

    def __init__(self, foresight: Foresight, stored: Callable[[], Record | None]) -> None:
        self._foresight, self._stored = foresight, stored

    @cached_property
    def fence(self) -> Floats | None:
        """It has seen more than the newest steps, so they give only the deviations."""
        if not (record := self._stored()):
            return None
        unit = np.where((std := record.readings.std(0)) > 0, std, 1)
        return np.array([np.full_like(unit, -1e20), np.full_like(unit, 1e20), unit])

    def observe(self, readings: Floats, actions: Floats, since: Belief | None = None) -> Belief:
        first = np.zeros((len(readings), 1), np.float32)
        if not since:
            first[0], actions = 1, np.pad(actions, [(1, 0), (0, 0)])
        latent = since.latent[None] if since else None
        latents = self._foresight.observe(readings[:, None], actions[:, None], first, latent)
        return Belief(latents[-1, 0], readings[-1:], actions[:0])

    def forecast(self, belief: Belief, plans: Floats) -> Forecast:
        return self._forecast(belief.latent[None].repeat(plans.shape[1], 0), plans)

    def predict(self, past: Past, plans: Floats) -> tuple[Floats, Callable[[], Floats]]:
        """From each of B pasts, under its own plan."""
        future = self._forecast(self._starts(past), plans)
        return future.readings, future.std

    def _starts(self, past: Past) -> Floats:
        readings = past.readings.swapaxes(0, 1)
        first = np.arange(len(readings), 0, -1)[:, None] >= past.known
        previous = np.pad(past.actions, [(0, 0), (1, 0), (0, 0)]).swapaxes(0, 1) * ~first[..., None]
        return np.asarray(self._foresight.observe(readings, previous, np.float32(first))[-1])

    def _forecast(self, starts: Floats, plans: Floats) -> Forecast:
        latents, rewards, continues = self._foresight.imagine(starts, plans)

        def std() -> Floats:
            spread = self._spread(starts, plans)
            if self._table is None:
                return spread
            # Steps that it may have trained on flatter it, so they narrow the band only halfway.
            found = deviation(self._table[None], 0, spread)
            return np.asarray(np.sqrt(found * np.maximum(found, spread)))

        return Forecast(self._foresight.decode(latents), rewards, continues, latents[-1], std)

    def apart(self, belief: Belief) -> Floats:
        return np.tile(belief.latent, self._foresight.members)

    def paths(self, state: Floats, plans: Floats, drift: Floats) -> tuple[Floats, Floats]:
        model, (steps, count, _) = self._foresight, plans.shape
        starts, drift = (np.tile(x.reshape(model.members, -1), (count, 1)) for x in (state, drift))
        latents = model.imagine(starts, plans.repeat(model.members, 1), apart=True, drift=drift)[0]
        readings = model.decode(latents).reshape(steps, count, model.members, -1)
        return readings, latents[-1].reshape(count, -1)

    def _spread(self, starts: Floats, plans: Floats) -> Floats:
        """A few plans at a time, since each is sampled many times."""
        groups = (slice(at, at + 8) for at in range(0, len(starts), 8))
        return np.hstack([self._foresight.spread(starts[at], plans[:, at]) for at in groups])

    @cached_property
    def _table(self) -> Floats | None:
        if not (record := self._stored()):
            return None
        context = min(_CONTEXT, record.reach // 2)
        steps = min(_CALIBRATING_STEPS, record.reach - context)
        count = np.clip(_MOST_VALUES // (steps * record.readings.shape[1]), 8, _CALIBRATING_RUNS)
        # A good policy mostly rests, and a band that fits its rests is too narrow for its moves.
        moments = record.moments(context, 1, 20 * count)
        change = abs(record.readings[moments + 1] - record.readings[moments])
        lively = np.cumsum((change / (change.mean(0) + 1e-12)).mean(1) + 1e-3)
        moments = moments[np.searchsorted(lively, (np.arange(count) + 0.5) / count * lively[-1])]
        past, (rows, real) = record.past(moments, context + 1), record.future(moments, steps)
        starts, plans = self._starts(past), record.actions[rows - 1]
        errors = self._forecast(starts, plans).readings - record.readings[rows]
        return calibrate(abs(errors), self._spread(starts, plans), real, len(record))
