"""The agent as the training loop and the diagnostics see it."""

import functools
from collections import UserDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from minidreamer.agent import arrays, assembly, ranges
from minidreamer.agent.acting import Acting
from minidreamer.agent.algorithm import Update
from minidreamer.agent.foresight import Foresight
from minidreamer.autograd import Generator, Tensor, Variable, full, stack
from minidreamer.common.spec import Batch, Floats, Spec, Steps
from minidreamer.compiler import Program, jit
from minidreamer.config.agent import BehaviorSettings, PlannerSettings, WorldSettings

# A planner decides thousands of times in a dream of many branches, so it tries less there.
_MOST_PLANNING = {"candidates": 32, "elites": 8, "from_actor": 8, "rounds": 2}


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
        self._world, self._behavior = world, behavior
        self.networks = assembly.make_networks(spec, world, behavior, seed)
        self.latent_size = self.networks.world.latent_size
        self._compiled = jit(self._update, device)
        self._programs: dict[tuple[int, ...], Program] = {}
        self._metric_names: list[str] = []

    @functools.cached_property
    def update(self) -> Update:
        """Made on first use, since its optimisers hold twice as much as the weights."""
        return assembly.make_update(self.networks, self._world, self._behavior, self._seed)

    @functools.cached_property
    def foresight(self) -> Foresight:
        planner, discount = self._behavior.planner, self._behavior.discount
        limits = {key: min(getattr(planner, key), most) for key, most in _MOST_PLANNING.items()}
        planner = planner.model_copy(update=limits)
        chooser = assembly.make_chooser(self.networks, planner, discount, False, full((2,), 0))
        return Foresight(self.networks, chooser, self.device)

    @property
    def parameter_count(self) -> int:
        """Of the weights that are trained."""
        world, behavior = self.networks.world, self.networks.behavior
        trained = [world, behavior.actor, behavior.critic] if behavior else [world]
        return sum(parameter.size for part in trained for parameter in part.parameters())

    def actor(
        self,
        count: int,
        seed: int = 0,
        explore: bool = False,
        planner: PlannerSettings | None = None,
    ) -> Acting:
        """`planner` stands in for the agent's own settings of it."""
        planner, generator = planner or self._behavior.planner, Generator(seed)
        discount = self._behavior.discount
        chooser = assembly.make_chooser(
            self.networks, planner, discount, explore, generator.counter
        )
        return Acting(self.networks, chooser, count, generator, explore, self.device)

    def track(self, steps: Steps[Floats], bonus: Floats | float = 0.0) -> None:
        """Take the range of believed rewards from steps [T, N] or [N], and widen the critics' bins.

        Each of the N columns is one stream of steps, in their order.
        """
        reward, first, terminal = map(np.atleast_2d, (steps.reward, steps.first, steps.terminal))
        low, high = ranges.believed(reward)
        self.update.rewards.assign(np.array([low, high]))
        if behavior := self.networks.behavior:
            paid = reward.clip(low, high) + bonus
            returns = ranges.returns(paid, first, terminal, behavior.critic.discount)
            behavior.critic.make_room(float(returns.min()), float(returns.max()))

    def start_update(self, batch: Batch[Floats]) -> Pending:
        """Begin to learn from a batch. The caller is free until it asks for the result."""
        program = self.update_program(batch)
        extras = [x for x in (batch.real, batch.bonus) if x is not None]
        program.start((*batch.steps, batch.latent, *extras))
        return Pending(program, self._metric_names)

    def update_program(self, batch: Batch[Floats]) -> Program:
        """The update, compiled for batches like this one."""
        key = (*batch.steps.reward.shape, batch.real is None, batch.bonus is None)
        if key not in self._programs:
            _ = self.update  # Its variables cannot be made while tracing.
            self._programs[key] = self._compiled.program(batch._replace(slots=None))
        return self._programs[key]

    def _update(self, batch: Batch[Tensor]) -> tuple[Tensor, Tensor]:
        latents, metrics = self.update(batch)
        self._metric_names = list(metrics)
        return latents, stack(list(metrics.values()))

    def weights(self) -> dict[str, Floats]:
        return arrays.save(self.networks.variables())

    def load_weights(self, weights: Mapping[str, Floats]) -> None:
        arrays.load(self.networks.variables(), weights)

    def state(self) -> dict[str, Floats]:
        """The weights, and all else that it takes to go on as if never stopped."""
        return arrays.save(self._variables())

    def load(self, state: Mapping[str, Floats]) -> None:
        arrays.load(self._variables(), state)

    def _variables(self) -> dict[str, Variable]:
        training = {f"trainer.{name}": x for name, x in self.update.variables().items()}
        return self.networks.variables() | training


@dataclass
class Pending:
    """An update under way."""

    program: Program
    names: Sequence[str]

    def result(self) -> tuple[Floats, Mapping[str, float]]:
        """Help it to its end. Returns the steps' new latents [T, B, L] and its metrics."""
        self.program.wait()
        return self.program.output(0), _Metrics(self)


class _Metrics(UserDict[str, float]):
    """Fetched from the device only if read, which must be before the next update starts."""

    def __init__(self, update: Pending) -> None:
        self._update = update

    @functools.cached_property
    def data(self) -> dict[str, float]:  # type: ignore[override]
        return dict(zip(self._update.names, self._update.program.output(1).tolist(), strict=True))
