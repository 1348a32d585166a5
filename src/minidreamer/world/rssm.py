"""The recurrent state-space model: what the agent believes, and how that changes."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

from minidreamer import nn
from minidreamer.autograd import Noise, Tensor, concat, maximum, stack, stop_gradient, where
from minidreamer.common.spec import Steps
from minidreamer.world.cores import Core


class State(NamedTuple):
    deter: Tensor  # [..., deter]
    stoch: Tensor  # [..., stoch], or [..., stoch * classes] of one-hot blocks

    @property
    def latent(self) -> Tensor:
        return concat(self, -1)


@dataclass
class RSSM(nn.Module, ABC):
    """A recurrent `deter` beside a `stoch` that is inferred from an observation, or predicted.

    Without `noise`, every step takes the most likely `stoch`.
    """

    core: Core

    @property
    def size(self) -> int:
        return self.core.deter + self.core.stoch

    @property
    def members(self) -> int:
        """How many priors it has."""
        return 1

    def state(self, latent: Tensor) -> State:
        return State(latent[..., : self.core.deter], latent[..., self.core.deter : self.size])

    def relevant(self, latent: Tensor) -> Tensor:
        """[..., `size`], with zeros for what decisions should not rest on."""
        return latent[..., : self.size]

    def metrics(self) -> dict[str, Tensor]:
        return {}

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

    def step(self, state: State, action: Tensor, noise: Noise | None) -> tuple[State, list[Tensor]]:
        """The prior's next state [N, ...], and a list of its reward [N] if it foresees that."""
        deter = self.core(*state, self.core.embed(action))
        stoch, *reward = self._predict(deter, state.stoch, action, noise)
        return State(deter, stoch), reward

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


@dataclass
class LearnedRSSM(RSSM):
    """`stoch` is a code that the posterior learns."""

    prior: nn.MLP
    posterior: nn.MLP
    free_nats: float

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
        kl: Tensor = self._distribution(posterior).kl(self._distribution(prior))
        return maximum(kl.reshape(*prior.shape[:-1], -1).sum(-1), self.free_nats)

    @abstractmethod
    def _distribution(self, statistics: Tensor) -> Any: ...


@dataclass
class GaussianRSSM(LearnedRSSM):
    """PlaNet's."""

    min_std: float

    def _distribution(self, statistics: Tensor) -> nn.Gaussian:
        return gaussian(statistics, self.min_std)


@dataclass
class CategoricalRSSM(LearnedRSSM):
    """DreamerV3's."""

    classes: int
    unimix: float

    def _distribution(self, statistics: Tensor) -> nn.Categorical:
        logits = statistics.reshape(*statistics.shape[:-1], -1, self.classes)
        return nn.Categorical.from_logits(logits, self.unimix)


def gaussian(statistics: Tensor, min_std: float) -> nn.Gaussian:
    size = statistics.shape[-1] // 2
    std = nn.softplus(statistics[..., size:]) + min_std
    return nn.Gaussian(statistics[..., :size], std)


def draw(distribution: Any, noise: Noise | None) -> Tensor:
    stoch: Tensor = distribution.sample(noise) if noise else distribution.mode()
    return stoch.reshape(len(stoch), -1)
