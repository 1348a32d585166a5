"""A short trial of an environment, on copies of its own, before anything is trained on it."""

import inspect
import math
import random
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from itertools import islice
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from gymnasium import wrappers

from minidreamer.common.errors import UserError
from minidreamer.config import EnvSettings
from minidreamer.envs import calls, masks
from minidreamer.envs.actions import Actions
from minidreamer.envs.collector import TRAINING_SEEDS
from minidreamer.envs.interface import Interface
from minidreamer.envs.make import Env, EnvFailure
from minidreamer.envs.origin import Origin
from minidreamer.envs.spaces import Floats
from minidreamer.envs.vector import Vector
from minidreamer.envs.workers import Cost

_SEED = TRAINING_SEEDS[0]
_STEPS = 8  # of an episode that is compared with another
_SAMPLES, _SAMPLED_EPISODE = 200, 50  # steps, to see what images hold
_LEAST_TRIALS, _MOST_TRIALS = 8, 48  # for copies whose episodes do not repeat
_SURE, _PROMISING = 3.7, 0.3  # standard errors of the evidence in all, and for each trial
_ONE_ONLY = "If there can be only one of it, add --rig (in Python: rig=True)."
_DRIFTING = (
    wrappers.NormalizeObservation,
    wrappers.NormalizeReward,
    wrappers.vector.NormalizeObservation,
    wrappers.vector.NormalizeReward,
)


class Findings(NamedTuple):
    interface: Interface
    shares_state: bool = False  # Stepping one copy moves the others.
    repeats: bool = True  # Two new copies give the same steps from the same seed.
    remembers: bool = False  # A copy that has played gives other steps than a new one.
    varies: bool = True  # Another seed gives other steps.
    cost: Cost = Cost()


