"""Both spaces of an environment, as the agent sees them."""

from typing import Any, Self

from minidreamer.envs.actions import Actions
from minidreamer.envs.make import Env
from minidreamer.envs.observations import Observations
from minidreamer.envs.spaces import Space, from_json, to_json
from minidreamer.errors import UserError
from minidreamer.spec import Spec


class Interface:
    """Stored with each checkpoint, so that a policy loads without making its environment."""

    def __init__(
        self, observation_space: Space, action_space: Space, readings: str, image_size: int = 64
    ) -> None:
        self.observations = seen = Observations(observation_space, readings, image_size)
        self.actions = Actions(action_space)
        self.spec = Spec(seen.size, self.actions.continuous, self.actions.discrete, seen.image)
        self._readings, self._image_size = readings, image_size

    @classmethod
    def of(cls, env: Env, readings: str = "all", image_size: int = 64) -> Self:
        return cls(env.observation_space, env.action_space, readings, image_size)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        observation, action = from_json(stored["observation"]), from_json(stored["action"])
        return cls(observation, action, stored["readings"], stored.get("image_size", 64))

    def to_json(self) -> dict[str, Any]:
        return {
            "observation": to_json(self.observations.space),
            "action": to_json(self.actions.space),
            "readings": self._readings,
            "image_size": self._image_size,
        }

    def require_fit(self, env: Env) -> None:
        """Refuse an environment that this agent would misread or misdrive."""
        other = self.of(env, self._readings, self._image_size)
        same_readings = other.observations.describe() == self.observations.describe()
        if not same_readings or to_json(env.action_space) != to_json(self.actions.space):
            trained, given = (
                "; ".join(each.observations.describe() + each.actions.describe())
                for each in (self, other)
            )
            raise UserError(
                "The environment's spaces are not those that the agent was trained on.\n"
                f"Trained on: {trained}\nGiven: {given}"
            )
