"""`reset` and `step`, with what they return checked. Whoever drives an environment uses these."""

import inspect
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from minidreamer.common.errors import UserError
from minidreamer.envs.make import Env
from minidreamer.envs.spaces import LARGEST

type Info = Mapping[str, Any]


def reset(env: Env, seed: int) -> tuple[Any, Info]:
    match result := env.reset(seed=seed):
        case [observation, Mapping() as info]:
            return observation, info
    raise UserError(
        f"{cite(env, 'reset')} returned {_sketch(result)}. "
        "It must return (observation, info), where info is a dict, such as {}."
    )


def step(env: Env, action: Any) -> tuple[Any, float, bool, bool, Info]:
    result: Any = env.step(action)
    match result:
        case [observation, reward, terminated, truncated, Mapping() as info]:
            try:
                return observation, as_reward(reward), bool(terminated), bool(truncated), info
            except TypeError, ValueError:
                advice = "The reward is one number, and each flag is one bool."
        case [_, _, _, _]:
            advice = "Old Gym's `done` is `terminated`, or `truncated` at a time limit."
        case _:
            advice = "The info is a dict, such as {}."
    raise UserError(
        f"{cite(env, 'step')} returned {_sketch(result)}. "
        f"It must return (observation, reward, terminated, truncated, info). {advice}"
    )


def as_reward(reward: Any) -> float:
    paid = float(reward.item() if isinstance(reward, np.ndarray) else reward)
    if not abs(paid) <= LARGEST:
        raise UserError(f"the reward is {paid}" + ", past float32" * math.isfinite(paid))
    return paid


def layers(env: Any) -> list[Any]:
    """The wrappers from the outside in, and then the environment itself."""
    is_wrapper = isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper)
    return [env, *layers(env.env)] if is_wrapper else [env]


def author(env: Env, method: str) -> Env:
    """The outermost layer whose `method` is not that of one of Gymnasium's wrappers, or of ours."""
    stock = ("gymnasium.core", "gymnasium.wrappers", "minidreamer.")
    own = (x for x in layers(env) if not getattr(type(x), method).__module__.startswith(stock))
    return next(own, env.unwrapped)


def cite(env: Env, method: str) -> str:
    """Where the user wrote `method`, such as "Rig.step (rig.py, line 12)"."""
    kind = type(author(env, method))
    code = getattr(inspect.unwrap(getattr(kind, method)), "__code__", None)  # None if native
    place = f" ({Path(code.co_filename).name}, line {code.co_firstlineno})" if code else ""
    return f"{kind.__name__}.{method}{place}"


def _sketch(value: Any, nested: bool = False) -> str:
    if isinstance(value, tuple) and not nested and len(value) < 8:
        return f"({', '.join(_sketch(each, nested=True) for each in value)})"
    if isinstance(value, np.ndarray):
        return f"array of shape {value.shape}"
    if isinstance(value, list | tuple):
        return f"{type(value).__name__} of {len(value)}"
    return "None" if value is None else type(value).__name__
