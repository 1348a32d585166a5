"""Model-predictive control toward any cost."""

from collections.abc import Callable
from typing import Any

import numpy as np

from minidreamer.common.errors import UserError
from minidreamer.envs import Interface
from minidreamer.envs.spaces import Floats
from minidreamer.trained.coding import actions_of, observations_of
from minidreamer.trained.models import Belief, Model

type Cost = Callable[[Any, Any], Any]

_CANDIDATES, _ELITES = 32, 4
_FIRST_ROUNDS = 8  # times the usual, while there is no plan to go on from
_SHAPES = 512  # of changes to a plan, drawn once
_FORGETTING = 0.07  # the share of each step's surprise that joins the estimated disturbance
_MARGIN, _TOLERANCE = 0.1, 0.02  # of the logged range, and of a reading's deviation
_WEIGHT = 10  # of one deviation of doubt, in spans of the candidates' costs
_GROWTH = 1.5  # Disagreement that grows no faster from step to step is old, and says nothing new.
_LONGEST, _MOST_ROUNDS = 1024, 1000


class Controller:
    """Call it with each observation, and `reset` it before each episode.

    Each round tries changes of every size to the last plan in all members of the model, and keeps
    the best. A plan's score is the cost along the members' mean, plus `caution` times its doubt.

    What the model keeps getting wrong one step ahead is taken as a constant disturbance of its
    state and its readings. At rest it then predicts just what is seen, so no offset is left.
    """

    def __init__(
        self,
        model: Model,
        interface: Interface,
        repeat: int,
        cost: Cost,
        horizon: int | None,
        rounds: int,
        caution: float,
        seed: int,
    ) -> None:
        horizon = model.horizon if horizon is None else horizon
        if not (1 <= horizon <= _LONGEST and 1 <= rounds <= _MOST_ROUNDS and 0 <= caution < np.inf):
            raise UserError(
                f"A controller takes a horizon from 1 to {_LONGEST}, rounds from 1 to "
                f"{_MOST_ROUNDS} and a caution from 0; got {horizon}, {rounds} and {caution}."
            )
        self._model, self._interface, self._repeat, self._cost = model, interface, repeat, cost
        self.horizon, self._rounds, self._caution, self._seed = horizon, rounds, caution, seed
        self.takes_mask, spec = interface.spec.masked, interface.spec
        self._shapes = _shapes(horizon, spec.actions, np.random.default_rng(seed))
        # Most changes are bold, and the rest reach down to the last digits of a steady action.
        sizes = np.r_[
            np.geomspace(2, 0.2, _CANDIDATES // 2), np.geomspace(0.2, 0.002, _CANDIDATES // 2)
        ]
        self._sizes = np.float32(sizes)[:, None].repeat(spec.actions, 1)
        self._sizes[:, spec.continuous :] = np.geomspace(3, 0.4, _CANDIDATES)[:, None]
        self.reset()
        self._warm_up()

    def reset(self) -> None:
        """Forget the episode so far, with its plan and its disturbance."""
        self._rng = np.random.default_rng(self._seed)
        self._belief: Belief | None = None
        self._plan = np.zeros((self.horizon, self._interface.spec.actions), np.float32)
        self._blend, self._seen, self._repeats_left = self._plan, 0, 0

    def _warm_up(self) -> None:
        """Compile now, and not in the first decision."""
        readings = np.zeros((1, self._interface.spec.readings), np.float32)
        state = self._model.apart(self._model.observe(readings, self._plan[:0]))
        for plans in (self._plan[:1, None], self._plan[:, None].repeat(_CANDIDATES, 1)):
            self._model.paths(state, plans, state * 0)

    def __call__(self, observation: Any, mask: Any = None) -> Any:
        """The action to take. It is assumed that the last one was taken."""
        if mask is not None and not self.takes_mask:
            raise UserError("This agent was trained with no action mask, so it cannot heed one.")
        interface = self._interface
        if not self._repeats_left or interface.forbids(self._command, observation, mask):
            readings = interface.observations.encode_finite(observation, mask)[None]
            self._take_in(readings)
            allowed = interface.mask_in(readings)
            for number in range(self._rounds * (1 if self._seen > 1 else _FIRST_ROUNDS)):
                self._improve(allowed, moved_on=not number)
            self._command: Any = interface.actions.decode(self._plan[:1])[0]
            self._repeats_left = self._repeat
        self._repeats_left -= 1
        return self._command

    def _take_in(self, readings: Floats) -> None:
        model, taken = self._model, self._plan[:1]
        self._belief = model.observe(readings, taken if self._belief else taken[:0], self._belief)
        state = model.apart(self._belief)
        if not self._seen:
            self._drift, self._offset = np.zeros_like(state), np.float32(0)
        elif self._seen >= min(model.history, 32):  # Before that, surprise is only ignorance.
            foreseen, (expected,) = model.paths(self._state, taken[None], self._drift)
            self._drift += _FORGETTING * (state - expected)
            self._offset += _FORGETTING * (readings - foreseen[0, 0] - self._offset)
        self._state: Floats = state
        self._seen += 1

    def _improve(self, allowed: Floats | None, moved_on: bool) -> None:
        last, blend = self._plan, self._blend
        plan, blend = (np.vstack([x[1:], x[-1:]]) if moved_on else x for x in (last, blend))
        changes = self._shapes[:, self._rng.integers(_SHAPES, size=_CANDIDATES)] * self._sizes
        changes[:, 1::2] = -changes[:, ::2]
        plans = plan[:, None] + changes
        plans[:, 0], plans[:, 1], plans[:, -1], plans[:, -2] = plan, blend, last, last[0]
        plans = self._legal(plans, allowed)
        order = self._scores(plans).argsort(kind="stable")
        self._plan, self._blend = plans[:, order[0]], plans[:, order[:_ELITES]].mean(1)

    def _legal(self, plans: Floats, allowed: Floats | None) -> Floats:
        """Within the bounds, with one choice in each block, and the first within the mask."""
        spec = self._interface.spec
        values, choices = np.split(plans, [spec.continuous], -1)
        values.clip(-1, 1, out=values)
        if allowed is not None:
            choices[0] -= 1e3 * (1 - allowed)
        for block in spec.blocks:
            part = choices[..., block]
            part[...] = np.arange(part.shape[-1]) == part.argmax(-1)[..., None]
        return plans

    def _scores(self, plans: Floats) -> Any:
        """[H, B, A] -> [B]"""
        paths = self._model.paths(self._state, plans, self._drift)[0] + self._offset
        # One plan cannot balance every member of an unstable plant, but it can their mean.
        readings = np.einsum("hbmr->hbr", paths) / paths.shape[2]
        doubt = self._caution * self._doubt(paths, readings)
        given = observations_of(self._interface, readings), actions_of(self._interface, plans)
        costs, shape = np.asarray(self._cost(*given), float), plans.shape[:2]
        if costs.shape not in (shape, (*shape, 1)):
            raise UserError(
                f"The cost must give one number for each observation, of shape {shape} here, and "
                f"gave {costs.shape}. Index from the end, as in observations[..., 0]."
            )
        if np.isnan(costs).all():
            raise UserError("The cost is NaN for every plan.")
        totals, forbidden = costs.reshape(shape).sum(0), ~np.isfinite(costs.reshape(shape))
        if not (allowed := ~forbidden.any(0)).any():
            return forbidden.sum(0)
        return np.where(allowed, totals + doubt * np.ptp(totals[allowed]), np.inf)

    def _doubt(self, paths: Floats, readings: Floats) -> Any:
        """[B], how much further than it must each plan goes where the model is unsure.

        That is where its members part ways, or beyond the readings that it was shown.
        """
        if (fence := self._model.fence) is None:
            return 0
        low, high, unit = fence
        gaps = (paths - readings[:, :, None]) / unit
        spread = np.sqrt(np.einsum("hbmr,hbmr->hb", gaps, gaps) / gaps[0, 0].size)
        spread[1:] -= _GROWTH * spread[:-1]
        beyond = (abs(readings - (high + low) / 2) - (0.5 + _MARGIN) * (high - low)) / unit
        excess = np.dstack([beyond, spread]).clip(0)
        excess -= excess.min(1, keepdims=True) + _TOLERANCE
        return _WEIGHT * np.maximum(excess, 0).sum(2).mean(0)


def _shapes(horizon: int, actions: int, rng: np.random.Generator) -> Floats:
    """[H, shapes, A]: noise from rough to level, some of it over the next steps alone."""
    frequencies = np.arange(1, horizon + 2)[:, None, None]
    colour = rng.uniform(0.5, 2, (_SHAPES, 1))
    weights = rng.normal(size=(horizon + 1, _SHAPES, actions, 2)).view(complex)[..., 0]
    noise = np.fft.irfft(weights / frequencies**colour, 2 * horizon, axis=0)[:horizon]
    noise /= np.sqrt(np.square(noise).mean((0, 2), keepdims=True))
    reach = np.where(rng.random((_SHAPES, 1)) < 0.4, horizon ** rng.random((_SHAPES, 1)), np.inf)
    return np.array(noise * np.exp(-np.arange(horizon)[:, None, None] / reach), np.float32)
