"""Sums over time. Time is the first axis."""

import itertools
import operator

from minidreamer.autograd import Tensor, full, stack


def lambda_returns(rewards: Tensor, discounts: Tensor, values: Tensor, mix: Tensor) -> Tensor:
    """G[t] = r[t] + d[t] ((1 - λ[t]) v[t] + λ[t] G[t + 1]), and G[-1] = r[-1] + d[-1] v[-1].

    All are [H, N]. Entry t is of the state that step t arrives at; G[t] is of the one it leaves.
    """
    returns = [values[-1]]
    for reward, discount, value, weight in reversed(
        list(zip(rewards, discounts, values, mix, strict=True))
    ):
        returns.append(reward + discount * (value + weight * (returns[-1] - value)))
    return stack(returns[:0:-1])


def mixed_return(rewards: Tensor, discounts: Tensor, values: Tensor, mix: float) -> Tensor:
    """The first λ-return [1, N] of steps [H, N], mixed with the first of `values` [H + 1, N]."""
    later = lambda_returns(rewards, discounts, values[1:], full(rewards.shape, mix))
    return values[:1] + mix * (later[:1] - values[:1])


def replay_returns(
    rewards: Tensor, discounts: Tensor, first: Tensor, values: Tensor, mix: float
) -> tuple[Tensor, Tensor]:
    """Returns along real steps [T, B] for all but the last, and which of those are transitions.

    An episode's last step leads nowhere, so the step before it takes its value whole.
    """
    within = 1 - first[1:]
    mixes = stack([*within[1:], within[-1]]) * mix if len(within) > 1 else within
    return lambda_returns(rewards[1:], discounts[1:], values[1:], mixes), within


def running_product(x: Tensor) -> Tensor:
    return stack(list(itertools.accumulate(x, operator.mul)))
