"""Planning: what an action sequence is worth, and the cross-entropy method to find a good one."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from minidreamer import nn
from minidreamer.autograd import Noise, Tensor, concat, full, stack, where
from minidreamer.behavior.actor_critic import ActorCritic
from minidreamer.behavior.returns import mixed_return
from minidreamer.common.errors import UserError
from minidreamer.common.spec import Spec
from minidreamer.nn.distributions import race
from minidreamer.world import WorldModel
from minidreamer.world.masks import allowed_choices

UNIMIX = 0.01  # keeps every choice possible in the next round


@dataclass
class Lookahead:
    """What a planner can ask of the agent."""

    world: WorldModel
    horizon: int
    discount: float
    bonuses: dict[str, float]  # the share that it is paid of each of the world's
    behavior: ActorCritic | None = None
    bootstraps: bool = False  # whether the critic's value of the last state counts
    mix: float = 1  # λ: below 1, the critic's value of each step counts too
    explores: bool = False

    def propose(self, latents: Tensor, noise: Noise) -> Tensor:
        """Actions [M, A] of the averaged actor, or while exploring of the one that is learning."""
        if not self.behavior:
            raise UserError("This planner asks for the actor. Set behavior.actor_critic=true.")
        return self.behavior.actor.sample(latents, noise, averaged=not self.explores).action

    def try_out(
        self, starts: Tensor, policy: Callable[[int, Tensor], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Follow `policy(step, latents)` from latents [M, L]: actions [H, M, A] and returns [M].

        The prior gives its likeliest state, so that the same candidates always rank the same.
        Nothing counts after a predicted end.
        """
        world, taken = self.world, list[Tensor]()

        def act(latents: Tensor) -> Tensor:
            taken.append(policy(len(taken), latents))
            return taken[-1]

        latents, rewards = world.imagine(starts, act, self.horizon, None)
        actions, rewards = stack(taken), world.with_bonuses(rewards[1:], latents[1:], self.bonuses)
        discounts = world.continues(latents[1:]).clip(0, 1) * self.discount
        on_the_way, at_the_end = full(rewards.shape, 0), full(rewards[:1].shape, 0)
        if self.behavior and self.bootstraps:
            actor, critic = self.behavior.actor, self.behavior.critic
            at_the_end = critic.value(latents[-1:], actor)
            if self.mix < 1:
                on_the_way = critic.value(latents[:-1], actor, actions)
        values = concat([on_the_way, at_the_end])
        return actions, mixed_return(rewards, discounts, values, self.mix)[0]


class Planner(ABC):
    @abstractmethod
    def __call__(self, ahead: Lookahead, latents: Tensor, noise: Noise) -> Tensor:
        """Latents [N, L] -> the actions [N, A] to take now."""


@dataclass
class CrossEntropy(Planner):
    """Sample action sequences, imagine them, and fit the next round to the best."""

    candidates: int
    elites: int
    rounds: int
    from_actor: int

    def __call__(self, ahead: Lookahead, latents: Tensor, noise: Noise) -> Tensor:
        """The first action of the best sequence of any round."""
        spec, (count, size) = ahead.world.spec, latents.shape
        shape = (ahead.horizon, self.candidates, count, spec.actions)
        starts = latents.broadcast_to((self.candidates, count, size)).reshape(-1, size)
        mean, std = (full((ahead.horizon, 1, count, spec.actions), x) for x in (0, 1))
        best_action, best_score = mean[0, 0], full((count, 1), -np.inf)
        for number in range(self.rounds):
            drawn = _draw(spec, mean.broadcast_to(shape), std.broadcast_to(shape), noise)
            seeded = self.from_actor * count if number == 0 else 0
            actions, scores = ahead.try_out(starts, _following(ahead, drawn, seeded, noise))
            actions, scores = actions.reshape(*shape), scores.reshape(-1, count)
            ranks = _ranks(scores.T).T[..., None]  # [C, N, 1]

            top = scores.max(0)[:, None]
            best_action = where(top > best_score, (actions[0] * ranks.equal(0)).sum(0), best_action)
            best_score = where(top > best_score, top, best_score)
            weights = (ranks < self.elites) * (1 / self.elites)
            mean = (actions * weights).sum(1, keepdims=True)
            std = ((actions - mean).square() * weights).sum(1, keepdims=True).sqrt()
        return where(nn.is_finite(best_score), best_action, np.nan)


def _draw(spec: Spec, mean: Tensor, std: Tensor, noise: Noise) -> list[Tensor]:
    """The continuous values within their bounds, then a `race` for each one-hot block."""
    size, parts = spec.continuous, []
    if size:
        parts.append(nn.Gaussian(mean[..., :size], std[..., :size]).sample(noise).clip(-1, 1))
    for block, choices in zip(spec.blocks, spec.discrete, strict=True):
        chances = mean[..., size + block.start : size + block.stop] + UNIMIX / choices
        parts.append(race(chances, noise))
    return parts


def _following(
    ahead: Lookahead, drawn: list[Tensor], seeded: int, noise: Noise
) -> Callable[[int, Tensor], Tensor]:
    """A policy that takes what was `drawn`, but the actor drives the first `seeded` rows."""
    spec = ahead.world.spec
    split = bool(spec.continuous)
    values, races = drawn[:split], drawn[split:]
    unmasked = concat(values + [nn.one_hot_argmax(x) for x in races], -1)

    def policy(step: int, latents: Tensor) -> Tensor:
        action = unmasked[step].reshape(len(latents), -1)
        if spec.masked:  # Only the allowed choices run, and these are known only now.
            parts = [x[step].reshape(len(latents), -1) for x in drawn]
            runners = zip(parts[split:], allowed_choices(spec, latents), strict=True)
            action = concat(parts[:split] + [nn.one_hot_argmax(x * on) for x, on in runners], -1)
        if not seeded:
            return action
        proposed = ahead.propose(latents[:seeded], noise)
        return proposed if seeded == len(latents) else concat([proposed, action[seeded:]])

    return policy


def _ranks(scores: Tensor) -> Tensor:
    """How many entries of the last axis beat each one. Of equals, the earlier wins."""
    own, other = scores[..., :, None], scores[..., None, :]
    earlier = Tensor(np.tri(scores.shape[-1], k=-1))
    return ((other > own) + other.equal(own) * earlier).sum(-1)
