"""Networks between images [N, H, W, C] and vectors."""

import itertools
import math
from dataclasses import dataclass

from minidreamer import nn
from minidreamer.autograd import Tensor
from minidreamer.common.spec import BRIGHTEST
from minidreamer.world.encoders import Encoder

type Shape = tuple[int, ...]


@dataclass
class Pyramid:
    """An image's shape, and the channels of the ever smaller grids that it is brought down to."""

    image: Shape
    channels: Shape
    patch: int = 0  # Each layer halves the side, except that the first may take squares this large.

    @property
    def cell(self) -> int:
        """The side of the square that one place of the first grid stands for."""
        return self.patch or 2

    @property
    def top(self) -> Shape:
        shrink = self.cell << (len(self.channels) - 1)
        return self.image[0] // shrink, self.image[1] // shrink, self.channels[-1]

    @property
    def widths(self) -> list[tuple[int, int]]:
        return list(itertools.pairwise([self.image[-1], *self.channels]))

    @property
    def strided(self) -> list[tuple[int, int, int, int]]:
        """Each layer's inputs, outputs, kernel size and stride."""
        layers = [(*widths, 4, 2) for widths in self.widths]
        if self.patch:
            layers[0] = (*self.widths[0], self.patch, self.patch)
        return layers


class StridedEncoder(Encoder):
    """PlaNet's: 4 × 4 convolutions of stride 2 with ReLU, then a linear embedding."""

    def __init__(self, pyramid: Pyramid, layers: nn.Layers) -> None:
        self.layers = [nn.Conv(*layer, layers.rng) for layer in pyramid.strided]
        self.embed = nn.Linear(math.prod(pyramid.top), layers.width, layers.rng)

    def __call__(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = nn.relu(layer(x))
        return self.embed(x.reshape(len(x), -1))


class StridedDecoder(nn.Module):
    """The mirror image of `StridedEncoder`."""

    def __init__(self, latent: int, pyramid: Pyramid, layers: nn.Layers) -> None:
        self._top, rng = pyramid.top, layers.rng
        self.spread = nn.Linear(latent, math.prod(self._top), rng)
        self.layers = [nn.ConvTranspose(o, i, k, s, rng) for i, o, k, s in pyramid.strided[::-1]]

    def __call__(self, latents: Tensor) -> Tensor:
        x = self.spread(latents).reshape(-1, *self._top)
        for layer in self.layers:
            x = layer(nn.relu(x))
        return x + 0.5


class PooledEncoder(Encoder):
    """DreamerV3's: 5 × 5 convolutions, each with max pooling, a norm and SiLU."""

    def __init__(self, pyramid: Pyramid, layers: nn.Layers) -> None:
        self.layers = [nn.ConvPool(i, o, 5, layers.rng) for i, o in pyramid.widths]
        self.norms = [layers.norm(width) for width in pyramid.channels]

    def __call__(self, x: Tensor) -> Tensor:
        for layer, norm in zip(self.layers, self.norms, strict=True):
            x = nn.silu(norm(layer(x)))
        return x.reshape(len(x), -1)


class PooledDecoder(nn.Module):
    """DreamerV3's: each block of `deter` draws some channels of a small grid, which then grows."""

    def __init__(
        self, deter: int, stoch: int, blocks: int, pyramid: Pyramid, layers: nn.Layers
    ) -> None:
        self._top, self._deter = pyramid.top, deter
        size, norm, rng = math.prod(self._top), layers.norm, layers.rng
        self._blocks = math.gcd(blocks, pyramid.channels[-1])
        self.from_deter = nn.BlockLinear(deter, size, self._blocks, rng)
        self.from_stoch = nn.MLP(stoch, [2 * layers.width], size, rng, 1, norm)
        self.norms = [norm(width) for width in pyramid.channels[::-1]]
        self.layers = [nn.UpsampleConv(o, i, 5, rng) for i, o in pyramid.widths[::-1]]

    def __call__(self, latents: Tensor) -> Tensor:
        count, cells = len(latents), math.prod(self._top[:2])
        blocks = self.from_deter(latents[:, : self._deter]).reshape(count, self._blocks, cells, -1)
        x = blocks.swapaxes(1, 2).reshape(count, -1) + self.from_stoch(latents[:, self._deter :])
        x = x.reshape(count, *self._top)
        for norm, layer in zip(self.norms, self.layers, strict=True):
            x = layer(nn.silu(norm(x)))
        return x.sigmoid()


@dataclass
class Vision(nn.Module):
    """An encoder and a decoder for flat pixels [..., H * W * C] from 0 to 255.

    The encoder sees them from -0.5 to 0.5, and the decoder draws them from 0 to 1.
    """

    image: Shape
    encoder: Encoder
    outputs: int  # of the encoder
    decoder: StridedDecoder | PooledDecoder

    def update(self, pixels: Tensor) -> None:
        """It has no statistics."""

    def encode(self, pixels: Tensor) -> Tensor:
        rows = pixels.reshape(-1, self.image[0], math.prod(self.image[1:]))
        images = (rows * (1 / BRIGHTEST) - 0.5).reshape(-1, *self.image)
        return self.encoder(images).reshape(*pixels.shape[:-1], -1)

    def decode(self, latents: Tensor) -> Tensor:
        return self._draw(latents) * BRIGHTEST

    def error(self, latents: Tensor, pixels: Tensor) -> Tensor:
        return (self._draw(latents) - pixels * (1 / BRIGHTEST)).square().sum(-1)

    def _draw(self, latents: Tensor) -> Tensor:
        return self.decoder(latents.reshape(-1, latents.shape[-1])).reshape(*latents.shape[:-1], -1)
