"""The two kinds of critic. Each judges a dream for the actor, and has a loss of its own."""

import copy

import numpy as np

from minidreamer import nn
from minidreamer.autograd import Noise, Tensor, Variable, concat, full, maximum, minimum, stack
from minidreamer.autograd import stop_gradient as sg
from minidreamer.behavior.actor import Actor
from minidreamer.behavior.dream import Dream, Verdict
from minidreamer.behavior.returns import (
    lambda_returns,
    mixed_return,
    replay_returns,
    running_product,
)
from minidreamer.common.spec import Steps
from minidreamer.config.agent import BehaviorSettings
from minidreamer.world.rssm import RSSM


class Critic(nn.Module):
    """Networks that give logits over values, each with a slow copy that trails it."""

    def __init__(
        self,
        rssm: RSSM,
        actions: int,
        count: int,
        settings: BehaviorSettings,
        rng: np.random.Generator,
    ) -> None:
        self.settings, self._relevant = settings, rssm.relevant
        inputs = rssm.latent_size + actions

        def networks(rng: np.random.Generator) -> list[nn.MLP]:
            return [
                nn.MLP(inputs, settings.critic, settings.bins, rng, gain=0) for _ in range(count)
            ]

        self.slow = networks(copy.deepcopy(rng))
        self.fast = networks(rng)

    def parameters(self) -> list[nn.Parameter]:
        return [parameter for network in self.fast for parameter in network.parameters()]

    def update_slow(self) -> None:
        for slow, fast in zip(self.slow, self.fast, strict=True):
            nn.trail(slow, fast, self.settings.slow_rate)

    def _replay_returns(self, steps: Steps[Tensor], values: Tensor) -> tuple[Tensor, Tensor]:
        discounts = (1 - steps.terminal) * self.settings.discount
        return replay_returns(
            steps.reward, discounts, steps.first, values, self.settings.replay_mix
        )


class StateCritic(Critic):
    """DreamerV3's V(s): learned on the dream, and on real steps with the dream's returns."""

    def __init__(self, rssm: RSSM, settings: BehaviorSettings, rng: np.random.Generator) -> None:
        super().__init__(rssm, 0, 1, settings, rng)
        self.return_range = Variable(np.zeros(2))

    def judge(
        self, dream: Dream, steps: Steps[Tensor], latents: Tensor, actor: Actor, noise: Noise
    ) -> tuple[Verdict, dict[str, Tensor]]:
        values = self.value(dream.latents, actor)
        mix = full(values[1:].shape, self.settings.mix)
        discounts = dream.continues * self.settings.discount
        returns = lambda_returns(dream.rewards[1:], discounts[1:], values[1:], mix)
        nn.move_toward(self.return_range, nn.quantiles(returns, (0.05, 0.95)), 0.01)
        scale = maximum(self.return_range[1] - self.return_range[0], 1)
        weights = sg(running_product(discounts[:-1]))

        # The last state has no target, but stays in so that `values` shares this forward pass.
        padding = full(returns[:1].shape, 0)
        errors = self._errors(sg(dream.latents), concat([returns, padding]))
        losses = {"critic": (errors * concat([weights, padding])).sum() / weights.size}
        if self.settings.replay_weight:
            targets, within = self._replay_returns(steps, returns[0].reshape(*steps.reward.shape))
            losses["replay_critic"] = (self._errors(latents[:-1], targets) * within).mean()
        return Verdict(returns, values[:-1], weights, scale), losses

    def value(self, latents: Tensor, actor: Actor, actions: Tensor | None = None) -> Tensor:
        return nn.TwoHot(self.fast[0](self._relevant(latents))).mean

    def _errors(self, latents: Tensor, targets: Tensor) -> Tensor:
        latents = self._relevant(latents)
        value, slow = nn.TwoHot(self.fast[0](latents)), nn.TwoHot(self.slow[0](latents))
        return -(value.log_prob(targets) + value.log_prob(slow.mean))


class ActionCritic(Critic):
    """Two Q(s, a). Dreams show them what the actor would do now, and real steps keep them true."""

    def __init__(
        self, rssm: RSSM, actions: int, settings: BehaviorSettings, rng: np.random.Generator
    ) -> None:
        super().__init__(rssm, actions, 2, settings, rng)
        self.seen = Variable(np.zeros(2))  # the least and greatest discounted sum of real rewards
        self.bounds = Variable(np.zeros(2))  # of the bins

    def judge(
        self, dream: Dream, steps: Steps[Tensor], latents: Tensor, actor: Actor, noise: Noise
    ) -> tuple[Verdict, dict[str, Tensor]]:
        self._move_bins()
        next_values = self._value(self.slow, latents[1:], actor.sample(latents[1:], noise).action)
        targets, within = self._replay_returns(steps, concat([next_values[:1], next_values]))
        taken = self._histograms(self.fast, latents[:-1], steps.action[1:])
        errors = -stack([histogram.log_prob(targets) for histogram in taken])

        losses = {"critic": (errors * within).mean()}

        start, choice, weights = dream.latents[:1], dream.stacked(1), sg(dream.continues[:1])
        if self.settings.dream_weight and self.settings.horizon:
            targets = self._imagined_return(self.slow, dream)
            chosen = self._histograms(self.fast, sg(start), sg(choice.action))
            errors = -stack([histogram.log_prob(targets) for histogram in chosen])
            losses["dream_critic"] = (errors * weights).mean()
        baseline = self._value(self.fast, start, choice.centre)
        scale = (self.bounds[1] - self.bounds[0]) / 100
        return Verdict(self._imagined_return(self.fast, dream), baseline, weights, scale), losses

    def _imagined_return(self, networks: list[nn.MLP], dream: Dream) -> Tensor:
        """[1, N], of each dream's first action."""
        mix, actions = self.settings.mix, dream.stacked(len(dream.choices)).action
        unheeded = self.settings.horizon if mix == 1 else 0  # Only the last value counts then.
        values = self._value(networks, dream.latents[unheeded:], actions[unheeded:])
        if not self.settings.horizon:
            return values
        discounts = dream.continues[1:] * self.settings.discount
        values = values.broadcast_to(dream.rewards.shape)
        return mixed_return(dream.rewards[1:], discounts, values, mix)

    def value(self, latents: Tensor, actor: Actor, actions: Tensor | None = None) -> Tensor:
        """Of taking `actions`, or else the actor's likeliest."""
        return self._value(self.fast, latents, actor.mode(latents) if actions is None else actions)

    def _move_bins(self) -> None:
        """Follow real returns and never the critic's own, which could push the bins forever."""
        margin = (self.seen[1] - self.seen[0]) * np.array([-0.2, 0.2]) + np.array([-1e-12, 1e-12])
        unset = self.bounds[1] - self.bounds[0] < 1e-11
        nn.move_toward(self.bounds, self.seen + margin, maximum(unset, 0.002))

    def _histograms(
        self, networks: list[nn.MLP], latents: Tensor, actions: Tensor
    ) -> list[nn.Histogram]:
        inputs = concat([self._relevant(latents), actions], -1)
        return [nn.Histogram(net(inputs), self.bounds[0], self.bounds[1]) for net in networks]

    def _value(self, networks: list[nn.MLP], latents: Tensor, actions: Tensor) -> Tensor:
        return minimum(*[q.mean for q in self._histograms(networks, latents, actions)])
