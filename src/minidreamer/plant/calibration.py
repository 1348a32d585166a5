"""From a model's own spread to a deviation that holds 95% of its real errors within two of it.

For each bin of horizons and each reading, a table holds a floor b and a gain g, and
std = g √(b² + spread²).
"""

import itertools
from typing import Any

import numpy as np

from minidreamer.plant.record import Array

EDGES = np.array([0, 1, 2, 4, 8, 16, 32, 64, 128, 256, 512])  # of the bins
_LEAST_ERRORS = 20  # in a bin
_SHARE = 0.94  # Members that each saw less err more than they all do, so new rows get about 95%.
_SENSITIVE = 100  # steps


def consensus(paths: Array) -> Array:
    """[H, B, M, R] -> the median, since a member may stray in a long run."""
    members = paths.shape[2]  # `np.median` takes several times as long.
    return np.asarray(np.sort(paths, 2)[:, :, (members - 1) // 2 : members // 2 + 1].mean(2))


def calibrate(misses: Array, spread: Array, judged: Any, rows: float = np.inf) -> Array:
    """Absolute errors and spreads [H, B, R], of which some [H, B] count -> [bins, 2, R].

    Few `rows` hold few independent runs, and may lack the worst. Their gain is raised for that.
    """
    table: list[Any] = [np.ones((2, misses.shape[-1]))]
    for start, stop in itertools.pairwise(EDGES.tolist()):
        if (counted := judged[start:stop]).sum() < (_LEAST_ERRORS if start else 1):
            table.append(table[-1])
            continue
        errors = misses[start:stop][counted]
        floor = np.quantile(errors, 0.9, 0) + 1e-3 * errors.mean(0) + 1e-12
        gain = np.quantile(errors / np.hypot(floor, spread[start:stop][counted]), _SHARE, 0) / 2
        table.append([floor, gain * (1 + (min(stop, len(misses)) + 30) / rows)])
    return np.array(table[1:], np.float32)


def as_if_unseen(paths: Array, truth: Array, unseen: Any) -> tuple[Array, Array]:
    """The misses and spreads [H, B, R] that the members [H, B, M, R] would have on new rows.

    `unseen` [H, B, M] marks the one member that never trained on a row. Its error is more than
    that of their consensus would be; theirs here is less, as far as they overfit. So the error
    is taken between the two, by how much worse members do on unseen rows than on the others.
    """
    errors = paths - truth[:, :, None]
    apart, together = (errors * unseen[..., None]).sum(2), consensus(errors)
    own = unseen[unseen.any(2)]
    sizes = abs(errors[unseen.any(2)])
    if not len(own):
        return abs(together), errors.std(2)
    overfit = (1 - np.median(sizes[~own], 0) / (np.median(sizes[own], 0) + 1e-12)).clip(0, 1)
    # Where the others know a row by heart, their spread gives the miss away. On new rows it cannot.
    variance = errors.var(2)
    variance += (np.random.default_rng(0).permutation(variance, axis=1) - variance) * overfit
    # Long runs err in a few sensitive places, which are learned by heart whatever the rest shows.
    share = np.maximum(np.sqrt(overfit), np.arange(len(paths))[:, None, None] / _SENSITIVE).clip(
        max=1
    )
    return abs(together + (apart - together) * share), np.sqrt(variance)


def deviation(tables: Array, which: Any, spread: Array) -> Array:
    """Spreads [H, B, R] -> deviations, each of the B by one of the tables [K, bins, 2, R]."""
    middles, bins = np.log((EDGES[:-1] + 1) * EDGES[1:]) / 2, np.arange(len(EDGES) - 1)
    place = np.interp(np.log(np.arange(1, len(spread) + 1)), middles, bins)
    weights = np.float32(np.maximum(1 - abs(place[:, None] - bins), 0))
    floor, gain = np.einsum("hb,kbpr->phkr", weights, tables)[:, :, np.atleast_1d(which)]
    return np.asarray(gain * np.hypot(floor, spread))