def interface_of(settings: EnvSettings, origin: Origin) -> Interface:
    """The spaces as a new run will read them. Only a simulator with images is stepped."""
    with _copies(settings, origin, 1) as (env,):

        def glimpse() -> tuple[Any, Any]:
            if not (settings.rig and origin.glimpse):
                with _blaming(env, "reset", lambda layer: calls.reset(layer, _SEED)):
                    origin.glimpse = calls.reset(env, _SEED)
            return origin.glimpse

        def samples() -> Iterator[Any]:
            if settings.rig:
                yield glimpse()[0]
                return
            for number in range(_SAMPLES // 10):
                for seen in islice(_play(env, _SEED + number, number, settings), _SAMPLED_EPISODE):
                    yield seen[0]

        may_be_masked = settings.mask and bool(Actions(env.action_space).discrete)
        masked = may_be_masked and (env.has_wrapper_attr(masks.METHOD) or masks.KEY in glimpse()[1])
        return Interface.fitted(env, islice(samples(), _SAMPLES), settings, masked)


def examine(settings: EnvSettings, origin: Origin) -> Findings:
    """Refuse an environment that breaks Gymnasium's contract, and find how its copies behave."""
    interface = interface_of(settings, origin)
    if origin.sole:
        return Findings(interface)
    with _copies(settings, origin, 2) as (one, other):
        if one.unwrapped is other.unwrapped:
            raise UserError(f"{settings.id} must make a new environment at each call. {_ONE_ONLY}")
        costs: list[Cost] = []

        def walk(env: Env, seed: int, stream: int = 0) -> Iterator[Floats]:
            return _walk(env, interface, _play(env, seed, stream, settings, costs))

        def trace(env: Env, seed: int, between: Callable[[], Any] = lambda: None) -> Floats:
            rows = []
            for row in walk(env, seed):
                rows.append(row)
                if len(rows) > _STEPS:
                    break
                between()
            return np.stack(rows)

        def disturb() -> None:
            """Copies that only draw from one global generator do not share a simulator."""
            with _global_generators_kept():
                next(meddling, None)

        first = trace(one, _SEED)
        with _as_a_second_copy():
            repeats = np.array_equal(first, trace(other, _SEED))
            remembers = repeats and not np.array_equal(first, trace(one, _SEED))
        if repeats and not remembers:
            varies = not np.array_equal(first, trace(other, _SEED + 1))
            meddling = walk(other, _SEED + 2, stream=1)
            shares_state = not np.array_equal(first, trace(one, _SEED, disturb))
        else:
            varies, shares_state = True, _follows(one, other, walk)
    walls, busy = zip(*costs, strict=True)
    cost = Cost(median(walls), median(walls) * sum(busy) / max(sum(walls), 1e-9))
    return Findings(interface, shares_state, repeats, remembers, varies, cost)


def require_alike(local: Env, remote: Env, settings: EnvSettings, interface: Interface) -> None:
    """A copy in another process lacks whatever the user's script has changed in a module."""

    def trace(env: Env) -> Floats:
        played = _play(env, _SEED, 0, settings)
        with _global_generators_kept():
            return np.stack(list(islice(_walk(env, interface, played), _STEPS // 2)))

    ours = trace(local)
    if not np.array_equal(ours, trace(remote)) and np.array_equal(ours, trace(local)):
        raise UserError("there, the same seed and actions give other steps")


def _follows(one: Env, other: Env, walk: Callable[[Env, int, int], Iterator[Floats]]) -> bool:
    """Whether `one` keeps going on from where `other` has been, and not from where it was itself.

    This needs no episode to repeat. Both take as many steps, so between copies that are apart each
    reading is as likely to lie nearer to either.
    """
    total = squares = 0.0
    for trial in range(1, _MOST_TRIALS + 1):
        ours = walk(one, _SEED + 2 * trial, 2 * trial)
        theirs = walk(other, _SEED + 2 * trial + 1, 2 * trial + 1)
        rows = [next(each, None) for each in [ours] * 3 + [theirs] * 3 + [ours]]
        own, foreign, now = rows[2], rows[5], rows[6]
        if own is not None and foreign is not None and now is not None:
            far, near = (np.abs(now[:-1] - x[:-1].astype(float)) for x in (own, foreign))
            leaning = np.sum((far - near) / (far + near + 1e-30))
            total, squares = total + leaning, squares + leaning**2
        evidence = total / math.sqrt(squares or 1)
        if evidence > _SURE:
            return True
        if trial >= _LEAST_TRIALS and evidence < _PROMISING * math.sqrt(trial):
            break
    return False


def _walk(env: Env, interface: Interface, played: Iterator[Any]) -> Iterator[Floats]:
    """The readings of each step of an episode, and the reward after them."""
    for observation, reward in played:
        try:
            readings = interface.observations.encode_finite(observation)
        except UserError as error:
            method = "reset" if reward is None else "step"
            wrapped = " or a wrapper around it" * (calls.author(env, method) is not env)
            raise UserError(f"From {calls.cite(env, method)}{wrapped}, {error}") from error
        yield np.append(readings, np.float32(reward or 0))


def _play(
    env: Env, seed: int, stream: int, settings: EnvSettings, costs: list[Cost] | None = None
) -> Iterator[tuple[Any, float | None]]:
    """Observations and rewards under random actions, which `stream` seeds. A reset pays None."""
    rng, actions = np.random.default_rng(stream), Actions(env.action_space)
    mask = masks.Mask(sum(actions.discrete) * settings.mask, env.observation_space)
    with _blaming(env, "reset", lambda layer: calls.reset(layer, seed)):
        observation, info = calls.reset(env, seed)
    yield observation, None
    terminated = truncated = False
    while not (terminated or truncated):
        flags = mask.encode(observation, masks.reader(env)(info))[None] if mask.size else None
        (action,) = actions.decode(actions.random(1, rng, flags))
        wall, busy = time.perf_counter(), time.thread_time()
        with _blaming(env, "step", lambda layer: calls.step(layer, layer.action_space.sample())):
            observation, reward, terminated, truncated, info = calls.step(env, action)
        if costs is not None:
            costs.append(Cost(time.perf_counter() - wall, time.thread_time() - busy))
        yield observation, reward


@contextmanager
def _blaming(env: Env, method: str, call: Callable[[Env], Any]) -> Iterator[None]:
    """A wrapper trips over a wrong result before we see it, so ask the user's layer itself."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        if (layer := calls.author(env, method)) is not env:
            try:
                call(layer)
            except UserError as refusal:
                raise refusal from error
            except Exception:
                pass
        what = f"{calls.cite(env, method)} failed before training"
        raise EnvFailure.raised(what, error) from error


@contextmanager
def _copies(settings: EnvSettings, origin: Origin, count: int) -> Iterator[list[Env]]:
    """The copies that train are made afterwards, so a seeded run is the same as with no trial."""
    with _global_generators_kept(), ExitStack() as stack:
        envs = []
        for _ in range(count):
            with _as_a_second_copy() if origin.made else nullcontext():
                envs.append(env := stack.enter_context(origin.open(settings)))
            _require_seed(env)
            _require_own_units(env)
        yield envs


@contextmanager
def _as_a_second_copy() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise EnvFailure(f"{error}\nIts first copy had no such trouble. {_ONE_ONLY}") from error


@contextmanager
def _global_generators_kept() -> Iterator[None]:
    states = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])  # noqa: NPY002


def _require_seed(env: Env) -> None:
    layer = calls.author(env, "reset")
    keywords = ("seed",) if layer is env else ("seed", "options")  # which wrappers pass on
    try:
        inspect.signature(layer.reset).bind(**dict.fromkeys(keywords))
    except TypeError:
        raise UserError(
            f"{calls.cite(env, 'reset')} cannot be called with {' and '.join(keywords)}. Declare "
            "it as reset(self, *, seed=None, options=None), and call super().reset(seed=seed)."
        ) from None


def _require_own_units(env: Env) -> None:
    for layer in calls.layers(env.vector if isinstance(env, Vector) else env):
        if isinstance(layer, _DRIFTING) and layer.update_running_mean:
            raise UserError(
                f"The environment is inside {type(layer).__name__}, whose scale drifts, differs "
                "between copies and is not saved with a run. Remove it: the agent scales "
                "readings and rewards itself."
            )
