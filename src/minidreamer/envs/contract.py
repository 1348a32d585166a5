"""A short trial of an environment, on copies of its own, before anything is trained on it."""

import inspect
import math
import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from gymnasium.wrappers import NormalizeObservation, NormalizeReward

from minidreamer.common.errors import UserError
from minidreamer.config import EnvSettings
from minidreamer.envs import calls
from minidreamer.envs.actions import Actions
from minidreamer.envs.collector import TRAINING_SEEDS
from minidreamer.envs.interface import Interface
from minidreamer.envs.make import Env, EnvFactory, EnvFailure, make_env
from minidreamer.envs.spaces import Floats

_SEED = TRAINING_SEEDS[0]
_STEPS = 8  # of an episode that is compared with another
_SAMPLES, _SAMPLED_EPISODE = 200, 50  # steps, to see what images hold
_LEAST_TRIALS, _MOST_TRIALS = 8, 48  # for copies whose episodes do not repeat
_SURE, _PROMISING = 3.7, 0.3  # standard errors of the evidence in all, and for each trial


class Findings(NamedTuple):
    interface: Interface
    shares_state: bool  # Stepping one copy moves the others.
    repeats: bool  # Two new copies give the same steps from the same seed.
    remembers: bool  # A copy that has played gives other steps than a new one.
    varies: bool  # Another seed gives other steps.


def interface_of(settings: EnvSettings, factory: EnvFactory | None) -> Interface:
    """The spaces as a new run will read them. Only an environment with images is stepped."""
    with _copies(settings, factory, 1) as (env,):
        return _fitted(env, settings)


def examine(settings: EnvSettings, factory: EnvFactory | None) -> Findings:
    """Refuse an environment that breaks Gymnasium's contract, and find how its copies behave."""
    interface = interface_of(settings, factory)
    with _copies(settings, factory, 2) as (one, other):
        if one.unwrapped is other.unwrapped:
            raise UserError(f"{settings.id} must make a new environment at each call.")

        def trace(env: Env, seed: int, between: Callable[[], Any] = lambda: None) -> Floats:
            rows = []
            for row in _walk(env, interface, seed):
                rows.append(row)
                if len(rows) > _STEPS:
                    return np.stack(rows)
                between()
            return np.stack(rows)

        def disturb() -> None:
            """Copies that only draw from one global generator do not share a simulator."""
            with _global_generators_kept():
                next(meddling, None)

        first = trace(one, _SEED)
        repeats = np.array_equal(first, trace(other, _SEED))
        remembers = repeats and not np.array_equal(first, trace(one, _SEED))
        if repeats and not remembers:
            varies = not np.array_equal(first, trace(other, _SEED + 1))
            meddling = _walk(other, interface, _SEED + 2, stream=1)
            shares_state = not np.array_equal(first, trace(one, _SEED, disturb))
        else:
            varies, shares_state = True, _follows(one, other, interface)
    return Findings(interface, shares_state, repeats, remembers, varies)


def _follows(one: Env, other: Env, interface: Interface) -> bool:
    """Whether `one` keeps going on from where `other` has been, and not from where it was itself.

    This needs no episode to repeat. Both take as many steps, so between copies that are apart each
    reading is as likely to lie nearer to either.
    """
    total = squares = 0.0
    for trial in range(1, _MOST_TRIALS + 1):
        ours = _walk(one, interface, _SEED + 2 * trial, stream=2 * trial)
        theirs = _walk(other, interface, _SEED + 2 * trial + 1, stream=2 * trial + 1)
        rows = [next(walk, None) for walk in [ours] * 3 + [theirs] * 3 + [ours]]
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


def _fitted(env: Env, settings: EnvSettings) -> Interface:
    episodes = (
        islice(_play(env, _SEED + number, stream=number), _SAMPLED_EPISODE)
        for number in range(_SAMPLES // 10)
    )
    samples = (observation for episode in episodes for observation, _ in episode)
    return Interface.fitted(env, islice(samples, _SAMPLES), settings)


def _walk(env: Env, interface: Interface, seed: int, stream: int = 0) -> Iterator[Floats]:
    """The readings of each step of an episode, and the reward after them."""
    for observation, reward in _play(env, seed, stream):
        try:
            readings = interface.observations.encode_finite(observation)
        except UserError as error:
            method = "reset" if reward is None else "step"
            wrapped = " or a wrapper around it" * (calls.author(env, method) is not env)
            raise UserError(f"From {calls.cite(env, method)}{wrapped}, {error}") from error
        yield np.append(readings, np.float32(reward or 0))


def _play(env: Env, seed: int, stream: int) -> Iterator[tuple[Any, float | None]]:
    """Observations and rewards under random actions, which `stream` seeds. A reset pays None."""
    rng, actions = np.random.default_rng(stream), Actions(env.action_space)
    with _blaming(env, "reset", lambda layer: calls.reset(layer, seed)):
        observation, _ = calls.reset(env, seed)
    yield observation, None
    terminated = truncated = False
    while not (terminated or truncated):
        (action,) = actions.decode(actions.random(1, rng))
        with _blaming(env, "step", lambda layer: calls.step(layer, layer.action_space.sample())):
            observation, reward, terminated, truncated, _ = calls.step(env, action)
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
def _copies(settings: EnvSettings, factory: EnvFactory | None, count: int) -> Iterator[list[Env]]:
    """The copies that train are made afterwards, so a seeded run is the same as with no trial."""
    with _global_generators_kept(), ExitStack() as stack:
        envs = []
        for _ in range(count):
            envs.append(env := make_env(settings, factory))
            stack.callback(_close, env)
            _require_seed(env)
            _require_own_units(env)
        yield envs


def _close(env: Env) -> None:
    with suppress(Exception):  # A shared simulator is gone once the first copy has closed it.
        env.close()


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
    for layer in calls.layers(env):
        if isinstance(layer, NormalizeObservation | NormalizeReward) and layer.update_running_mean:
            raise UserError(
                f"The environment is inside {type(layer).__name__}, whose scale drifts, differs "
                "between copies and is not saved with a run. Remove it: the agent scales "
                "readings and rewards itself."
            )
