"""A user's own vector environment, in any autoreset mode."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, utils

from minidreamer.common.errors import UserError
from minidreamer.envs import masks
from minidreamer.envs.actions import Actions

type Info = dict[str, Any]


class Result(NamedTuple):
    """Of one copy."""

    observation: Any
    info: Info
    reward: Any = None  # None at a reset
    terminated: bool = False
    truncated: bool = False
    restart: Result | None = None  # if the next episode has begun in the same call


class Vector(gymnasium.Env[Any, Any]):
    """As an `Env` it is the first copy, beside which the others act at random."""

    def __init__(self, vector: VectorEnv[Any, Any, Any], owned: bool) -> None:
        self.vector, self.count, self._owned = vector, vector.num_envs, owned
        self.observation_space = vector.single_observation_space
        self.action_space = vector.single_action_space
        self.spec, self.metadata = vector.spec, vector.metadata
        self.render_mode = vector.render_mode
        self._mode = AutoresetMode(vector.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._actions, self._latest = Actions(self.action_space), list[Result]()
        self._is_sound = True
        inner: Any = vector.unwrapped
        self._masks = getattr(vector, masks.METHOD, None) or getattr(inner, masks.METHOD, None)
        is_stock = isinstance(inner, SyncVectorEnv | AsyncVectorEnv)
        if is_stock and all(inner.call("has_wrapper_attr", masks.METHOD)):
            self._masks = lambda: inner.call(masks.METHOD)

    @property
    def restarting(self) -> list[bool]:
        """Which copies will ignore their next action, and begin an episode."""
        return [each.terminated or each.truncated for each in self._latest]

    def reset_all(self, seed: int | None) -> list[Result]:
        if any(self.restarting):  # AsyncVectorEnv may keep these pending through a reset.
            self.step_all({})
        with self._calling():
            self._latest = self._split(*self.vector.reset(seed=seed))
        return self._latest

    def step_all(self, commands: Mapping[int, Any]) -> list[Result]:
        """Copies with no command take a random action that is allowed."""
        actions = [commands[i] if i in commands else self._any(i) for i in range(self.count)]
        empty: Any = utils.create_empty_array(self.action_space, self.count)
        with self._calling():
            return self._step(utils.concatenate(self.action_space, actions, empty))

    def _step(self, actions: Any) -> list[Result]:
        observations, *outcomes, infos = self.vector.step(actions)
        ended = np.logical_or(*outcomes[1:])
        lasts = self._latest = self._split(observations, infos)
        restarts = ended & (self._mode != AutoresetMode.NEXT_STEP)
        if self._mode == AutoresetMode.SAME_STEP:
            lasts = [
                Result(x.info["final_obs"], x.info.get("final_info", {})) if end else x
                for x, end in zip(lasts, ended, strict=True)
            ]
        elif restarts.any():
            lasts = deepcopy(lasts)  # The reset may write to the same arrays.
            fresh = self._split(*self.vector.reset(options={"reset_mask": ended}))
            self._latest = [(fresh if end else lasts)[i] for i, end in enumerate(ended)]
        begun = [x if restart else None for x, restart in zip(self._latest, restarts, strict=True)]
        results = [
            Result(last.observation, last.info, *rest)
            for last, *rest in zip(lasts, *outcomes, begun, strict=True)
        ]
        self._latest = [each.restart or each for each in results]
        return results

    @contextmanager
    def _calling(self) -> Iterator[None]:
        self._is_sound = False
        try:
            yield
        except KeyboardInterrupt:  # Ctrl-C ends Gymnasium's workers, which send it here.
            raise UserError("it was interrupted") from None
        except (EOFError, ConnectionError) as error:
            if isinstance(self.vector.unwrapped, AsyncVectorEnv):
                raise UserError(f"one of its processes has ended ({error!r})") from error
            raise
        self._is_sound = True

    def _split(self, observations: Any, infos: Info) -> list[Result]:
        if self._masks:
            infos = {masks.KEY: self._masks()} | infos
        rows = utils.iterate(self.vector.observation_space, observations)
        return [Result(row, dict(_entries(infos, index))) for index, row in enumerate(rows)]

    def _any(self, index: int) -> Any:
        observation, info = self._latest[index][:2]
        mask = masks.Mask(sum(self._actions.discrete), self.observation_space)
        allowed = mask.encode(observation, info.get(masks.KEY))[None] if mask.size else None
        return self._actions.decode(self._actions.random(1, self.np_random, allowed))[0]

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        return self.reset_all(seed)[0][:2]

    def step(self, action: Any) -> Any:
        observation, info, *outcome, _ = self.step_all({0: action})[0]
        return observation, *outcome, info

    def render(self) -> Any:
        frames: Sequence[Any] = self.vector.render() or [None]
        return frames[0]

    def close(self) -> None:
        if not self._is_sound and isinstance(inner := self.vector.unwrapped, AsyncVectorEnv):
            for process in inner.processes:  # Its own `close` needs them all to answer.
                process.kill()
                process.join()
            inner.closed = True
        elif self._owned:
            self.vector.close()


def _entries(infos: Info, index: int) -> Iterator[tuple[str, Any]]:
    """Beside each key, `_key` may say which copies gave it."""
    for key, column in infos.items():
        if str(key).startswith("_") or (f"_{key}" in infos and not infos[f"_{key}"][index]):
            continue
        if isinstance(column, dict):
            yield key, dict(_entries(column, index))
        elif isinstance(column, list | tuple | np.ndarray) and np.iterable(column):
            yield from ((key, value) for value in column[index : index + 1])
        else:
            yield key, column
