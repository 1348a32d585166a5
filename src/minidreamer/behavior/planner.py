"""The cross-entropy method: sample action sequences, imagine them, refit to the best."""

import itertools
from collections.abc import Callable

import numpy as np

from minidreamer import nn
from minidreamer.autograd import Noise, Tensor, concat, full, stack, where
from minidreamer.behavior.actor_critic import ActorCritic
from minidreamer.behavior.returns import mixed_return
from minidreamer.common.spec import Spec
from minidreamer.config.agent import PlannerSettings
from minidreamer.world import WorldModel

UNIMIX = 0.01  # keeps every choice possible in the next round


def plan(
    world: WorldModel,
    behavior: ActorCritic,
    settings: PlannerSettings,
    latent: Tensor,
    noise: Noise,
    explore: bool = False,
) -> Tensor:
    """From latents [N, L], the first action [N, A] of the best sequence that any round tried.

    Proposals come from the averaged actor, or to `explore` from the one that is learning.
    """
    spec, count = world.spec, len(latent)
    shape = (settings.horizon, settings.candidates, count, spec.actions)
    starts = latent.broadcast_to((settings.candidates, *latent.shape)).reshape(-1, latent.shape[1])
    mean, std = full((shape[0], 1, *shape[2:]), 0), full((shape[0], 1, *shape[2:]), 1)
    best_action, best_score = mean[0, 0], full((count, 1), -np.inf)

    def propose(latents: Tensor) -> Tensor:
        return behavior.actor.sample(latents, noise, averaged=not explore).action

    for number in range(settings.rounds):
        drawn = _draw(spec, mean.broadcast_to(shape), std.broadcast_to(shape), noise)
        seeded = settings.from_actor * count if number == 0 else 0
        actions, latents, rewards = _roll_out(world, propose, starts, drawn, seeded)
        scores = _score(world, behavior, settings, latents, actions, rewards).reshape(-1, count)
        ranks = _ranks(scores.T).T[..., None]  # [C, N, 1]

        top = scores.max(0)[:, None]
        best_action = where(top > best_score, (actions[0] * ranks.equal(0)).sum(0), best_action)
        best_score = where(top > best_score, top, best_score)
        weights = (ranks < settings.elites) * (1 / settings.elites)
        mean = (actions * weights).sum(1, keepdims=True)
        std = ((actions - mean).square() * weights).sum(1, keepdims=True).sqrt()
    return where(nn.is_finite(best_score), best_action, np.nan)


def _draw(spec: Spec, mean: Tensor, std: Tensor, noise: Noise) -> Tensor:
    """Actions [..., A] within their bounds. The mean of a one-hot block gives its chances."""
    size, parts = spec.continuous, []
    if size:
        parts.append(nn.Gaussian(mean[..., :size], std[..., :size]).sample(noise).clip(-1, 1))
    for start, stop in itertools.pairwise(itertools.accumulate(spec.discrete, initial=size)):
        chances = mean[..., start:stop] + UNIMIX / (stop - start)  # sampling needs no sum of 1
        parts.append(nn.Categorical(chances, chances.log()).sample(noise))
    return concat(parts, -1)


def _roll_out(
    world: WorldModel,
    propose: Callable[[Tensor], Tensor],
    starts: Tensor,
    drawn: Tensor,
    seeded: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """Follow `drawn` [H, C, N, A], except that the actor drives the first `seeded` rows.

    Returns the actions taken, and the latents [H + 1, C * N, L] and payoffs [H, C * N] on the way.
    The prior gives its likeliest state, so that the same candidates always rank the same.
    """
    taken: list[Tensor] = []

    def policy(latent: Tensor) -> Tensor:
        action = drawn[len(taken)].reshape(len(latent), -1)
        if seeded:
            proposed = propose(latent[:seeded])
            action = proposed if seeded == len(latent) else concat([proposed, action[seeded:]])
        taken.append(action)
        return action

    latents, rewards = world.imagine(starts, policy, len(drawn), None)
    return stack(taken).reshape(*drawn.shape), latents, rewards[1:]


def _score(
    world: WorldModel,
    behavior: ActorCritic,
    settings: PlannerSettings,
    latents: Tensor,
    actions: Tensor,
    rewards: Tensor,
) -> Tensor:
    """Discounted returns [M] along latents [H + 1, M, L]. Nothing counts after an end."""
    if settings.disagreement:
        rewards += settings.disagreement * world.disagreement(latents[1:])
    discounts = world.continues(latents[1:]).clip(0, 1) * behavior.settings.discount
    on_the_way, at_the_end = full(rewards.shape, 0), full(rewards[:1].shape, 0)
    if settings.critic:
        at_the_end = behavior.critic.value(latents[-1:], behavior.actor)
    if settings.mix < 1:
        taken = actions.reshape(*rewards.shape, -1)
        on_the_way = behavior.critic.value(latents[:-1], behavior.actor, taken)
    return mixed_return(rewards, discounts, concat([on_the_way, at_the_end]), settings.mix)[0]


def _ranks(scores: Tensor) -> Tensor:
    """How many entries of the last axis beat each one. Of equals, the earlier wins."""
    own, other = scores[..., :, None], scores[..., None, :]
    earlier = Tensor(np.tri(scores.shape[-1], k=-1))
    return ((other > own) + other.equal(own) * earlier).sum(-1)
