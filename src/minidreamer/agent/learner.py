"""The agent as the training loop and the diagnostics see it."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from minidreamer.agent import arrays, ranges
from minidreamer.agent.acting import Acting
from minidreamer.agent.algorithm import Networks, Update
from minidreamer.agent.arrays import Array
from minidreamer.autograd import Tensor, Variable, stack
from minidreamer.behavior.critics import ActionCritic
from minidreamer.common.spec import Spec, Steps
from minidreamer.compiler import Program, jit
from minidreamer.config.agent import BehaviorSettings, PlannerSettings, WorldSettings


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
        self._imagine = jit(self.networks.imagine, device)
        self._interpret = jit(self.networks.interpret, device)
        self._programs: dict[tuple[int, ...], Program] = {}
        self._metric_names: list[str] = []

    @functools.cached_property
    def trainer(self) -> Update:
        return Update(self.networks, self._seed)

    @property
    def parameter_count(self) -> int:
        return self.trainer.parameter_count

    def actor(
        self,
        count: int,
        seed: int = 0,
        explore: bool = False,
        planner: PlannerSettings | None = None,
    ) -> Acting:
        """`planner` stands in for the agent's own settings of it."""
        planner = planner or self.networks.behavior.settings.planner
        return Acting(self.networks, count, seed, explore, planner, self.device)

    def track(self, steps: Steps[Array], bonus: Array | float = 0.0) -> None:
        """Widen the range of believed rewards, and the critics' bins, to hold steps [T, N] or [N].

        Each of the N columns is one stream of steps, in their order.
        """
        critic, rewards = self.networks.behavior.critic, self.trainer.rewards
        reward, first, terminal = map(np.atleast_2d, (steps.reward, steps.first, steps.terminal))
        low, high = ranges.believed(reward)
        rewards.assign(np.array([low, high]))
        if isinstance(critic, ActionCritic):
            paid = reward.clip(low, high) + bonus
            returns = ranges.returns(paid, first, terminal, critic.settings.discount)
            least, most = critic.seen.numpy()
            critic.seen.assign(np.array([min(least, returns.min()), max(most, returns.max())]))

    def start_update(
        self,
        steps: Steps[Array],
        latent: Array,
        mask: Array | None = None,
        bonus: Array | None = None,
    ) -> Pending:
        """Begin to learn from steps [T, B, ...], given the latent [B, L] of the step before.

        If the sequences are padded, `mask` [T, B] is 1 at the real steps. `bonus` [T, B] is the
        reward for novelty.
        """
        program = self.update_program(steps, latent, mask, bonus)
        program.start((*steps, latent, *(x for x in (mask, bonus) if x is not None)))
        return Pending(program, self._metric_names)

    def update_program(
        self,
        steps: Steps[Array],
        latent: Array,
        mask: Array | None = None,
        bonus: Array | None = None,
    ) -> Program:
        key = (*steps.reward.shape, mask is None, bonus is None)
        if key not in self._programs:
            _ = self.trainer  # its variables cannot be made while tracing
            self._programs[key] = jit(self._update, self.device).program(steps, latent, mask, bonus)
        return self._programs[key]

    def _update(
        self, steps: Steps[Tensor], latent: Tensor, mask: Tensor | None, bonus: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        latents, metrics = self.trainer.update(steps, latent, mask, bonus)
        self._metric_names = list(metrics)
        return latents, stack(list(metrics.values()))

    def predict(self, readings: Array, actions: Array, future: Array) -> tuple[Array, Array, Array]:
        """From readings [B, n + 1, R] and the actions [B, n, A] between, follow `future` [B, H, A].

        Returns readings [B, H, R], rewards [B, H] and chances of going on [B, H].
        """
        previous = np.pad(actions, [(0, 0), (1, 0), (0, 0)]).swapaxes(0, 1)
        first = np.zeros(previous.shape[:2], np.float32)
        first[0] = 1
        seen = self.observe_all(readings.swapaxes(0, 1), previous, first)
        predictions = map(self.interpret, self.imagine_all(seen[-1], future.swapaxes(0, 1)))
        observations, rewards, continues = (np.stack(x, 1) for x in zip(*predictions, strict=True))
        return observations, rewards, continues

    def observe_all(self, readings: Array, actions: Array, first: Array) -> Array:
        """Real steps [T, B, ...] -> latents [T, B, L]."""
        latent = np.zeros((first.shape[1], self.latent_size), np.float32)
        steps = zip(readings, actions, first, strict=True)
        return np.stack([latent := self.observe(latent, *step) for step in steps])

    def imagine_all(self, latent: Array, actions: Array) -> Array:
        """From latents [B, L] under actions [H, B, A] -> latents [H, B, L]."""
        return np.stack([latent := self.imagine(latent, action) for action in actions])

    def observe(self, latent: Array, readings: Array, previous: Array, first: Array) -> Array:
        """The likeliest latent [N, L] after one more real step."""
        return self._observe(latent, readings, previous, first)[1].numpy()

    def imagine(self, latent: Array, action: Array) -> Array:
        """The likeliest latent [N, L] after an action, with no observation."""
        return self._imagine(latent, action).numpy()

    def interpret(self, latent: Array) -> list[Array]:
        """The readings [N, R], rewards [N] and chances of going on [N] that latents stand for."""
        return [x.numpy() for x in self._interpret(latent)]

    def weights(self) -> dict[str, Array]:
        return arrays.save(self.networks.variables())

    def load_weights(self, weights: Mapping[str, Array]) -> None:
        arrays.load(self.networks.variables(), weights)

    def state(self) -> dict[str, Array]:
        """The weights, and all else that it takes to go on as if never stopped."""
        return arrays.save(self._variables())

    def load(self, state: Mapping[str, Array]) -> None:
        # Version 0.1.0 stored no range of rewards.
        arrays.load(self._variables(), {"trainer.rewards": self.trainer.rewards.numpy(), **state})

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
