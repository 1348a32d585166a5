"""A linear state-space model by least squares (subspace identification).

It is where the network starts from, and what the network is compared with.
"""

from typing import Any, NamedTuple

import numpy as np

from minidreamer.plant.layout import SAMPLE, Layout, regress
from minidreamer.plant.record import Record

_ORDERS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 24, 32, 48, 64, 96, 128)
_GAIN = 0.97  # A larger model must cut the error to this share,
_ROWS_PER_STATE = 40  # and by more where there are few rows.


class Linear(NamedTuple):
    """Each matrix has its bias as a last row. The n states have unit variance."""

    encoder: Any  # [F + 1, n]
    dynamics: Any  # [n + I + 1, n]
    decoder: Any  # [n + 1, R]

    def run(self, features: Any, inputs: Any) -> Any:
        """[B, F] and [H, B, I] -> readings [H, B, R]"""
        state, size = _affine(features) @ self.encoder, self.encoder.shape[1]
        pushes = _affine(inputs) @ self.dynamics[size:]
        states = [state := state @ self.dynamics[:size] + push for push in pushes]
        return _affine(np.stack(states)) @ self.decoder


def fit_linear(record: Record, layout: Layout, horizon: int) -> tuple[Linear, Any]:
    """The model of the order that runs best over `horizon`, and its states' usual change [n]."""
    ahead = max(min(layout.window, record.reach - layout.width + 1), 1)
    moments = record.moments(layout.width - 1, ahead, SAMPLE)
    features, later = (layout.flatten(record.past(moments + t, layout.width)) for t in (0, 1))
    rows = moments + np.arange(ahead + 1)[:, None]
    inputs, _ = layout.drive(layout.waiting(features), record.actions[rows[:-1]])
    coming, outcomes = (np.hstack([*x]) for x in (inputs, record.readings[rows]))
    if layout.window == 1:
        outcomes = record.readings[moments]
    # The state is whatever of the past tells the future, beyond what the coming actions do.
    centre, sieve = features.mean(0, np.float64), layout.sieve(features)
    known = _affine(np.hstack([(features - centre) @ sieve, coming]))
    told = sieve @ regress(known, outcomes, 1e-6)[: len(centre)]
    _, sizes, directions = np.linalg.svd((features - centre) @ told, full_matrices=False)
    rank = max(int((sizes > 1e-4 * sizes[0]).sum()), 1)
    encoder = told @ directions[:rank].T * (np.sqrt(len(moments)) / (sizes[:rank] + 1e-9))
    encoder = np.vstack([encoder, -centre @ encoder])
    states, following = _affine(features) @ encoder, _affine(later) @ encoder

    def of_order(n: int) -> Linear:
        known = _affine(np.hstack([states[:, :n], inputs[0]]))
        dynamics = regress(known, following[:, :n])
        dynamics[:n] = _stable(dynamics[:n])
        decoder = regress(_affine(states[:, :n]), record.readings[moments])
        return Linear(encoder[:, :n], dynamics, decoder)

    starts = record.moments(layout.width - 1, 1, 128)
    seen, (future, real) = (
        layout.flatten(record.past(starts, layout.width)),
        record.future(starts, horizon),
    )
    driven, _ = layout.drive(layout.waiting(seen), record.actions[future - 1])
    least = min(layout.readings, rank, _ORDERS[-1])
    best, best_error = of_order(least), np.inf
    for order in [least, *(n for n in _ORDERS if least < n <= min(rank, 8 + 4 * least))]:
        model = of_order(order)
        error = abs(model.run(seen, driven) - record.readings[future])[real].mean()
        error *= 1 + _ROWS_PER_STATE * order / len(record)
        if error < _GAIN * best_error:
            best, best_error = model, error
    return best, (following - states)[:, : best.encoder.shape[1]].std(0)


def _affine(x: Any) -> Any:
    return np.concatenate([x, np.ones((*x.shape[:-1], 1))], -1)


def _stable(matrix: Any) -> Any:
    """With each growing mode held level."""
    values, vectors = np.linalg.eig(matrix)
    if abs(values).max() <= 1:
        return matrix
    return ((vectors * (values / np.maximum(abs(values), 1))) @ np.linalg.pinv(vectors)).real
