"""Tiny tasks whose best return is known."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Task(gymnasium.Env):
    """Episodes of `length` steps. `begin` gives an observation, `advance` also a reward."""

    length = 8
    ends_by_itself = False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.array(self.begin(), np.float64), {}

    def step(self, action):
        self.time += 1
        observation, reward = self.advance(action)
        over = self.time == self.length
        ends = (over, False) if self.ends_by_itself else (False, over)
        return np.array(observation, np.float64), float(reward), *ends, {}


class Reach(Task):
    """Move a point to 0 from ±1, at most 0.5 a step, paying the distance. The best return is -0.5.

    Random moves get about -8. Readings are the position, noise and a constant, times `scales`.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float64)

    def __init__(self, discrete=False, scales=(1, 1, 1), pay=1.0):
        self.action_space = spaces.Discrete(3, start=-1) if discrete else spaces.Box(-1, 1, ())
        self.scales, self.pay = np.array(scales), pay

    def begin(self):
        self.position = self.np_random.choice([-1.0, 1.0])
        return self.advance(0)[0]

    def advance(self, action):
        self.position = np.clip(self.position + 0.5 * action, -2, 2)
        readings = [self.position, self.np_random.normal(), 3]
        return self.scales * readings, -abs(self.position) * self.pay


class Echo(Task):
    """The observation and the reward are the action just taken."""

    observation_space = action_space = spaces.Box(-1, 1, (1,), np.float64)

    def begin(self):
        return [0]

    def advance(self, action):
        return action, action[0]


class Cue(Task):
    """The first observation shows a cue. The action `delay` steps later earns 1 if it names it."""

    observation_space = spaces.Box(-1, 1, (2,), np.float64)
    action_space = spaces.Discrete(2)
    ends_by_itself = True

    def __init__(self, delay=8):
        self.length = delay + 1

    def begin(self):
        self.cue = self.np_random.integers(2)
        return [2 * self.cue - 1, 0]

    def advance(self, action):
        return [0, self.time == self.length - 1], self.time == self.length and action == self.cue


class Quit(Task):
    """Action 1 earns 2 and ends the episode. Action 0 earns 1, and after one step a time limit
    cuts in: only an agent that looks past the limit, and not past the end, prefers it."""

    observation_space = spaces.Box(0, 1, (1,), np.float64)
    action_space = spaces.Discrete(2)
    length = 1

    def begin(self):
        return [0]

    def advance(self, action):
        self.ends_by_itself = action == 1
        return [action], 1 + action


class Glitch(Reach):
    """Reach, in which the reading or the reward of a copy's 150th step is wildly wrong."""

    def __init__(self, what):
        super().__init__()
        self.what, self.calls = what, 0

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.calls += 1
        if self.calls == 150 and self.what == "reward":
            reward = 1e6
        elif self.calls == 150:
            observation[0] = 1e6
        return observation, reward, *rest


class Corridor(Task):
    """Effort costs, and only the far end pays. It takes 25 steps at full speed to get there."""

    observation_space = spaces.Box(-1, 1, (1,), np.float64)
    action_space = spaces.Box(-1, 1, (1,))
    length = 80

    def begin(self):
        self.position = 0.0
        return [0]

    def advance(self, action):
        self.position = np.clip(self.position + action[0] / 25, 0, 1)
        return [self.position], (self.position == 1) - 0.01 * action[0] ** 2


class Lag(Task):
    """The observation is the action before last, which only memory holds."""

    observation_space = action_space = spaces.Box(-1, 1, (1,), np.float64)
    length = 20

    def begin(self):
        self.pending = [0.0]
        return [0]

    def advance(self, action):
        shown, self.pending = self.pending, action
        return shown, -abs(shown[0])


class Plateau(Task):
    """The reading is noise about a level, which is 0 but in one episode of 150, where it is 100."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = spaces.Box(-1, 1, (1,))
    length = 3

    def begin(self):
        self.level = 100 * (self.np_random.random() < 1 / 150)
        return self.advance(0)[0]

    def advance(self, action):
        return [self.level + self.np_random.normal()], 0
