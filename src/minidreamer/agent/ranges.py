"""How large real rewards and returns are."""

import numpy as np

from minidreamer.common.spec import Floats

TRACKED = "novelty"  # the bonus that the replay counts, so that its returns are known
ANY = (-1e38, 1e38)
# The n-th most extreme reward, and how many times as far out the most extreme is believed to be.
# A prize counts in full from its second time, but a wild value must keep coming back.
_WITNESSES = {2: 10.0, 12: 1e4}


def believed(rewards: Floats) -> tuple[float, float]:
    """The least and greatest reward that is not a glitch."""
    rewards = np.sort(rewards, None)
    low, high = ANY
    for rank, factor in _WITNESSES.items():
        if len(rewards) < 2 * rank:
            continue
        least, most = float(rewards[rank - 1]), float(rewards[-rank])
        if spread := most - least:  # Where all else is the same, any event is news.
            low, high = max(low, least - factor * spread), min(high, most + factor * spread)
    return low, high


def returns(rewards: Floats, first: Floats, terminal: Floats, discount: float) -> Floats:
    """The discounted sums of steps [T, N] from each step on, as far as they go.

    Values look past a time limit, so the sums run on across one too.
    """
    sums = rewards.astype(np.float32)
    factors = np.maximum(first, np.float32(discount)) * (1 - terminal)
    span = 1
    while span < len(sums) and factors.max() > 1e-4:  # Each round doubles the steps in a sum.
        sums[:-span] += factors[:-span] * sums[span:]
        factors[:-span] = factors[:-span] * factors[span:]
        factors[-span:] = 0
        span *= 2
    return sums
