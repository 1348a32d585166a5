"""The recurrent state-space model: what the agent believes, and how that changes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from minidreamer import nn
from minidreamer.autograd import Noise, Tensor, concat, stack, where
from minidreamer.settings import WorldSettings
from minidreamer.world.cores import NORMS, BlockCore, GRUCore


class State(NamedTuple):
    deter: Tensor  # [..., deter]
    stoch: Tensor  # [..., stoch], or [..., stoch * classes] of one-hot blocks

    @property
    def latent(self) -> Tensor:
        return concat(self, -1)


class RSSM(nn.Module):
    """Without `noise`, every step takes the most likely latent."""

    def __init__(
        self, embedding: int, actions: int, settings: WorldSettings, rng: np.random.Generator
    ) -> None:
        self.settings = settings
        deter, hidden, norm = settings.deter, settings.hidden, NORMS[settings.norm]
        stoch = settings.stoch * (settings.classes if settings.latent == "categorical" else 1)
        statistics = stoch if settings.latent == "categorical" else 2 * stoch
        self.latent_size = deter + stoch
        self.core = (BlockCore if settings.blocks else GRUCore)(stoch, actions, settings, rng)
        self.prior = nn.MLP(deter, [hidden] * settings.prior_layers, statistics, rng, norm=norm)
        self.posterior = nn.MLP(deter + embedding, [hidden], statistics, rng, norm=norm)

    def state(self, latent: Tensor) -> State:
        return State(latent[..., : self.settings.deter], latent[..., self.settings.deter :])

    def observe(
        self, state: State, embeddings: Tensor, actions: Tensor, first: Tensor, noise: Noise | None
    ) -> tuple[Tensor, Tensor]:
        """Follow real steps [T, B, ...]. Returns their latents and posterior statistics."""
        latents, posteriors = [], []
        resets = first[..., None]
        embedded = self.core.embed(where(resets, 0, actions))
        for embedding, action, reset in zip(embeddings, embedded, resets, strict=True):
            deter = self.core(where(reset, 0, state.deter), where(reset, 0, state.stoch), action)
            posteriors.append(self.posterior(concat([deter, embedding], -1)))
            state = State(deter, self._draw(posteriors[-1], noise))
            latents.append(state.latent)
        return stack(latents), stack(posteriors)

    def imagine(
        self, state: State, policy: Callable[[Tensor], Tensor], steps: int, noise: Noise | None
    ) -> Tensor:
        """Roll the prior on from [N, ...]. Returns latents [steps + 1, N, L], the start first."""
        latents = [state.latent]
        for _ in range(steps):
            deter = self.core(*state, self.core.embed(policy(latents[-1])))
            state = State(deter, self._draw(self.prior(deter), noise))
            latents.append(state.latent)
        return stack(latents)

    def divergence(self, posterior: Tensor, prior: Tensor) -> Tensor:
        """KL(posterior || prior) of statistics [..., S], as [...]."""
        kl: Tensor = self._distribution(posterior).kl(self._distribution(prior))
        return kl.sum(-1) if self.settings.latent == "categorical" else kl

    def _distribution(self, statistics: Tensor) -> Any:
        settings = self.settings
        if settings.latent == "categorical":
            logits = statistics.reshape(*statistics.shape[:-1], settings.stoch, settings.classes)
            return nn.Categorical.from_logits(logits, settings.unimix)
        mean, spread = statistics[..., : settings.stoch], statistics[..., settings.stoch :]
        return nn.Gaussian(mean, nn.softplus(spread) + settings.min_std)

    def _draw(self, statistics: Tensor, noise: Noise | None) -> Tensor:
        distribution = self._distribution(statistics)
        stoch: Tensor = distribution.sample(noise) if noise else distribution.mode()
        return stoch.reshape(len(statistics), -1)
