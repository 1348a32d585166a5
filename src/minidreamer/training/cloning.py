"""How closely a policy that never meets its environment must keep to the log.

A log of random actions shows what any action does. One of a policy shows only what that policy
does, and an actor that is free to leave it finds where the model errs in its favour.
"""

import itertools

import numpy as np

from minidreamer.data import Dataset
from minidreamer.envs import Interface
from minidreamer.envs.spaces import Floats

FULL_CLONING = 300  # once the readings foretell half of the variance of the actions
_MOST_STEPS = 8000
_MOST_READINGS = 512  # Of more, an even sample is read.
_FEATURES = 256
_STRETCH = 50  # steps that are all fitted or all tested, since neighbours are alike


def cloning_for(logged: Dataset, interface: Interface) -> float:
    """`behavior.cloning`: it falls steeply as the logged actions come to look random."""
    stride = -(-interface.spec.readings // _MOST_READINGS)
    steps = (
        (interface.observations.encode(seen)[::stride].copy(), interface.actions.encode(action))
        for episode in logged.episodes.values()
        for seen, action in zip(episode.observations, episode.actions, strict=False)
    )
    readings, actions = map(np.array, zip(*itertools.islice(steps, _MOST_STEPS), strict=True))
    rng = np.random.default_rng(0)
    # Actions that hardly vary are foretold too, beside random ones.
    chance = max(x.var(0).mean() for x in (actions, interface.actions.random(_MOST_STEPS, rng)))
    if not chance or len(actions) < 2:
        return 0
    foretold = 1 - _unexplained(readings, actions, rng) / chance
    return round(FULL_CLONING * float(np.clip(2 * foretold, 0, 1)) ** 4)


def _unexplained(readings: Floats, actions: Floats, rng: np.random.Generator) -> float:
    """The mean squared miss of actions [N, A] from readings [N, R], on steps kept from the fit."""
    scores = (readings - readings.mean(0)) / (readings.std(0, dtype=float) + 1e-12)
    mixes = rng.normal(size=(readings.shape[1], _FEATURES)) / np.sqrt(readings.shape[1])
    features = np.maximum(scores.clip(-5, 5) @ mixes + rng.normal(size=_FEATURES), 0)
    tested = np.arange(len(actions)) // min(_STRETCH, len(actions) // 2) % 4 == 1
    x, y = (each - each[~tested].mean(0) for each in (features, actions))
    gram, moments = x[~tested].T @ x[~tested], x[~tested].T @ y[~tested]
    fits = (np.linalg.solve(gram + ridge * np.eye(_FEATURES), moments) for ridge in (1, 1e2, 1e6))
    return min(float(np.mean((x[tested] @ fit - y[tested]) ** 2)) for fit in fits)
