"""Both spaces of an environment, as the agent sees them."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

from minidreamer.common.errors import UserError
from minidreamer.common.spec import Anatomy, Reflection, Spec
from minidreamer.config import EnvSettings
from minidreamer.envs import masks
from minidreamer.envs.actions import Actions
from minidreamer.envs.images import Contrast
from minidreamer.envs.limits import require_within_limits
from minidreamer.envs.make import Env
from minidreamer.envs.observations import Observations, surveyed
from minidreamer.envs.spaces import Floats, Space, from_json, to_json
from minidreamer.envs.survey import Treatment


class Interface:
    """Stored with each checkpoint, so that a policy loads without making its environment."""

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        readings: str,
        image_size: int = 64,
        anatomy: Anatomy | None = None,
        treatments: Sequence[Treatment] | None = None,
        masked: bool = False,
    ) -> None:
        self.actions = actions = Actions(action_space)
        flags = sum(actions.discrete) * masked
        seen = Observations(observation_space, readings, image_size, treatments, flags)
        sizes = seen.size, actions.continuous, actions.discrete, seen.image
        self.observations, self.spec = seen, Spec(*sizes, anatomy, flags > 0)
        self._readings, self._image_size = readings, image_size

    @classmethod
    def of(
        cls, env: Env, readings: str = "all", image_size: int = 64, masked: bool = False
    ) -> Self:
        return cls(env.observation_space, env.action_space, readings, image_size, masked=masked)

    @classmethod
    def fitted(
        cls, env: Env, samples: Iterable[Any], settings: EnvSettings, masked: bool = False
    ) -> Self:
        """For a new run: within the limits, and with images treated as the `samples` call for.

        `masked` says that a mask comes beside the observations. One within them is found here.
        """
        treatments = surveyed(env.observation_space, samples, settings.pixels)
        masked = settings.mask and (masked or masks.leaf_in(env.observation_space) is not None)
        spaces = env.observation_space, env.action_space
        interface = cls(*spaces, settings.readings, settings.image_size, None, treatments, masked)
        require_within_limits(interface.spec)
        return interface

    def mask_in(self, readings: Floats) -> Floats | None:
        """[N, readings] -> [N, choices]"""
        return readings[:, self.spec.mask] if self.spec.masked else None

    def forbids(self, action: Any, observation: Any, mask: Any) -> bool:
        """Whether an action of the space may not be taken on this observation."""
        if not self.observations.mask:
            return False
        flags = self.observations.mask.encode(observation, mask)
        return bool(self.actions.forbidden(self.actions.encode(action)[None], flags[None])[0])

    def with_anatomy(self, env: Env) -> Self:
        """Find the limbs of `env` and their mirror images, by running it for a moment."""
        from minidreamer.envs.body import Body
        from minidreamer.envs.mirror import anatomy_of

        body = Body.of(env, lambda x: self.observations.encode(x)[: self.spec.numbers])
        return self._over(env, anatomy_of(body))

    def _over(self, env: Env, anatomy: Anatomy | None = None) -> Self:
        """The same choices, applied to the spaces of `env`."""
        choices = self._readings, self._image_size, anatomy, self.observations.treatments
        return type(self)(env.observation_space, env.action_space, *choices, self.spec.masked)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        observation, action = from_json(stored["observation"]), from_json(stored["action"])
        if anatomy := stored.get("anatomy"):
            readings, actions, *groups = anatomy
            anatomy = Anatomy(Reflection(*readings), Reflection(*actions), *groups)
        images = stored.get("images", ())
        treatments = [Contrast(*x) if isinstance(x, list | tuple) else x for x in images]
        sizes = stored["readings"], stored["image_size"]
        return cls(observation, action, *sizes, anatomy, treatments, stored["masked"])

    def to_json(self) -> dict[str, Any]:
        return {
            "observation": to_json(self.observations.space),
            "action": to_json(self.actions.space),
            "readings": self._readings,
            "image_size": self._image_size,
            "anatomy": self.spec.anatomy,
            "images": self.observations.treatments,
            "masked": self.spec.masked,
        }

    def require_fit(self, env: Env) -> None:
        """Refuse an environment that this agent would misread or misdrive."""
        try:
            other = self._over(env)
        except ValueError:  # It has another number of images.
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
