"""Parts as a user would write them."""

from minidreamer import nn
from minidreamer.parts import Bonus, Encoder, Planner, RewardHead, concat, full, where


class Bent(Encoder):
    def __init__(self, inputs, outputs, rng, bend=1.0):
        self.bend, self.linear = bend, nn.Linear(2 * inputs, outputs, rng)

    def __call__(self, x):
        return self.linear(concat([x, (self.bend * x).tanh()], -1))


class Flattened(Encoder):
    def __init__(self, shape, outputs, rng):
        self.linear = nn.Linear(shape[0] * shape[1] * shape[2], outputs, rng)

    def __call__(self, x):
        return self.linear(x.reshape(len(x), -1))


class Absolute(RewardHead):
    def __init__(self, latent, rng):
        self.linear = nn.Linear(latent, 1, rng)

    def __call__(self, latents):
        return self.linear(latents)[..., 0]

    def loss(self, latents, reward, first):
        return abs(self(latents) - reward) * (1 - first)


class Unsqueezed(Absolute):
    def __call__(self, latents):
        return self.linear(latents)


class Broadcast(Absolute):
    """Its loss compares every step's guess with the rewards of all sequences."""

    def loss(self, latents, reward, first):
        return abs(self.linear(latents) - reward[:, None])


class Obedient(Planner):
    def __call__(self, ahead, latents, noise):
        return ahead.propose(latents, noise)


class LastReading(Bonus):
    """Where the latent is observed, its last entry is the last reading's standard score."""

    def __init__(self, latent, rng, weight):
        self.weight = weight

    def __call__(self, latents):
        return self.weight * latents[..., -1]


class BangBang(Planner):
    """The better of always pushing one way and always pushing the other."""

    def __call__(self, ahead, latents, noise):
        push = full((len(latents), 1), 1)
        _, forth = ahead.try_out(latents, lambda step, latents: push)
        _, back = ahead.try_out(latents, lambda step, latents: -push)
        return where((forth > back)[:, None], push, -push)
