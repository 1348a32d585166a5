"""Which discrete actions are allowed, as an environment states it."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np

from minidreamer.common.errors import UserError
from minidreamer.envs.spaces import Floats, Leaf, Space, leaves

KEY, METHOD = "action_mask", "action_masks"


def leaf_in(space: Space) -> Leaf | None:
    return next((leaf for leaf in leaves(space) if leaf.keys[-1:] == (KEY,)), None)


def reader(env: gymnasium.Env[Any, Any]) -> Callable[[Mapping[str, Any]], Any]:
    """A function of the latest `info` that gives the mask beside the observation, or None."""
    if not env.has_wrapper_attr(METHOD):
        return lambda info: info.get(KEY)
    method = env.get_wrapper_attr(METHOD)
    return lambda info: info[KEY] if KEY in info else method()


class Mask:
    """One flag for each discrete choice. A choice with no flag set is not restricted."""

    def __init__(self, size: int, observation_space: Space) -> None:
        self.size, self.leaf = size, leaf_in(observation_space)

    def encode(self, observation: Any, mask: Any) -> Floats:
        """[size], of `mask` or else of the one in the observation."""
        if mask is None and self.leaf:
            mask = self.leaf.pick(observation)
        if mask is None:
            return np.zeros(self.size, np.float32)
        flags = np.concatenate([[], *_arrays(mask)])
        if flags.size != self.size or not ((flags == 0) | (flags == 1)).all():
            raise UserError(
                f"an action mask holds a 0 or a 1 for each of the {self.size} discrete choices, "
                f"and this one is {mask!r:.100}. To train without it: --set env.mask=false"
            )
        return flags.astype(np.float32)


def _arrays(mask: Any) -> Iterator[Any]:
    """Masks may be nested as for `Space.sample`, with None for a continuous part."""
    if isinstance(mask, Mapping | tuple | list):
        for part in mask.values() if isinstance(mask, Mapping) else mask:
            yield from _arrays(part)
    elif mask is not None:
        yield np.ravel(mask)
