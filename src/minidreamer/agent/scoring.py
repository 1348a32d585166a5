"""The one way to score a prediction."""

import numpy as np

from minidreamer.common.spec import BRIGHTEST, Floats, Spec


def misses(spec: Spec, guess: Floats, truth: Floats, power: int = 1) -> Floats:
    """Readings [..., R] -> |guess − truth| to that power, in columns [..., C].

    Each number has a column, in its own units. An image has the last: the mean over its pixels,
    from 0 to 1.
    """
    gaps = np.abs(np.subtract(guess, truth, dtype=np.float32))
    columns = [gaps[..., : spec.numbers] ** power]
    if spec.image:
        pixels = gaps[..., spec.numbers :] / np.float32(BRIGHTEST)
        columns.append((pixels**power).mean(-1, keepdims=True))
    return np.concatenate(columns, -1)
