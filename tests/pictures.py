"""Convolutions by their definition, and a small task that is seen in pixels."""

import gymnasium
import numpy as np
from gymnasium import spaces

from minidreamer import nn
from minidreamer.autograd import grad

SMALL_IMAGES = {"env.image_size": 8, "world.channels": [4, 8], "world.latent": "gaussian"}
SMALL_IMAGES |= {"world.stoch": 4, "world.layers": 1}


def plain_convolution(x, kernel, stride, padding):
    x = np.pad(x, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
    patches = np.lib.stride_tricks.sliding_window_view(x, kernel.shape[:2], (1, 2))
    return np.einsum("nhwcij,ijcd->nhwd", patches[:, ::stride, ::stride], kernel)


def plain_transposed_convolution(x, kernel, stride, padding):
    (count, height, width, _), size = x.shape, len(kernel)
    out = np.zeros((count, *[(n - 1) * stride + size for n in (height, width)], kernel.shape[2]))
    for h, w in np.ndindex(height, width):
        stamp = np.einsum("nd,ijcd->nijc", x[:, h, w], kernel)
        out[:, h * stride : h * stride + size, w * stride : w * stride + size] += stamp
    return out[:, padding:-padding, padding:-padding]


def every_convolution():
    """A function of images [N, 8, 12, 3] that gives a result and all of its gradients."""
    rng = np.random.default_rng(0)
    layers = [nn.Conv(3, 5, 4, 2, rng), nn.ConvPool(5, 9, 5, rng)]
    layers += [nn.UpsampleConv(9, 4, 5, rng), nn.ConvTranspose(4, 3, 4, 2, rng)]

    def function(images):
        x = images
        for layer in layers:
            x = layer(x).tanh()
        parameters = [parameter for layer in layers for parameter in layer.parameters()]
        return x, *grad((x * images).mean(), [images, *parameters])

    return function


class Lamp(gymnasium.Env):
    """One half of the picture is lit, and naming it pays 1. Then the other half is lit."""

    observation_space = spaces.Box(0, 255, (32, 32), np.uint8)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, self.time = self.np_random.integers(2), 0
        return self.picture(), {}

    def step(self, action):
        reward, self.side, self.time = float(action == self.side), 1 - self.side, self.time + 1
        return self.picture(), reward, False, self.time == 6, {}

    def picture(self):
        return np.tile(np.uint8(255) * (np.arange(32) // 16 == self.side), (32, 1))
