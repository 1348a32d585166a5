"""A model as a Gymnasium environment."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from minidreamer.common.errors import UserError
from minidreamer.envs import Interface
from minidreamer.envs.spaces import Floats, assemble, is_text, leaves
from minidreamer.trained.coding import observations_of, vectors_of
from minidreamer.trained.controller import Cost
from minidreamer.trained.models import Belief, Model

type Start = Callable[[np.random.Generator], tuple[Floats, Floats]]  # readings and actions so far


class ModelEnv(gymnasium.Env[Any, Any]):
    """It follows the model's best guess, and ends where the model finds that likelier than not."""

    def __init__(
        self,
        model: Model,
        interface: Interface,
        start: Start,
        cost: Cost | None,
        steps: int,
        reward_scale: float,
    ) -> None:
        self.observation_space = interface.observations.space
        self.action_space = interface.actions.space
        self._model, self._interface, self._start, self._cost = model, interface, start, cost
        self._steps, self._reward_scale = steps, reward_scale
        self._belief: Belief | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """`options={"observation": x}` starts from there."""
        super().reset(seed=seed)
        if options and "observation" in options:
            readings = self._interface.observations.encode_finite(options["observation"])[None]
            actions = vectors_of(self._interface, [])
        else:
            readings, actions = self._start(self.np_random)
        self._belief, self._taken = self._model.observe(readings, actions), 0
        return self._member(readings[-1]), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not self._belief:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        if not np.isfinite(vector := vectors_of(self._interface, [action])).all():
            raise UserError(f"The action {action} is not finite.")
        future = self._model.forecast(self._belief, vector.clip(-1, 1)[None])
        self._belief, self._taken = self._belief._replace(latent=future.latents[0]), self._taken + 1
        observation, reward = (
            self._member(future.readings[0, 0]),
            future.rewards * self._reward_scale,
        )
        if self._cost:
            (taken,) = self._interface.actions.decode(vector)
            reward = -np.asarray(self._cost(observation, taken))
        ended = future.continues.item() < 0.5
        return observation, float(reward.item()), ended, self._taken >= self._steps, {}

    def _member(self, readings: Floats) -> Any:
        """The nearest member of the space. What the model does not read is 0."""
        nested, parts = observations_of(self._interface, readings[None]), list[Any]()
        for leaf in leaves(self.observation_space):
            if is_text(space := leaf.space):
                parts.append("a")  # Stored spaces keep no more of text than that it is there.
                continue
            value = np.nan_to_num(leaf.pick(nested)[0])
            if isinstance(space, spaces.Box | spaces.MultiBinary):
                value = value.clip(getattr(space, "low", 0), getattr(space, "high", 1))
            value = np.asarray(
                value if np.dtype(space.dtype).kind == "f" else np.rint(value), space.dtype
            )
            parts.append(value[()] if isinstance(space, spaces.Discrete) else value)
        return assemble(self.observation_space, iter(parts))
