"""A trained agent as its user meets it: raw observations in, actions of the space out."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from minidreamer.agent import Learner
from minidreamer.common.errors import UserError
from minidreamer.config import Config, resolve
from minidreamer.envs import Env, EnvFactory, Interface, make_env
from minidreamer.envs.spaces import Floats
from minidreamer.envs.trust import require_trusted
from minidreamer.trained.policy import Policy


class Prediction(NamedTuple):
    """What the world model expects after each of H actions."""

    observations: Any  # [H, ...] arrays, nested like the space; NaN for readings left out
    rewards: Floats  # [H], each summed over the simulator steps of a model step
    continues: Floats  # [H], the chance that the episode goes on


@dataclass(frozen=True, repr=False)
class Agent:
    """What `minidreamer.train` and `minidreamer.load` return."""

    config: Config
    interface: Interface
    learner: Learner
    run: Path
    factory: EnvFactory | None = None
    trust: bool = False  # whether to make the run's environment, whoever named it

    def __repr__(self) -> str:
        return f"<Agent for {self.config.env.id} from {self.run}>"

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
        self.interface.require_fit(env)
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

    def predict(
        self, observations: Sequence[Any], actions: Sequence[Any], future_actions: Sequence[Any]
    ) -> Prediction:
        """See n + 1 observations and the n actions between them, then imagine the rest."""
        if len(observations) != len(actions) + 1 or not len(future_actions):
            raise UserError(
                "predict takes n + 1 observations, n actions and at least one future action; "
                f"got {len(observations)}, {len(actions)} and {len(future_actions)}."
            )
        seen = np.stack([self.interface.observations.encode(each) for each in observations])
        taken = np.stack([self.interface.actions.encode(a) for a in (*actions, *future_actions)])
        model = self.learner.foresight
        latents, rewards, continues = (
            x[:, 0] for x in model.predict(seen[:, None], taken[:, None])
        )
        scale = self.action_repeat if self.config.env.repeat_reward == "mean" else 1
        predicted = self.interface.observations.decode(model.decode(latents))
        return Prediction(predicted, rewards * scale, continues)
