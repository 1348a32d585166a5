"""The two kinds of critic. Each judges a dream for the actor, and has a loss of its own."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from minidreamer import nn
from minidreamer.autograd import Noise, Tensor, Variable, concat, full, maximum, minimum, stack
from minidreamer.autograd import stop_gradient as sg
from minidreamer.behavior.actor import Actor
from minidreamer.behavior.dream import Dream
from minidreamer.behavior.returns import (
    lambda_returns,
    mixed_return,
    replay_returns,
    running_product,
)
from minidreamer.common.spec import Steps


class Verdict(NamedTuple):
    """A critic's view of a dream's first K states, and what it has to learn itself."""

    returns: Tensor  # [K, N]
    baseline: Tensor  # [K, N]
    weights: Tensor  # [K, N]
    scale: Tensor  # a typical spread of returns
    loss: Tensor
    terms: dict[str, Tensor]  # of the loss


@dataclass
class Critic(nn.Module, ABC):
    """Networks that give logits over values, each with a slow copy that trails it."""

    relevant: Callable[[Tensor], Tensor]  # what they read of a latent
    fast: list[nn.MLP]
    slow_rate: float
    discount: float
    mix: float  # λ of imagined returns
    replay_mix: float  # λ of returns along real steps

    def __post_init__(self) -> None:
        self.slow = copy.deepcopy(self.fast)

    @abstractmethod
    def judge(
        self, dream: Dream, steps: Steps[Tensor], latents: Tensor, actor: Actor, noise: Noise
    ) -> Verdict:
        """`latents` [T, B, L] are those of the real `steps`."""

    @abstractmethod
    def value(self, latents: Tensor, actor: Actor, actions: Tensor | None = None) -> Tensor:
        """[..., L] -> [...], of taking `actions` if it can tell, or else the actor's likeliest."""

    def make_room(self, least: float, most: float) -> None:
        """Be told how large the discounted sums of real rewards are."""

    def move_bins(self, bonuses: list[Tensor]) -> None:
        """Before each `judge`, with any bonuses [T, B] that `make_room` was not told of."""

    def parameters(self) -> list[nn.Parameter]:
        return [parameter for network in self.fast for parameter in network.parameters()]

    def update_slow(self) -> None:
        for slow, fast in zip(self.slow, self.fast, strict=True):
            nn.trail(slow, fast, self.slow_rate)

    def _replay_returns(self, steps: Steps[Tensor], values: Tensor) -> tuple[Tensor, Tensor]:
        discounts = (1 - steps.terminal) * self.discount
        return replay_returns(steps.reward, discounts, steps.first, values, self.replay_mix)


@dataclass
class StateCritic(Critic):
    """DreamerV3's V(s): learned on the dream, and on real steps with the dream's returns."""

    replay_weight: float

    def __post_init__(self) -> None:
        super().__post_init__()
        self.return_range = Variable(np.zeros(2))

    def judge(
        self, dream: Dream, steps: Steps[Tensor], latents: Tensor, actor: Actor, noise: Noise
    ) -> Verdict:
        values = self.value(dream.latents, actor)
        mix = full(values[1:].shape, self.mix)
        discounts = dream.continues * self.discount
        returns = lambda_returns(dream.rewards[1:], discounts[1:], values[1:], mix)
        nn.move_toward(self.return_range, nn.quantiles(returns, (0.05, 0.95)), 0.01)
        scale = maximum(self.return_range[1] - self.return_range[0], 1)
        weights = sg(running_product(discounts[:-1]))

        # The last state has no target, but stays in so that `values` shares this forward pass.
        padding = full(returns[:1].shape, 0)
        errors = self._errors(sg(dream.latents), concat([returns, padding]))
        loss = (errors * concat([weights, padding])).sum() / weights.size
        terms = {"critic": loss}
        if self.replay_weight:
            targets, within = self._replay_returns(steps, returns[0].reshape(*steps.reward.shape))
            terms["replay_critic"] = (self._errors(latents[:-1], targets) * within).mean()
            loss += self.replay_weight * terms["replay_critic"]
        return Verdict(returns, values[:-1], weights, scale, loss, terms)

    def value(self, latents: Tensor, actor: Actor, actions: Tensor | None = None) -> Tensor:
        return nn.TwoHot(self.fast[0](self.relevant(latents))).mean

    def _errors(self, latents: Tensor, targets: Tensor) -> Tensor:
        latents = self.relevant(latents)
        value, slow = nn.TwoHot(self.fast[0](latents)), nn.TwoHot(self.slow[0](latents))
        return -(value.log_prob(targets) + value.log_prob(slow.mean))


