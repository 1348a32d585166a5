"""Small environments and one small agent, shared so that its kernels are compiled once."""

import os
import signal
from contextlib import closing, contextmanager

import gymnasium
import numpy as np
from gymnasium import spaces

import minidreamer
from minidreamer.envs.origin import Origin
from minidreamer.training import checkpoint
from minidreamer.training.opening import findings_for, open_simulation

TINY = {
    "env.count": 2,
    "training.random_steps": 40,
    "training.steps_per_update": 3,
    "training.eval_episodes": 2,
    "replay.capacity": 300,
    "replay.batch": 4,
    "replay.length": 6,
    "world.deter": 8,
    "world.hidden": 8,
    "behavior.actor": [8],
    "behavior.critic": [8],
    "behavior.horizon": 1,
}
TINY_FLAGS = [f"--set={key}={value}" for key, value in TINY.items()]


class Cart(gymnasium.Env):
    """A mass that is pushed along a line. It observes [position, velocity, step number]."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float64)
    action_space = spaces.Box(-2, 2, (1,))

    def __init__(self, mass=1.0, length=13, end="truncated"):
        self.mass, self.length, self.end = mass, length, end
        self.state = np.zeros(3)  # The same array is returned at every step.

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state[:] = self.np_random.normal(), 0, 0
        return self.state, {"x_position": self.state[0]}

    def step(self, action):
        assert action in self.action_space
        self.state[1] = 0.9 * self.state[1] + action[0] / self.mass + self.np_random.normal() / 10
        self.state += self.state[1] / 10, 0, 1
        over = self.state[2] == self.length
        terminated = over and self.end in ("terminated", "both")
        truncated = over and self.end in ("truncated", "both")
        return self.state, -abs(self.state[0]), terminated, truncated, {"x_position": self.state[0]}

    def render(self):
        raise RuntimeError("no display")


class Faulty(Cart):
    """Goes wrong at its own step `at`, as the environment variable FAULT says."""

    def __init__(self, at=50, **kwargs):
        super().__init__(**kwargs)
        self.steps_left = at

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.steps_left -= 1
        match os.environ.get("FAULT") if self.steps_left == 0 else None:
            case None:
                pass
            case "observation":
                observation = observation * [1, np.nan, 1]
            case "reward":
                reward = np.inf
            case "raise":
                raise RuntimeError("the motor burnt out")
            case name:
                signal.raise_signal(signal.Signals[name])
        return observation, reward, *rest


class Sampled(gymnasium.Env):
    """Observes samples of any space, and insists on actions from its action space."""

    def __init__(self, observation_space=Cart.observation_space, action_space=Cart.action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space
        self.steps += 1
        return self.observation_space.sample(), 1, self.steps == 7, False, {}


def train(out, target="toys:Cart", settings=None, **arguments):
    return minidreamer.train(target, out=out, settings=TINY | (settings or {}), **arguments)


@contextmanager
def simulation(config, factory=None):
    with (
        closing(Origin(factory)) as origin,
        open_simulation(config, origin, findings_for(config, origin, None)) as opened,
    ):
        yield opened


def latest(run):
    return checkpoint.read(run / "latest.safetensors")


def same_learner(one, other):
    ours, theirs = (latest(run).groups["learner"] for run in (one, other))
    return all(np.array_equal(ours[name], theirs[name]) for name in ours)


def contents(run):
    return {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
