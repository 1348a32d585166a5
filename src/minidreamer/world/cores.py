"""The recurrent step of the RSSM: (deter, stoch, action) -> the next deter."""

from minidreamer import nn
from minidreamer.autograd import Tensor, concat
from minidreamer.nn.layers import gated_update


class GRUCore(nn.Module):
    """PlaNet's: one hidden layer, then a GRU."""

    def __init__(self, deter: int, stoch: int, actions: int, layers: nn.Layers) -> None:
        self.deter, self.stoch = deter, stoch
        self.mix = layers.dense(stoch + actions)
        self.gru = nn.GRUCell(layers.width, deter, layers.rng)

    def embed(self, action: Tensor) -> Tensor:
        return action

    def __call__(self, deter: Tensor, stoch: Tensor, action: Tensor) -> Tensor:
        return self.gru(self.mix(concat([stoch, action], -1)), deter)


class BlockCore(nn.Module):
    """DreamerV3's: a GRU in blocks, which hear of each other through one narrow layer."""

    def __init__(
        self, deter: int, stoch: int, actions: int, layers: nn.Layers, blocks: int
    ) -> None:
        self.deter, self.stoch, self.blocks = deter, stoch, blocks
        self.from_deter = layers.dense(deter)
        self.from_stoch = layers.dense(stoch)
        self.from_action = layers.dense(actions)
        self.hidden = nn.BlockLinear(deter + 3 * layers.width * blocks, deter, blocks, layers.rng)
        self.norm = layers.norm(deter)
        self.gates = nn.BlockLinear(deter, 3 * deter, blocks, layers.rng)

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


type Core = GRUCore | BlockCore
