"""Learn on a rig: here a simulated one, which exists once and keeps real time.

A rod of 16 cm hangs from a motor that is too weak to lift it. The readings are noisy, and a
command takes effect one period late.

From this folder, the same in a shell: minidreamer train rig:Pendulum --rig --steps 1600
"""

import time

import gymnasium
import numpy as np

import minidreamer


class Pendulum(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (3,))  # cos, sin, rad/s
    action_space = gymnasium.spaces.Box(-1, 1, (1,))  # share of the motor's torque
    is_open = False

    def __init__(self, mass=1.0, period=0.02):
        if Pendulum.is_open:
            raise OSError("The port is in use.")
        Pendulum.is_open = True
        self.mass, self.period = mass, period

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.angle = np.pi + self.np_random.uniform(-0.1, 0.1)  # 0 is upright.
        self.speed = self.torque = self.steps = 0
        self.deadline = time.perf_counter() + self.period
        return self.read(), {}

    def step(self, action):
        spare = self.deadline - time.perf_counter()
        time.sleep(max(spare, 0))
        self.deadline += self.period - min(spare, 0)
        self.speed += 0.02 * (93.75 * np.sin(self.angle) + 37.5 * self.torque / self.mass)
        self.speed = np.clip(self.speed, -20, 20)
        self.angle = (self.angle + 0.02 * self.speed + np.pi) % (2 * np.pi) - np.pi
        self.torque, self.steps = float(action[0]), self.steps + 1
        cost = self.angle**2 + 0.016 * self.speed**2 + 0.004 * self.torque**2
        info = {"late": spare < 0, "upright": abs(self.angle) < 0.25}
        return self.read(), -cost, False, self.steps == 200, info

    def read(self):
        angle, speed = self.np_random.normal([self.angle, self.speed], [0.02, 0.25])
        return np.float32([np.cos(angle), np.sin(angle), speed])

    def close(self):
        self.torque, Pendulum.is_open = 0, False


if __name__ == "__main__":
    agent = minidreamer.train("rig:Pendulum", rig=True, steps=1600)
    print(f"return {minidreamer.evaluate(agent, episodes=1)['return_mean']:.1f}, in {agent.run}")
