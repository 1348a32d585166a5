"""A task seen through a poor camera: minidreamer train camera:Reach --steps 15000"""

import gymnasium
import numpy as np
from gymnasium.spaces import Box

SIDE, STEPS, SPEED = 64, 30, 0.1


class Reach(gymnasium.Env):
    """Steer a bright square onto a dim one. The backdrop is new in each episode, and noisy."""

    observation_space = Box(0, 255, (SIDE, SIDE, 3), np.uint8)
    action_space = Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hand, self.mark = self.np_random.uniform(0, 1, (2, 2))
        corners, ramp = self.np_random.uniform(20, 80, (2, 2, 3)), np.linspace([1, 0], [0, 1], SIDE)
        self.backdrop, self.time = np.einsum("ya,xb,abc->yxc", ramp, ramp, corners), 0
        return self.picture(), {}

    def step(self, action):
        self.hand = np.clip(self.hand + SPEED * action, 0, 1)
        self.time += 1
        reward = max(1 - 2 * np.linalg.norm(self.hand - self.mark), 0)
        return self.picture(), reward, False, self.time == STEPS, {}

    def picture(self):
        image = self.backdrop + self.np_random.normal(0, 12, self.backdrop.shape)
        for place, light in ((self.mark, 70), (self.hand, 150)):
            row, column = np.round(place * (SIDE - 6)).astype(int)
            image[row : row + 6, column : column + 6] += light
        return image.clip(0, 255).astype(np.uint8)

    def best_action(self):
        return np.clip((self.mark - self.hand) / SPEED, -1, 1)
