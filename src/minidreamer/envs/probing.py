"""Finding out which MuJoCo quantity each reading is, by watching the simulator run.

No environment declares this in full, and a wrapper or a user's own class may order it freely.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import mujoco
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from minidreamer.envs.actions import Actions
from minidreamer.envs.make import Env
from minidreamer.envs.spaces import Floats

_STEPS = 60  # enough for a body to land on its feet
PER_BODY = {"cinert": 10, "cvel": 6, "cfrc_ext": 6}  # numbers for each body


class Source(NamedTuple):
    quantity: str  # a field of MjData, or the "cos" or "sin" of qpos
    entry: int  # in that field, flattened


def simulator(env: Env) -> tuple[Any, Any] | None:
    """The MjModel and MjData of a Gymnasium or dm_control environment, if it has them."""
    holder = getattr(env.unwrapped, "physics", env.unwrapped)
    model, data = (getattr(holder, name, None) for name in ("model", "data"))
    model, data = (getattr(each, "ptr", each) for each in (model, data))
    found = isinstance(model, mujoco.MjModel) and isinstance(data, mujoco.MjData)
    return (model, data) if found else None


def probe(env: Env, read: Callable[[Any], Floats]) -> tuple[list[Source | None], float]:
    """The source of each entry of `read(observation)`, and the seconds in a step."""
    actions = Actions(env.action_space)
    fields: dict[str, list[Any]] = {key: [] for key in ("qpos", "qvel", "qfrc_actuator", *PER_BODY)}
    rows, ended = [], True
    for step, action in enumerate(actions.decode(actions.random(_STEPS, np.random.default_rng(0)))):
        if ended:
            env.reset(seed=step)
            found = simulator(env)  # A composer task builds a new one at each reset.
            assert found
            data = found[1]
        before = data.time
        observation, _, terminated, truncated, _ = env.step(action)
        ended, seconds = terminated or truncated, data.time - before
        rows.append(read(observation))
        for name, history in fields.items():
            history.append(getattr(data, name).flatten())
    readings, seen = np.array(rows), {name: np.array(each) for name, each in fields.items()}
    seen |= {"cos": np.cos(seen["qpos"]), "sin": np.sin(seen["qpos"])}

    sources: list[Source | None] = [None] * readings.shape[1]
    # Single entries of these are often zero or alike, so each is found as a whole. The world's
    # and the root's entries, which some versions leave out, are always zero.
    for name, skipped in (PER_BODY | {"qfrc_actuator": 6}).items():
        block = seen[name][:, skipped:]
        if block.any() and block.shape[1] <= readings.shape[1]:
            windows = sliding_window_view(readings, block.shape[1], axis=1)
            for start in np.flatnonzero(_alike(windows, block[:, None], name).all((0, 2)))[:1]:
                for offset in range(block.shape[1]):
                    sources[start + offset] = Source(name, skipped + offset)
    for name in ("cos", "sin", "qvel", "qpos"):  # The last wins, since sin x is x for a small x.
        matches = _alike(readings[:, :, None], seen[name][:, None], name).all(0)
        for reading, entry in np.argwhere(matches & (np.ptp(seen[name], axis=0) > 0)).tolist():
            sources[reading] = Source(name, entry)
    return sources, float(seconds)


def _alike(readings: Any, values: Any, quantity: str) -> Any:
    bound = 1 if quantity in ("qvel", "cfrc_ext") else np.inf  # Some environments clip these.
    return np.isclose(readings.clip(-bound, bound), values.clip(-bound, bound), 1e-5, 1e-9)
