"""Copies of an environment that are told what to do, and later asked what came of it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np

from minidreamer.envs import calls, masks
from minidreamer.envs.interface import Interface
from minidreamer.envs.make import Env, EnvFailure
from minidreamer.envs.spaces import Floats

type Order = Literal["reset", "act"]  # with a seed, or with an action of the space

_PLAIN = float | int | np.floating | np.integer | np.bool_ | Real  # the quickest checks first


class Arrival(NamedTuple):
    """What one agent step came to. A reset has no length."""

    readings: Floats
    paid: float = 0.0
    length: int = 0  # simulator steps
    terminated: bool = False
    ended: bool = False
    numbers: Mapping[str, float] = {}  # from `info`
    restart: Floats | None = None  # the next episode's first readings, if it has begun already


def numbers_in(info: Mapping[str, Any], prefix: str = "") -> dict[str, float]:
    """Those of nested dictionaries get dotted names."""
    found = {}
    for key, value in info.items():
        if isinstance(value, _PLAIN):
            found[f"{prefix}{key}"] = float(value)
        elif isinstance(value, dict) and prefix.count(".") < 2:
            found |= numbers_in(value, f"{prefix}{key}.")
        elif isinstance(value, np.ndarray) and value.size == 1 and value.dtype.kind in "biuf":
            found[f"{prefix}{key}"] = float(value.item())
    return found


def failure(index: int, step: int, seed: int, error: Exception) -> EnvFailure:
    what = f"Environment {index} failed at step {step} of the episode with seed {seed}"
    return EnvFailure.raised(what, error)


class Copy:
    """One environment, in the agent's terms."""

    def __init__(self, env: Env, interface: Interface, repeat: int, index: int) -> None:
        self._env, self._interface, self._repeat, self._index = env, interface, repeat, index
        self._mask_in = masks.reader(env) if interface.spec.masked else lambda info: None
        self._seed = self._length = 0

    def obey(self, order: Order, argument: Any) -> Arrival:
        try:
            return self._act(argument) if order == "act" else self._reset(argument)
        except Exception as error:
            raise failure(self._index, self._length, self._seed, error) from error

    def _reset(self, seed: int) -> Arrival:
        self._seed, self._length = seed, 0
        observation, info = calls.reset(self._env, seed)
        return Arrival(self._interface.observations.encode(observation, self._mask_in(info)))

    def _act(self, command: Any) -> Arrival:
        """The action is repeated, unless the episode ends or its mask comes to forbid it."""
        paid, start, interface = 0.0, self._length, self._interface
        while True:
            self._length += 1
            observation, reward, terminated, truncated, info = calls.step(self._env, command)
            paid, mask, length = paid + reward, self._mask_in(info), self._length - start
            ended = terminated or truncated
            if ended or length == self._repeat or interface.forbids(command, observation, mask):
                readings = interface.observations.encode(observation, mask)
                return Arrival(readings, paid, length, terminated, ended, info and numbers_in(info))


class Copies:
    """In this process, where each obeys when it is asked. Other kinds begin when they are told."""

    replays = True  # whether a seed and actions can bring an episode back
    lends = False  # whether evaluation disturbs those that train

    def __init__(self, envs: Sequence[Env], spare: Env, interface: Interface, repeat: int) -> None:
        self.count, self.spares, self.lends = len(envs), [spare], spare in envs
        self._copies = [Copy(env, interface, repeat, index) for index, env in enumerate(envs)]
        self._orders: dict[int, tuple[Order, Any]] = {}

    def tell(self, index: int, order: Order, argument: Any) -> None:
        self._orders[index] = order, argument

    def ask(self, index: int) -> Arrival:
        """Of several that were told, ask in the order of telling."""
        return self._copies[index].obey(*self._orders.pop(index))

    def on_spares[Result](
        self, play: Callable[[int, int], Result], seeds: Sequence[int]
    ) -> Iterable[Result]:
        """`play(slot, seed)` for as many of the first seeds as there are `spares`."""
        return [play(0, seeds[0])]
