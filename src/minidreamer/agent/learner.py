"""The agent as the training loop and the diagnostics see it."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from minidreamer.agent import checkpoint
from minidreamer.agent.acting import Acting
from minidreamer.agent.checkpoint import Array
from minidreamer.agent.networks import Networks, Trainer
from minidreamer.autograd import Tensor, Variable, stack
from minidreamer.behavior.critics import ActionCritic
from minidreamer.compiler import Program, jit
from minidreamer.settings import BehaviorSettings, WorldSettings
from minidreamer.spec import Spec, Steps


class Learner:
    def __init__(
        self,
        spec: Spec,
        world: WorldSettings,
        behavior: BehaviorSettings,
        seed: int = 0,
        device: str = "cpu",
    ) -> None:
        self.spec, self.device, self._seed = spec, device, seed
        self.networks = Networks(spec, world, behavior, seed)
        self.latent_size = self.networks.world.rssm.latent_size
        self._observe = jit(functools.partial(self.networks.act, noise=None), device)
        self._foresee = jit(self.networks.foresee, device)
        self._programs: dict[tuple[int, ...], Program] = {}
        self._metric_names: list[str] = []
        self._discounted = np.zeros(1, np.float32)  # each environment's rewards so far
        self._extremes = [0.0, 0.0]  # of those, since the learner was last loaded

    @functools.cached_property
    def trainer(self) -> Trainer:
        return Trainer(self.networks, self._seed)

    @property
    def parameter_count(self) -> int:
        return self.trainer.parameter_count

    def actor(self, count: int, seed: int = 0, explore: bool = False) -> Acting:
        return Acting(self.networks, count, seed, explore, self.device)

    def track(self, steps: Steps[Array]) -> None:
        """Note the rewards of steps [N] just collected: their range sets the critic's bins."""
        critic = self.networks.behavior.critic
        if not isinstance(critic, ActionCritic):
            return
        # Values look past a time limit, so the sums run on across one too.
        discounts = np.maximum(steps.first, critic.settings.discount)
        discounted = self._discounted * discounts + steps.reward
        self._discounted, sums = discounted * (1 - steps.terminal), discounted.tolist()
        if min(sums) < self._extremes[0] or max(sums) > self._extremes[1]:
            sums += critic.seen.numpy().tolist()
            self._extremes = [min(sums), max(sums)]
            critic.seen.assign(np.array(self._extremes))

    def start_update(self, steps: Steps[Array], latent: Array) -> Pending:
        """Begin to learn from steps [T, B, ...], given the latent [B, L] of the step before."""
        program = self.update_program(steps, latent)
        program.start((*steps, latent))
        return Pending(program, self._metric_names)

    def update_program(self, steps: Steps[Array], latent: Array) -> Program:
        if steps.reward.shape not in self._programs:
            _ = self.trainer  # its variables cannot be made while tracing
            self._programs[steps.reward.shape] = jit(self._update, self.device).program(
                steps, latent
            )
        return self._programs[steps.reward.shape]

    def _update(self, steps: Steps[Tensor], latent: Tensor) -> tuple[Tensor, Tensor]:
        latents, metrics = self.trainer.update(steps, latent)
        self._metric_names = list(metrics)
        return latents, stack(list(metrics.values()))

    def predict(self, readings: Array, actions: Array, future: Array) -> tuple[Array, Array, Array]:
        """From readings [B, n + 1, R] and the actions [B, n, A] between, follow `future` [B, H, A].

        Returns readings [B, H, R], rewards [B, H] and chances of going on [B, H].
        """
        count = len(readings)
        latent = Tensor(np.zeros((count, self.latent_size)))
        previous = np.concatenate([np.zeros((count, 1, self.spec.actions)), actions], 1)
        for t in range(readings.shape[1]):
            _, latent = self._observe(
                latent, readings[:, t], previous[:, t], np.full(count, t == 0)
            )
        predictions = []
        for t in range(future.shape[1]):
            latent, *predicted = self._foresee(latent, future[:, t])
            predictions.append([x.numpy() for x in predicted])
        observations, rewards, continues = (np.stack(x, 1) for x in zip(*predictions, strict=True))
        return observations, rewards, continues

    def weights(self) -> dict[str, Array]:
        return checkpoint.save(self.networks.variables())

    def load_weights(self, weights: Mapping[str, Array]) -> None:
        checkpoint.load(self.networks.variables(), weights)
        self._extremes = [0.0, 0.0]

    def state(self) -> dict[str, Array]:
        """The weights, and all else that it takes to go on as if never stopped."""
        return checkpoint.save(self._variables()) | {"discounted": self._discounted.copy()}

    def load(self, state: Mapping[str, Array]) -> None:
        if "discounted" not in state:
            raise ValueError("discounted is missing")
        checkpoint.load(self._variables(), state)
        self._discounted, self._extremes = state["discounted"].copy(), [0.0, 0.0]

    def _variables(self) -> dict[str, Variable]:
        training = {f"trainer.{name}": x for name, x in self.trainer.variables().items()}
        return self.networks.variables() | training


@dataclass
class Pending:
    """An update under way."""

    program: Program
    names: Sequence[str]

    def result(self) -> tuple[Array, Mapping[str, float]]:
        """Help it to its end. Returns the steps' new latents [T, B, L] and its metrics."""
        self.program.wait()
        return self.program.output(0), _Metrics(self)


class _Metrics(Mapping[str, float]):
    """Fetched from the device only if read, which must be before the next update starts."""

    def __init__(self, update: Pending) -> None:
        self._update = update

    @functools.cached_property
    def _values(self) -> dict[str, float]:
        return dict(zip(self._update.names, self._update.program.output(1).tolist(), strict=True))

    def __getitem__(self, name: str) -> float:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._update.names)

    def __len__(self) -> int:
        return len(self._update.names)
