"""The world model on whole batches and sequences, with no noise, for looking at what it knows."""

from collections.abc import Callable

import numpy as np

from minidreamer.agent.arrays import Array
from minidreamer.agent.learner import Learner
from minidreamer.autograd import Noise, Tensor
from minidreamer.behavior import plan
from minidreamer.compiler import jit

# A planner decides thousands of times in a dream of many branches, so it tries less there.
_MOST_PLANNING = {"candidates": 32, "elites": 8, "from_actor": 8, "rounds": 2, "disagreement": 0}


class Foresight:
    """Time is the first axis."""

    def __init__(self, learner: Learner) -> None:
        self._learner = learner
        world, behavior = learner.networks.world, learner.networks.behavior
        planner = behavior.settings.planner
        limits = {key: min(getattr(planner, key), most) for key, most in _MOST_PLANNING.items()}
        planner = planner.model_copy(update=limits)

        def choose(latent: Tensor) -> Tensor:
            if planner.horizon:
                return plan(world, behavior, planner, latent, Noise(Tensor(0), Tensor(0)))
            return behavior.actor.mode(latent)

        self.observe, self.imagine = learner.observe_all, learner.imagine_all
        self._choose = _batched(choose)
        self.decode = _batched(world.decode)
        self.rewards = _batched(world.reward)
        self.continues = _batched(lambda x: world.continues(x).clip(0, 1))
        self._values = _batched(lambda x: behavior.critic.value(x, behavior.actor))

    def dream(self, latents: Array, steps: int) -> Array:
        """From latents [B, L], with the policy acting on what it imagines -> [steps, B, L]."""
        imagine = self._learner.imagine
        return np.stack([latents := imagine(latents, self._choose(latents)) for _ in range(steps)])

    def values(self, latents: Array) -> Array | None:
        """[..., L] -> [...], if the agent has a critic."""
        has_critic = self._learner.networks.behavior.settings.actor_critic
        return self._values(latents) if has_critic else None


def _batched(function: Callable[[Tensor], Tensor], size: int = 64) -> Callable[[Array], Array]:
    """A function of latents [size, L] for any [..., L]: one program, and bounded memory."""
    compiled = jit(function)

    def call(latents: Array) -> Array:
        rows = latents.reshape(-1, latents.shape[-1])
        batches = np.resize(rows, (-(-len(rows) // size), size, rows.shape[1]))
        results = np.concatenate([compiled(batch).numpy() for batch in batches])
        return results[: len(rows)].reshape(*latents.shape[:-1], *results.shape[1:])

    return call