@dataclass
class ActionCritic(Critic):
    """Two Q(s, a). Dreams show them what the actor would do now, and real steps keep them true."""

    dream_weight: float

    def __post_init__(self) -> None:
        super().__post_init__()
        self.seen = Variable(np.zeros(2))  # the least and greatest discounted sum of real rewards
        self.bounds = Variable(np.zeros(2))  # of the bins

    def judge(
        self, dream: Dream, steps: Steps[Tensor], latents: Tensor, actor: Actor, noise: Noise
    ) -> Verdict:
        next_values = self._value(self.slow, latents[1:], actor.sample(latents[1:], noise).action)
        targets, within = self._replay_returns(steps, concat([next_values[:1], next_values]))
        taken = self._histograms(self.fast, latents[:-1], steps.action[1:])
        errors = -stack([histogram.log_prob(targets) for histogram in taken])
        loss = (errors * within).mean()
        terms = {"critic": loss}

        start, choice, weights = dream.latents[:1], dream.stacked(1), sg(dream.continues[:1])
        if self.dream_weight and dream.horizon:
            targets = self._imagined_return(self.slow, dream)
            chosen = self._histograms(self.fast, sg(start), sg(choice.action))
            errors = -stack([histogram.log_prob(targets) for histogram in chosen])
            terms["dream_critic"] = (errors * weights).mean()
            loss += self.dream_weight * terms["dream_critic"]
        baseline = self._value(self.fast, start, choice.centre)
        scale = (self.bounds[1] - self.bounds[0]) / 100
        return Verdict(
            self._imagined_return(self.fast, dream), baseline, weights, scale, loss, terms
        )

    def _imagined_return(self, networks: list[nn.MLP], dream: Dream) -> Tensor:
        """[1, N], of each dream's first action."""
        mix, actions = self.mix, dream.stacked(dream.horizon + 1).action
        unheeded = dream.horizon if mix == 1 else 0  # Only the last value counts then.
        values = self._value(networks, dream.latents[unheeded:], actions[unheeded:])
        if not dream.horizon:
            return values
        discounts = dream.continues[1:] * self.discount
        values = values.broadcast_to(dream.rewards.shape)
        return mixed_return(dream.rewards[1:], discounts, values, mix)

    def value(self, latents: Tensor, actor: Actor, actions: Tensor | None = None) -> Tensor:
        return self._value(self.fast, latents, actor.mode(latents) if actions is None else actions)

    def make_room(self, least: float, most: float) -> None:
        low, high = self.seen.numpy()
        self.seen.assign(np.array([min(low, least), max(high, most)]))

    def move_bins(self, bonuses: list[Tensor]) -> None:
        """Follow real returns and never the critic's own, which could push the bins forever."""
        reach: Tensor = self.seen
        for bonus in bonuses:  # as if the poorest and the richest sequence went on for ever
            rates = bonus.mean(0) * (1 / (1 - self.discount))
            reach += stack([minimum(rates.min(), 0), maximum(rates.max(), 0)])
        margin = (reach[1] - reach[0]) * np.array([-0.2, 0.2]) + np.array([-1e-12, 1e-12])
        unset = self.bounds[1] - self.bounds[0] < 1e-11
        nn.move_toward(self.bounds, reach + margin, maximum(unset, 0.002))

    def _histograms(
        self, networks: list[nn.MLP], latents: Tensor, actions: Tensor
    ) -> list[nn.Histogram]:
        inputs = concat([self.relevant(latents), actions], -1)
        return [nn.Histogram(net(inputs), self.bounds[0], self.bounds[1]) for net in networks]

    def _value(self, networks: list[nn.MLP], latents: Tensor, actions: Tensor) -> Tensor:
        return minimum(*[q.mean for q in self._histograms(networks, latents, actions)])
