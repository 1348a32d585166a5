"""Train on an environment of your own: here, a puck that must be steered to the origin.

From this folder, the same in a shell: minidreamer train own_environment:Puck --env-arg mass=2
"""

import gymnasium
import numpy as np

import minidreamer


class Puck(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (4,))  # position and velocity
    action_space = gymnasium.spaces.Box(-10, 10, (2,))  # force

    def __init__(self, mass=1.0):
        self.mass = mass

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.velocity, self.time = self.np_random.normal(size=2), np.zeros(2), 0
        return self.observe(), {}

    def step(self, action):
        self.velocity += 0.1 * (action / self.mass - 3 * self.velocity)
        self.position += 0.1 * self.velocity
        self.time += 1
        return self.observe(), -np.linalg.norm(self.position), False, self.time == 30, {}

    def observe(self):
        return np.concatenate([self.position, self.velocity], dtype=np.float32)


if __name__ == "__main__":
    agent = minidreamer.train("own_environment:Puck", env_args={"mass": 2}, steps=1000)
    print(f"return {minidreamer.evaluate(agent)['return_mean']:.1f}, saved in {agent.run}")
