"""Networks between images [N, H, W, C] and vectors."""

import itertools
import math

import numpy as np

from minidreamer import nn
from minidreamer.autograd import Tensor
from minidreamer.common.spec import BRIGHTEST
from minidreamer.config.agent import WorldSettings
from minidreamer.world.cores import NORMS

type Shape = tuple[int, ...]


def _smallest(image: Shape, settings: WorldSettings) -> Shape:
    return image[0] // settings.shrink, image[1] // settings.shrink, settings.channels[-1]


def _widths(image: Shape, settings: WorldSettings) -> list[tuple[int, int]]:
    return list(itertools.pairwise([image[-1], *settings.channels]))


def _strided(image: Shape, settings: WorldSettings) -> list[tuple[int, int, int, int]]:
    """Each layer's inputs, outputs, kernel size and stride."""
    layers = [(*widths, 4, 2) for widths in _widths(image, settings)]
    if side := settings.patch:
        layers[0] = (image[-1], settings.channels[0], side, side)
    return layers


class StridedEncoder(nn.Module):
    """PlaNet's: 4 × 4 convolutions of stride 2 with ReLU, then a linear embedding."""

    def __init__(self, image: Shape, settings: WorldSettings, rng: np.random.Generator) -> None:
        self.layers = [nn.Conv(*layer, rng) for layer in _strided(image, settings)]
        self.embed = nn.Linear(math.prod(_smallest(image, settings)), settings.hidden, rng)
        self.outputs = settings.hidden

    def __call__(self, images: Tensor) -> Tensor:
        x = images
        for layer in self.layers:
            x = nn.relu(layer(x))
        return self.embed(x.reshape(len(x), -1))


class StridedDecoder(nn.Module):
    """The mirror image of `StridedEncoder`."""

    def __init__(
        self, latent: int, image: Shape, settings: WorldSettings, rng: np.random.Generator
    ) -> None:
        self._smallest = _smallest(image, settings)
        self.spread = nn.Linear(latent, math.prod(self._smallest), rng)
        self.layers = [
            nn.ConvTranspose(o, i, k, s, rng) for i, o, k, s in _strided(image, settings)[::-1]
        ]

    def __call__(self, latents: Tensor) -> Tensor:
        x = self.spread(latents).reshape(-1, *self._smallest)
        for layer in self.layers:
            x = layer(nn.relu(x))
        return x + 0.5


class PooledEncoder(nn.Module):
    """DreamerV3's: 5 × 5 convolutions, each with max pooling, a norm and SiLU."""

    def __init__(self, image: Shape, settings: WorldSettings, rng: np.random.Generator) -> None:
        self.layers = [nn.ConvPool(i, o, 5, rng) for i, o in _widths(image, settings)]
        self.norms = [NORMS[settings.norm](width) for width in settings.channels]
        self.outputs = math.prod(_smallest(image, settings))

    def __call__(self, images: Tensor) -> Tensor:
        x = images
        for layer, norm in zip(self.layers, self.norms, strict=True):
            x = nn.silu(norm(layer(x)))
        return x.reshape(len(x), -1)


class PooledDecoder(nn.Module):
    """DreamerV3's: each block of `deter` draws some channels of a small grid, which then grows."""

    def __init__(
        self, latent: int, image: Shape, settings: WorldSettings, rng: np.random.Generator
    ) -> None:
        self._smallest, self._deter = _smallest(image, settings), settings.deter
        size, norm = math.prod(self._smallest), NORMS[settings.norm]
        self._blocks = math.gcd(settings.blocks or 1, settings.channels[-1])
        self.from_deter = nn.BlockLinear(settings.deter, size, self._blocks, rng)
        self.from_stoch = nn.MLP(latent - settings.deter, [2 * settings.hidden], size, rng, 1, norm)
        self.norms = [norm(width) for width in settings.channels[::-1]]
        self.layers = [nn.UpsampleConv(o, i, 5, rng) for i, o in _widths(image, settings)[::-1]]

    def __call__(self, latents: Tensor) -> Tensor:
        count, cells = len(latents), math.prod(self._smallest[:2])
        blocks = self.from_deter(latents[:, : self._deter]).reshape(count, self._blocks, cells, -1)
        x = blocks.swapaxes(1, 2).reshape(count, -1) + self.from_stoch(latents[:, self._deter :])
        x = x.reshape(count, *self._smallest)
        for norm, layer in zip(self.norms, self.layers, strict=True):
            x = layer(nn.silu(norm(x)))
        return x.sigmoid()


class Vision(nn.Module):
    """An encoder and a decoder for flat pixels [..., H * W * C] from 0 to 255.

    The encoder sees them from -0.5 to 0.5, and the decoder draws them from 0 to 1.
    """

    def __init__(
        self, latent: int, image: Shape, settings: WorldSettings, rng: np.random.Generator
    ) -> None:
        strided, self._image = settings.convolutions == "strided", image
        self.encoder = (StridedEncoder if strided else PooledEncoder)(image, settings, rng)
        self.decoder = (StridedDecoder if strided else PooledDecoder)(latent, image, settings, rng)

    def encode(self, pixels: Tensor) -> Tensor:
        rows = pixels.reshape(-1, self._image[0], math.prod(self._image[1:]))
        images = (rows * (1 / BRIGHTEST) - 0.5).reshape(-1, *self._image)
        return self.encoder(images).reshape(*pixels.shape[:-1], -1)

    def decode(self, latents: Tensor) -> Tensor:
        return self._draw(latents) * BRIGHTEST

    def error(self, latents: Tensor, pixels: Tensor) -> Tensor:
        return (self._draw(latents) - pixels * (1 / BRIGHTEST)).square().sum(-1)

    def _draw(self, latents: Tensor) -> Tensor:
        return self.decoder(latents.reshape(-1, latents.shape[-1])).reshape(*latents.shape[:-1], -1)
