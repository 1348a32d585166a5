"""Whether the rewards so far give an actor anything to learn from.

They do not while they are constant, or only a cost of effort. Until then the agent searches.
"""

import numpy as np

from minidreamer.agent.ranges import believed
from minidreamer.common.spec import Steps
from minidreamer.envs.spaces import Floats

ENOUGH_EVENTS = 8
DENSE_SHARE = 0.05


def has_signal(steps: Steps[Floats]) -> bool:
    """Whether steps [T, N, ...] hold enough ends, or rewards that their action does not explain."""
    taken = steps.first == 0
    actions = steps.action[taken].astype(float)
    rewards = steps.reward[taken].astype(float).clip(*believed(steps.reward[taken]))
    if len(actions) < 2 * (1 + 3 * actions.shape[1]):  # Effort alone would fit so few rewards.
        return True
    effort = np.hstack([np.ones((len(actions), 1)), actions, abs(actions), actions**2])
    surprises = abs(rewards - effort @ np.linalg.lstsq(effort, rewards)[0])
    events = steps.terminal > 0
    events[taken] |= surprises > max(surprises.max() / 20, abs(rewards).max() * 1e-5)
    onsets = events[1:] & ~events[:-1]
    return bool(events.mean() > DENSE_SHARE or onsets.sum() >= ENOUGH_EVENTS)
