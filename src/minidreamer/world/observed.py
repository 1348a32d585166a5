"""State-space models whose `stoch` is the scaled readings themselves.

Where readings are already compact, a code for them only adds noise, drift and cost.
"""

from dataclasses import dataclass

import numpy as np

from minidreamer import nn
from minidreamer.autograd import (
    Noise,
    Tensor,
    Variable,
    concat,
    maximum,
    minimum,
    stack,
    stop_gradient,
)
from minidreamer.autograd.functions import pad
from minidreamer.common.spec import Steps
from minidreamer.world.rssm import RSSM, State, draw, gaussian
from minidreamer.world.scales import StandardScale

LEAST_CHANGE = 0.01  # in standard deviations of a reading
MEMORY_GAIN = 0.6  # Memory is heeded once it cuts a miss to this share,
LEAST_MISS = 0.05  # unless that miss is already below this share of a usual change.


class ObservedRSSM(RSSM):
    def _infer(
        self, deter: Tensor, embedding: Tensor, noise: Noise | None
    ) -> tuple[Tensor, Tensor]:
        return embedding, embedding

    def _transitions(self, start: State, actions: Tensor, latents: Tensor) -> tuple[Tensor, Tensor]:
        """What the prior knows before each step [T, B, I], and the step's change [T, B, R]."""
        deter, stoch = self.state(latents)
        last_stoch = concat([start.stoch[None], stoch[:-1]])
        return concat([deter, last_stoch, actions], -1), stoch - last_stoch


@dataclass
class OnePrior(ObservedRSSM):
    """One network predicts the change of the readings."""

    prior: nn.MLP
    min_std: float

    def _predict(
        self, deter: Tensor, last_stoch: Tensor, action: Tensor, noise: Noise | None
    ) -> list[Tensor]:
        change = gaussian(self.prior(concat([deter, last_stoch, action], -1)), self.min_std)
        return [last_stoch + draw(change, noise)]

    def losses(
        self, start: State, steps: Steps[Tensor], latents: Tensor, posterior: Tensor
    ) -> dict[str, Tensor]:
        known, change = self._transitions(start, steps.action, latents)
        prior = gaussian(self.prior(known), self.min_std)
        return {"dynamics": _surprise(prior, change) * (1 - steps.first)}


@dataclass
class SeveralPriors(ObservedRSSM):
    """Each network predicts a step's reward, and its change in units of a usual change.

    Each learns from its own share of a batch, so they err apart, and an actor that dreams in all
    of them cannot lean on the flaws of one.

    Where the readings tell all, memory only gives chance patterns to learn. So it is on trial in
    a quarter of each batch, and is heeded elsewhere once it has bettered some prediction.
    """

    priors: nn.MLPs
    min_std: float
    pays: bool  # whether imagined steps take their reward from the priors, which saw the action
    memory: Variable  # how far `deter` is heeded, from 0 to 1

    def __post_init__(self) -> None:
        readings = self.core.stoch
        self.changes, self.rewards = StandardScale(readings), nn.Standardizer(1)
        self.misses = Variable(np.ones((2, readings + 1)))  # with memory, and without

    @property
    def members(self) -> int:
        return self.priors.members

    def metrics(self) -> dict[str, Tensor]:
        return {"memory": self.memory.read()}

    def relevant(self, latent: Tensor) -> Tensor:
        deter, stoch = self.state(latent)
        return concat([deter * self.memory, stoch], -1)

    def _predict(
        self, deter: Tensor, last_stoch: Tensor, action: Tensor, noise: Noise | None
    ) -> list[Tensor]:
        known = concat([deter * self.memory, last_stoch, action], -1)
        if noise:
            prior = self._dealt_out(known)
            # The actor is to steer the state, not to seek out wherever the model is unsure.
            spread = stop_gradient(prior.std[:, :-1])
            mean, change = prior.mean, nn.Gaussian(prior.mean[:, :-1], spread).sample(noise)
        else:
            everyones = known[:, None].broadcast_to(
                (len(known), self.priors.members, known.shape[1])
            )
            mean = gaussian(self.priors(everyones), self.min_std).mean.mean(1)
            change = mean[:, :-1]
        stoch = last_stoch + change * self._unit + self.changes.mean
        return [stoch, self.rewards.invert(mean[:, -1:])[:, 0]] if self.pays else [stoch]

    def losses(
        self, start: State, steps: Steps[Tensor], latents: Tensor, posterior: Tensor
    ) -> dict[str, Tensor]:
        batch = latents.shape[1]
        on_trial = Tensor(np.arange(batch)[:, None] < batch / 4)
        deter, stoch = self.state(latents)
        heeded = concat([deter * maximum(self.memory, on_trial), stoch], -1)
        known, change = self._transitions(start, steps.action, heeded)
        taken, reward = 1 - steps.first[..., None], steps.reward[..., None]
        self.changes.update(change, taken)
        self.rewards.update(reward, taken)
        scores = concat([(change - self.changes.mean) / self._unit, self.rewards(reward)], -1)
        prior = self._dealt_out(known)
        self._judge_memory(abs(scores - prior.mean), [taken * on_trial, taken * (1 - on_trial)])
        return {"dynamics": _surprise(prior, scores * taken) * taken[..., 0]}

    def _judge_memory(self, misses: Tensor, groups: list[Tensor]) -> None:
        """Misses [T, B, C], and weights [T, B, 1] that pick those with memory and those without."""
        misses = minimum(misses, 1)  # or a rare event would speak for whichever group it fell in
        means = [(misses * group).sum((0, 1)) / group.sum() for group in groups]
        nn.move_toward(self.misses, stack(means), 0.01)
        helped = (self.misses[0] < MEMORY_GAIN * self.misses[1]) * (self.misses[1] > LEAST_MISS)
        heeds = maximum(helped.max(), self.memory > 0)
        self.memory.assign(minimum(self.memory + heeds * 0.005, 1))

    @property
    def _unit(self) -> Tensor:
        return self.changes.std + LEAST_CHANGE

    def _dealt_out(self, known: Tensor) -> nn.Gaussian:
        """The rows of `known` [..., I] go to the priors in turn."""
        rows, count = known.reshape(-1, known.shape[-1]), self.priors.members
        dealt = pad(rows, 0, 0, -len(rows) % count).reshape(-1, count, rows.shape[1])
        outputs = self.priors(dealt).reshape(len(dealt) * count, -1)[: len(rows)]
        return gaussian(outputs.reshape(*known.shape[:-1], -1), self.min_std)


def _surprise(prior: nn.Gaussian, x: Tensor) -> Tensor:
    # Weighting by σ keeps hard steps from being written off as noise (Seitzer et al., 2022).
    surprise = 0.5 * ((x - prior.mean) / prior.std).square() + prior.std.log()
    return (surprise * stop_gradient(prior.std)).sum(-1)
