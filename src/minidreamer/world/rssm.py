"""The recurrent state-space model: what the agent believes, and how that changes."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from minidreamer import nn
from minidreamer.autograd import Noise, Tensor, concat, maximum, stack, stop_gradient, where
from minidreamer.common.spec import Steps
from minidreamer.config.agent import WorldSettings
from minidreamer.world.cores import NORMS, BlockCore, GRUCore


class State(NamedTuple):
    deter: Tensor  # [..., deter]
    stoch: Tensor  # [..., stoch], or [..., stoch * classes] of one-hot blocks

    @property
    def latent(self) -> Tensor:
        return concat(self, -1)


class RSSM(nn.Module, ABC):
    """A recurrent `deter` beside a `stoch` that is inferred from an observation, or predicted.

    Without `noise`, every step takes the most likely `stoch`.
    """

    def __init__(
        self, stoch: int, actions: int, settings: WorldSettings, rng: np.random.Generator
    ) -> None:
        self.settings = settings
        self.latent_size = settings.deter + stoch
        self.core = (BlockCore if settings.blocks else GRUCore)(stoch, actions, settings, rng)

    def state(self, latent: Tensor) -> State:
        return State(latent[..., : self.settings.deter], latent[..., self.settings.deter :])

    def relevant(self, latent: Tensor) -> Tensor:
        """[..., L], with zeros for what decisions should not rest on."""
        return latent

    def observe(
        self, state: State, embeddings: Tensor, actions: Tensor, first: Tensor, noise: Noise | None
    ) -> tuple[Tensor, Tensor]:
        """Follow real steps [T, B, ...]. Returns their latents and posterior statistics."""
        latents, posteriors = [], []
        resets = first[..., None]
        embedded = self.core.embed(where(resets, 0, actions))
        for embedding, action, reset in zip(embeddings, embedded, resets, strict=True):
            deter = self.core(where(reset, 0, state.deter), where(reset, 0, state.stoch), action)
            stoch, posterior = self._infer(deter, embedding, noise)
            state = State(deter, stoch)
            latents.append(state.latent)
            posteriors.append(posterior)
        return stack(latents), stack(posteriors)

    def imagine(
        self, state: State, policy: Callable[[Tensor], Tensor], steps: int, noise: Noise | None
    ) -> Tensor:
        """Roll the prior on from [N, ...]. Returns latents [steps + 1, N, L], the start first."""
        return self.roll_out(state, policy, steps, noise)[0]

    def roll_out(
        self, state: State, policy: Callable[[Tensor], Tensor], steps: int, noise: Noise | None
    ) -> tuple[Tensor, list[Tensor]]:
        """As `imagine`, with the reward [N] of each step if the prior foresees it."""
        latents, rewards = [state.latent], []
        for _ in range(steps):
            action = policy(latents[-1])
            deter = self.core(*state, self.core.embed(action))
            stoch, *reward = self._predict(deter, state.stoch, action, noise)
            state = State(deter, stoch)
            latents.append(state.latent)
            rewards += reward
        return stack(latents), rewards

    @abstractmethod
    def _infer(
        self, deter: Tensor, embedding: Tensor, noise: Noise | None
    ) -> tuple[Tensor, Tensor]:
        """The `stoch` of a step that was observed, and the statistics that it was drawn from."""

    @abstractmethod
    def _predict(
        self, deter: Tensor, last_stoch: Tensor, action: Tensor, noise: Noise | None
    ) -> list[Tensor]:
        """The `stoch` of a step that was not observed, then its reward if the prior gives one."""

    @abstractmethod
    def losses(
        self, start: State, steps: Steps[Tensor], latents: Tensor, posterior: Tensor
    ) -> dict[str, Tensor]:
        """Terms [T, B] that tie the prior to what `observe` gave."""

    def _gaussian(self, statistics: Tensor) -> nn.Gaussian:
        size = statistics.shape[-1] // 2
        std = nn.softplus(statistics[..., size:]) + self.settings.min_std
        return nn.Gaussian(statistics[..., :size], std)


class LatentRSSM(RSSM):
    """PlaNet's and Dreamer's: `stoch` is a learned code, Gaussian or categorical."""

    def __init__(
        self, embedding: int, actions: int, settings: WorldSettings, rng: np.random.Generator
    ) -> None:
        self.categorical = settings.latent == "categorical"
        stoch = settings.code_size
        super().__init__(stoch, actions, settings, rng)
        deter, hidden, norm = settings.deter, settings.hidden, NORMS[settings.norm]
        statistics = stoch if self.categorical else 2 * stoch
        self.prior = nn.MLP(deter, [hidden] * settings.prior_layers, statistics, rng, norm=norm)
        self.posterior = nn.MLP(deter + embedding, [hidden], statistics, rng, norm=norm)

    def _infer(
        self, deter: Tensor, embedding: Tensor, noise: Noise | None
    ) -> tuple[Tensor, Tensor]:
        statistics = self.posterior(concat([deter, embedding], -1))
        return draw(self._distribution(statistics), noise), statistics

    def _predict(
        self, deter: Tensor, last_stoch: Tensor, action: Tensor, noise: Noise | None
    ) -> list[Tensor]:
        return [draw(self._distribution(self.prior(deter)), noise)]

    def losses(
        self, start: State, steps: Steps[Tensor], latents: Tensor, posterior: Tensor
    ) -> dict[str, Tensor]:
        prior = self.prior(self.state(latents).deter)
        return {
            "dynamics": self._divergence(stop_gradient(posterior), prior),
            "representation": self._divergence(posterior, stop_gradient(prior)),
        }

    def _divergence(self, posterior: Tensor, prior: Tensor) -> Tensor:
        kl = self._distribution(posterior).kl(self._distribution(prior))
        return maximum(kl.sum(-1) if self.categorical else kl, self.settings.free_nats)

    def _distribution(self, statistics: Tensor) -> Any:
        if not self.categorical:
            return self._gaussian(statistics)
        logits = statistics.reshape(*statistics.shape[:-1], -1, self.settings.classes)
        return nn.Categorical.from_logits(logits, self.settings.unimix)


def draw(distribution: Any, noise: Noise | None) -> Tensor:
    stoch: Tensor = distribution.sample(noise) if noise else distribution.mode()
    return stoch.reshape(len(stoch), -1)
