"""Plants that can exist only once, and simulators that are slow."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

from toys import Cart


class Port(Cart):
    """Refuses a second instance, ever, and notes all that is done to it in `events`."""

    events = []  # noqa: RUF012 (Tests clear it.)

    def __init__(self, period=0.0, trouble=None, at=None, **arguments):
        if "made" in self.events:
            raise OSError("the port is busy")
        super().__init__(**arguments)
        self.period, self.trouble, self.at = period, trouble, at
        self.events.append("made")

    def reset(self, **arguments):
        self.events.append("reset")
        return super().reset(**arguments)

    def step(self, action):
        self.events.append(float(action[0]))
        if len(self.actions()) == self.at:
            self.trouble()
        time.sleep(self.period)
        return super().step(action)

    def close(self):
        self.events.append("closed")

    @classmethod
    def actions(cls):
        return [each for each in cls.events if isinstance(each, float)]


class Slow(Cart):
    """Waits in each step. In a worker it meets its `fate` at its own step 30."""

    def __init__(self, seconds=0.0, fate=None, parent=None, notes=None):
        super().__init__()
        self.seconds, self.fate, self.notes, self.steps = seconds, fate, notes, 0
        self.is_remote = os.getpid() != parent

    def step(self, action):
        time.sleep(self.seconds)
        self.steps += 1
        match self.is_remote and self.steps == 30 and self.fate:
            case "dies":
                os._exit(3)
            case "hangs":
                time.sleep(1000)
            case "raises":
                raise RuntimeError("the solver diverged")
        if self.steps == 1:
            print("Simulators print.", flush=True)
        *result, info = super().step(action)
        return *result, info | ({"handle": lambda: None} if self.notes else {})  # no pickling

    def close(self):
        if self.notes:
            Path(self.notes, f"{os.getpid()}-{id(self)}").touch()


class Doors(gymnasium.Env):
    """Of five doors, two are open at a time. A higher one pays more, and a shut one raises."""

    action_space = spaces.Discrete(5, start=1)
    observation_space = spaces.Box(0, 1, (5,))

    def __init__(self, where="info"):
        self.where = where
        if where == "observation":
            parts = {"open": self.observation_space, "action_mask": spaces.MultiBinary(5)}
            self.observation_space = spaces.Dict(parts)
        if where == "method":
            self.action_masks = lambda: self.open.astype(bool).tolist()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe()

    def step(self, action):
        assert self.open[action - 1], "That door is shut."
        self.time += 1
        observation, info = self.observe()
        return observation, float(action), False, self.time == 7, info

    def observe(self):
        self.open = self.np_random.permutation(np.int8([1, 1, 0, 0, 0]))
        seen, mask = self.open.astype(np.float32), {"action_mask": self.open}
        if self.where == "observation":
            return {"open": seen} | mask, {}
        return seen, mask if self.where == "info" else {}
