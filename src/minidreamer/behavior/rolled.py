"""Dreams that outlive their update."""

import numpy as np

from minidreamer import nn
from minidreamer.autograd import Noise, Tensor, Variable, concat, where
from minidreamer.behavior.dream import Dream
from minidreamer.behavior.returns import running_product
from minidreamer.world.scales import LINEAR_SCORE


class RolledStarts(nn.Module):
    """States that the present actor would reach, which the replay of its past does not hold.

    Each is where a dream of the last update ended, so they cost no imagined steps of their own.
    """

    def __init__(self, count: int, latent: int, renewal: float) -> None:
        self.latents = Variable(np.zeros((count, latent)))
        self._renewal = renewal  # the chance that a dream gives way to a new one

    def go_on(self, dream: Dream, noise: Noise) -> None:
        """The dream's last rows began at these starts, and the rows before them at real steps."""
        count, ends = len(self.latents), dream.latents[-1]
        survived = noise.uniform((len(ends),)) < running_product(dream.continues)[-1]
        usable = (survived * (abs(ends).max(-1) < LINEAR_SCORE))[:, None]
        fresh = where(usable[:-count], ends[:-count], dream.latents[0, :-count])
        fresh = concat([fresh] * -(-count // len(fresh)))[:count]
        kept = usable[-count:] * (noise.uniform((count, 1)) > self._renewal)
        latents: Tensor = where(kept, ends[-count:], fresh)
        self.latents.assign(where(nn.is_finite(latents), latents, 0))
