"""Playing whole episodes with a policy, and summing them up."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from minidreamer.envs import Env, EnvFailure, Interface, calls, masks
from minidreamer.envs.spaces import Floats
from minidreamer.trained.policy import Repeating


class Player(Protocol):
    takes_mask: bool

    def reset(self) -> None: ...
    def __call__(self, observation: Any, mask: Any = None) -> Any: ...


class RandomPolicy(Repeating):
    """Uniform over the actions that are allowed."""

    def __init__(self, interface: Interface, repeat: int, seed: int = 0) -> None:
        super().__init__(interface, repeat)
        self._rng = np.random.default_rng(seed)

    def _choose(self, readings: Floats) -> Floats:
        return self._interface.actions.random(1, self._rng, self._interface.mask_in(readings))


class Outcome(NamedTuple):
    score: float
    length: int  # simulator steps
    terminated: bool
    truncated: bool  # With neither, evaluation cut the episode.
    success: bool | None
    distance: float | None  # along x, where the environment reports `x_position`


def time_limit(env: Env) -> int | None:
    """The steps after which `env` says that it ends an episode, if it says so."""
    if env.spec and env.spec.max_episode_steps:
        return env.spec.max_episode_steps
    if env.has_wrapper_attr("_max_episode_steps"):  # a TimeLimit around a class with no id
        return int(env.get_wrapper_attr("_max_episode_steps"))
    arguments = env.spec.kwargs if env.spec else {}
    if frames := arguments.get("max_num_frames_per_episode"):  # ALE counts the emulator's frames.
        return math.ceil(int(frames) / int(np.min(arguments.get("frameskip", 1))))
    return None


def play(env: Env, policy: Player, seed: int, cut: int) -> Outcome:
    """One episode, of at most `cut` steps unless the environment declares its own limit."""
    score, length, limit = 0.0, 0, time_limit(env) or cut
    terminated = truncated = False
    mask_in = masks.reader(env)
    policy.reset()
    try:
        observation, info = calls.reset(env, seed)
        origin = info.get("x_position")
        while not (terminated or truncated) and length < limit:
            action = (
                policy(observation, mask_in(info)) if policy.takes_mask else policy(observation)
            )
            length += 1
            observation, reward, terminated, truncated, info = calls.step(env, action)
            score += reward
            if origin is None:  # The v4 environments report nothing on reset.
                origin = info.get("x_position")
    except Exception as error:
        where = f"step {length} of the episode with seed {seed}"
        raise EnvFailure.raised(f"Evaluation failed at {where}", error) from error
    success = success_in(info)
    if any(base.__name__ == "MiniGridEnv" for base in type(env.unwrapped).__mro__):
        success = score > 0
    distance = float(info["x_position"] - origin) if "x_position" in info else None
    return Outcome(score, length, terminated, truncated, success, distance)


def success_in(info: Mapping[str, Any]) -> Any:
    return info.get("is_success", info.get("success"))


def summarise(played: Iterable[Outcome]) -> dict[str, float]:
    outcomes = list(played)
    scores = [each.score for each in outcomes]
    summary = {
        "episodes": len(outcomes),
        "return_mean": float(np.mean(scores)),
        "return_std": float(np.std(scores)),
        "length_mean": float(np.mean([each.length for each in outcomes])),
    }
    if any(each.success is not None for each in outcomes):
        summary["success_rate"] = float(np.mean([bool(each.success) for each in outcomes]))
    if distances := [each.distance for each in outcomes if each.distance is not None]:
        summary["distance_mean"] = float(np.mean(distances))
    if cut := sum(not (each.terminated or each.truncated) for each in outcomes):
        summary["episodes_cut"] = cut
    return summary
