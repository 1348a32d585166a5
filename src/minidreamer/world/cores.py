"""The recurrent step of the RSSM: (deter, stoch, action) -> the next deter."""

import numpy as np

from minidreamer import nn
from minidreamer.autograd import Tensor, concat
from minidreamer.config.agent import WorldSettings
from minidreamer.nn.layers import gated_update

NORMS = {"rms": nn.RMSNorm, "layer": nn.LayerNorm}


class GRUCore(nn.Module):
    """PlaNet's: one hidden layer, then a GRU."""

    def __init__(
        self, stoch: int, actions: int, settings: WorldSettings, rng: np.random.Generator
    ) -> None:
        self.mix = nn.Dense(stoch + actions, settings.hidden, rng, NORMS[settings.norm])
        self.gru = nn.GRUCell(settings.hidden, settings.deter, rng)

    def embed(self, action: Tensor) -> Tensor:
        return action

    def __call__(self, deter: Tensor, stoch: Tensor, action: Tensor) -> Tensor:
        return self.gru(self.mix(concat([stoch, action], -1)), deter)


class BlockCore(nn.Module):
    """DreamerV3's: a GRU in blocks, which hear of each other through one narrow layer."""

    def __init__(
        self, stoch: int, actions: int, settings: WorldSettings, rng: np.random.Generator
    ) -> None:
        deter, hidden, norm = settings.deter, settings.hidden, NORMS[settings.norm]
        self.blocks = settings.blocks
        self.from_deter = nn.Dense(deter, hidden, rng, norm)
        self.from_stoch = nn.Dense(stoch, hidden, rng, norm)
        self.from_action = nn.Dense(actions, hidden, rng, norm)
        self.hidden = nn.BlockLinear(deter + 3 * hidden * self.blocks, deter, self.blocks, rng)
        self.norm = norm(deter)
        self.gates = nn.BlockLinear(deter, 3 * deter, self.blocks, rng)

    def embed(self, action: Tensor) -> Tensor:
        """The part that needs no state, and so can be done for a whole sequence at once."""
        return self.from_action(action)

    def __call__(self, deter: Tensor, stoch: Tensor, action: Tensor) -> Tensor:
        batch = len(deter)
        shared = concat([self.from_deter(deter), self.from_stoch(stoch), action], -1)
        blocks = deter.reshape(batch, self.blocks, -1)
        x = concat(
            [blocks, shared[:, None].broadcast_to((batch, self.blocks, shared.shape[1]))], -1
        )
        x = nn.silu(self.norm(self.hidden(x.reshape(batch, -1))))
        return gated_update(self.gates(x).reshape(batch, self.blocks, -1), blocks).reshape(
            batch, -1
        )
