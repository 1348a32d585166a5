"""Both spaces of an environment, as the agent sees them."""

from typing import Any, Self

from minidreamer.envs.actions import Actions
from minidreamer.envs.make import Env
from minidreamer.envs.observations import Observations
from minidreamer.envs.spaces import Space, from_json, to_json
from minidreamer.errors import UserError
from minidreamer.spec import Anatomy, Reflection, Spec


class Interface:
    """Stored with each checkpoint, so that a policy loads without making its environment."""

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        readings: str,
        image_size: int = 64,
        anatomy: Anatomy | None = None,
    ) -> None:
        self.observations = seen = Observations(observation_space, readings, image_size)
        self.actions = actions = Actions(action_space)
        self.spec = Spec(seen.size, actions.continuous, actions.discrete, seen.image, anatomy)
        self._readings, self._image_size = readings, image_size

    @classmethod
    def of(cls, env: Env, readings: str = "all", image_size: int = 64) -> Self:
        return cls(env.observation_space, env.action_space, readings, image_size)

    def with_anatomy(self, env: Env) -> Self:
        """Find the limbs of `env` and their mirror images, by running it for a moment."""
        from minidreamer.envs.body import Body
        from minidreamer.envs.mirror import anatomy_of

        body = Body.of(env, lambda x: self.observations.encode(x)[: self.spec.numbers])
        spaces = env.observation_space, env.action_space
        return type(self)(*spaces, self._readings, self._image_size, anatomy_of(body))

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        observation, action = from_json(stored["observation"]), from_json(stored["action"])
        if anatomy := stored.get("anatomy"):
            readings, actions, *groups = anatomy
            anatomy = Anatomy(Reflection(*readings), Reflection(*actions), *groups)
        return cls(observation, action, stored["readings"], stored["image_size"], anatomy)

    def to_json(self) -> dict[str, Any]:
        return {
            "observation": to_json(self.observations.space),
            "action": to_json(self.actions.space),
            "readings": self._readings,
            "image_size": self._image_size,
            "anatomy": self.spec.anatomy,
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
