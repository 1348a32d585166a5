"""A trained agent as its user meets it: raw observations in, actions of the space out."""

import copy
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from minidreamer.agent import Learner
from minidreamer.common.errors import UserError
from minidreamer.config import Config, resolve
from minidreamer.envs import Env, EnvFactory, Interface, make_env
from minidreamer.envs.spaces import Floats
from minidreamer.envs.trust import require_trusted
from minidreamer.plant import Plant, Record
from minidreamer.trained.coding import (
    deviations_of,
    is_batch,
    observations_of,
    readings_of,
    vectors_of,
)
from minidreamer.trained.controller import Controller, Cost
from minidreamer.trained.model_env import ModelEnv
from minidreamer.trained.models import AgentModel, Model, PlantModel
from minidreamer.trained.policy import Policy


class _Expected(NamedTuple):
    observations: Any  # [H, ...] arrays, nested like the space; NaN for readings left out
    rewards: Floats  # [H], each summed over the simulator steps of a model step
    continues: Floats  # [H], the chance that the episode goes on


class Prediction(_Expected):
    """What the model expects after each of H actions."""

    _std: Callable[[], Any]

    @cached_property
    def std(self) -> Any:
        """Laid out as `observations`. The truth lies within two of these about 95% of the time."""
        return self._std()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(self), {"std": self.std}


@dataclass(frozen=True, repr=False)
class Agent:
    """What `minidreamer.train` and `minidreamer.load` return."""

    config: Config
    interface: Interface
    learned: Learner | Plant
    run: Path
    factory: EnvFactory | None = None
    trust: bool = False  # whether to make the run's environment, whoever named it
    stored_steps: Callable[[], Record | None] = field(default=lambda: None)  # a few of the run's

    def __repr__(self) -> str:
        return f"<Agent for {self.config.env.id or 'logged data'} from {self.run}>"

    @property
    def learner(self) -> Learner:
        if isinstance(self.learned, Plant):
            raise UserError(
                f"{self.run} learned from a log with no rewards, so it has no policy. Use "
                "agent.controller(cost), or train again with --reward COLUMN."
            )
        return self.learned

    @property
    def action_repeat(self) -> int:
        """Simulator steps in one model step."""
        return self.config.env.action_repeat

    def make_env(self, **env_args: Any) -> Env:
        """The environment with no wrappers of ours. `env_args` go over those of training."""
        if not (self.factory or self.trust):
            require_trusted(self.config.env, self.run)
        settings = resolve(self.config.table(), {"env": {"args": env_args}}).env
        env = make_env(settings, self.factory)
        try:
            self.interface.require_fit(env)
        except UserError:
            env.close()
            raise
        return env

    def policy(self, seed: int = 0, explore: bool = False) -> Policy:
        """A policy with its own recurrent state. With `explore` it samples, from `seed`."""
        planner = self.config.behavior.planner
        return Policy(self.learner, self.interface, self.action_repeat, seed, explore, planner)

    def using(self, chooser: Literal["actor", "planner"]) -> Agent:
        """The same weights, acting by the actor alone or by the planner alone."""
        behavior = self.config.behavior
        alone = {"actor": {"horizon": 0}, "planner": {"from_actor": 0, "critic": False, "mix": 1}}
        has = {"actor": behavior.actor_critic, "planner": behavior.planner.horizon}
        if not has.get(chooser):
            choices = " or ".join(repr(name) for name, present in has.items() if present)
            raise UserError(f"This agent has no {chooser}. It can use {choices}.")
        changes = {"behavior": {"planner": alone[chooser]}}
        return copy.replace(self, config=resolve(self.config.table(), changes))

    @cached_property
    def model(self) -> Model:
        """On the agent's own arrays."""
        if isinstance(self.learned, Plant):
            return PlantModel(self.learned)
        return AgentModel(self.learned.foresight, self.stored_steps)

    @property
    def reward_scale(self) -> int:
        """From the model's rewards to the environment's."""
        return self.action_repeat if self.config.env.repeat_reward == "mean" else 1

    def predict(
        self, observations: Sequence[Any], actions: Sequence[Any], future_actions: Sequence[Any]
    ) -> Prediction:
        """See n + 1 observations and the n actions between them, then imagine the rest.

        With B sequences of `future_actions`, every result has a leading axis of B.
        """
        if len(observations) != len(actions) + 1 or not len(future_actions):
            raise UserError(
                "predict takes n + 1 observations, n actions and at least one future action; "
                f"got {len(observations)}, {len(actions)} and {len(future_actions)}."
            )
        interface, batched = self.interface, is_batch(self.interface, future_actions)
        plans = [
            vectors_of(interface, x) for x in (future_actions if batched else [future_actions])
        ]
        if len(lengths := {*map(len, plans)}) > 1 or 0 in lengths:
            raise UserError(f"The plans of a batch must have one length, not {sorted(lengths)}.")
        seen = readings_of(interface, observations), vectors_of(interface, actions)
        if not all(np.isfinite(x).all() for x in (*seen, *plans)):
            raise UserError("predict was given a value that is not finite. Start after the gap.")
        future = self.model.forecast(self.model.observe(*seen), np.stack(plans, 1))

        def arranged(array: Floats) -> Floats:
            return array.swapaxes(0, 1) if batched else array[:, 0]

        readings, rewards, continues = map(arranged, future[:3])
        found = Prediction(
            observations_of(interface, readings), rewards * self.reward_scale, continues
        )
        found._std = lambda: deviations_of(interface, readings, arranged(future.std()))
        return found

    def controller(
        self,
        cost: Cost,
        *,
        horizon: int | None = None,
        rounds: int = 1,
        caution: float = 1.0,
        seed: int = 0,
    ) -> Controller:
        """Model-predictive control that keeps `cost(observations, actions)` low.

        `cost` gets arrays in raw units with any leading axes, each action beside the observation
        that it leads to, and gives one number for each. It is called at every decision.
        """
        parts = self.model, self.interface, self.action_repeat
        return Controller(*parts, cost, horizon, rounds, caution, seed)

    def as_env(self, cost: Cost | None = None, steps: int = 1000) -> Env:
        """The model as an environment, cut after `steps`. With a `cost`, it pays minus that."""
        return ModelEnv(self.model, self.interface, self._start, cost, steps, self.reward_scale)

    def _start(self, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """An episode's first step, or for a plant any logged moment, with what led to it."""
        if record := self.stored_steps():
            anywhere = isinstance(self.learned, Plant)
            at = rng.choice(np.flatnonzero(record.remaining if anywhere else record.age == 0))
            start = at - min(record.age[at], self.model.history - 1)
            return record.readings[start : at + 1], record.actions[start:at]
        if self.config.env.rig or not self.config.data.simulator:
            raise UserError(
                f"{self.run} has no steps to start from. Give options={{'observation': x}}."
            )
        with closing(self.make_env()) as env:
            observation, _ = env.reset(seed=int(rng.integers(2**31)))
        return readings_of(self.interface, [observation]), vectors_of(self.interface, [])
