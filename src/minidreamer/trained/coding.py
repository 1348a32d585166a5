"""Many observations or actions at a time, to the agent's arrays and back."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from minidreamer.common.errors import UserError
from minidreamer.envs import Interface
from minidreamer.envs.actions import Range
from minidreamer.envs.spaces import Floats, assemble, leaves


def readings_of(interface: Interface, observations: Sequence[Any]) -> Floats:
    """N observations -> [N, R]"""
    coder = interface.observations
    if isinstance(coder.space, spaces.Box) and coder.size == len(coder.chosen):
        rows: Floats = _rows(observations, coder.space, "observations").astype(
            np.float32, copy=False
        )
        return rows if rows.shape[1] == coder.size else rows[:, coder.chosen]
    # Filled row by row, since a list of large readings beside their array doubles the memory.
    readings = np.empty((len(observations), coder.size), np.float32)
    for at, observation in enumerate(observations):
        readings[at] = coder.encode(observation)
    return readings


def vectors_of(interface: Interface, actions: Sequence[Any]) -> Floats:
    """N actions -> [N, A]"""
    coder = interface.actions
    if isinstance(coder.space, spaces.Box) and isinstance(box := coder.parts[0][1], Range):
        offset = _rows(actions, coder.space, "actions") - box.middle
        return np.array(offset / np.where(box.half > 0, box.half, 1), np.float32)
    return np.array([*map(coder.encode, actions)], np.float32).reshape(-1, coder.size)


def _rows(values: Sequence[Any], space: spaces.Box, name: str) -> Any:
    try:
        array = np.asarray(values)
        array = array if array.dtype.kind == "f" else array.astype(float)
        sides = [[side for side in each if side != 1] for each in (array.shape[1:], space.shape)]
        if len(array) and sides[0] != sides[1] and min(map(len, sides)) > 1:
            raise ValueError(f"they have shape {array.shape}")
        return array.reshape(len(array), space.low.size)
    except (ValueError, TypeError) as error:
        raise UserError(f"The {name} do not fit a space of shape {space.shape}: {error}") from None


def is_batch(interface: Interface, plans: Sequence[Any]) -> bool:
    """Whether these are several sequences of actions, and not one."""
    space, first = interface.actions.space, plans[0]
    if space.shape is None:
        return isinstance(first, list) and bool(first) and isinstance(first[0], dict | tuple)
    return np.ndim(first) > len(space.shape) or np.size(first) > math.prod(space.shape) == 1


def observations_of(interface: Interface, readings: Floats) -> Any:
    """[..., R] -> float arrays [..., *shape], nested like the space."""
    coder, leading = interface.observations, readings.shape[:-1]
    if (
        isinstance(coder.space, spaces.Box)
        and coder.size == coder.space.low.size
        and not coder.image
    ):
        return readings.reshape(*leading, *coder.space.shape)
    nested = coder.decode(readings.reshape(-1, readings.shape[-1]))
    parts = (leaf.pick(nested) for leaf in leaves(coder.space))
    return assemble(
        coder.space, (x if x is None else x.reshape(*leading, *x.shape[1:]) for x in parts)
    )


def deviations_of(interface: Interface, readings: Floats, std: Floats) -> Any:
    """As `observations_of`, for deviations of those readings. That of a choice is NaN."""
    space = interface.observations.space
    low, high = (observations_of(interface, readings + sign * std / 2) for sign in (-1, 1))
    exact = observations_of(interface, std)  # A difference loses digits, so only images take it.
    images = [leaf.keys for leaf, _ in interface.observations.images]

    def part(leaf: Any) -> Any:
        if leaf.keys in images:
            return np.float32(leaf.pick(high)) - leaf.pick(low)
        is_choice = isinstance(leaf.space, spaces.Discrete | spaces.MultiDiscrete)
        return leaf.pick(exact) * np.nan if is_choice else leaf.pick(exact)

    return assemble(space, map(part, leaves(space)))


def actions_of(interface: Interface, vectors: Floats) -> Any:
    """[..., A] -> arrays [..., *shape], nested like the space."""
    rows, leading = vectors.reshape(-1, vectors.shape[-1]), vectors.shape[:-1]
    parts = (
        x.decode(rows[:, at]).reshape(*leading, *x.shape) for _, x, at in interface.actions.parts
    )
    return assemble(interface.actions.space, parts)
