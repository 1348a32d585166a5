"""A part of your own: a bonus for states that are still new (random network distillation).

From this folder: minidreamer train Pendulum-v1 --steps 1500 --set behavior.bonus=own_part:Surprise
"""

import numpy as np

import minidreamer
from minidreamer import nn
from minidreamer.parts import Bonus, Variable, stop_gradient


class Surprise(Bonus):
    """A network learns to copy a fixed random one. It is worst where the agent has seldom been."""

    def __init__(self, latent, rng, weight=1.0, width=32):
        self.weight = weight
        self.copy = nn.MLP(latent, [2 * width], width, rng)
        # A plain Variable is stored with the run, and is not trained.
        self.original = Variable(rng.normal(size=(latent, width)) / np.sqrt(latent))

    def miss(self, latents):
        """[..., latent] -> [...]"""
        return (self.copy(latents) - (2 * latents @ self.original).tanh()).square().mean(-1)

    def __call__(self, latents):
        return self.weight * self.miss(latents)

    def loss(self, latents, batch):
        # The world model is not to make states easier to copy.
        return self.miss(stop_gradient(latents))


if __name__ == "__main__":
    settings = {"behavior.bonus": "own_part:Surprise", "behavior.bonus_args.weight": 3.0}
    agent = minidreamer.train("Pendulum-v1", steps=1500, settings=settings)
    print(f"mean return {minidreamer.evaluate(agent)['return_mean']:.1f}")
