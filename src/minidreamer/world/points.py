"""An image as readings: the places of things in it, which the priors then learn as any others.

A code learned from whole pictures spends itself on backdrops, and misses a small, dim thing.
"""

import math
from dataclasses import dataclass

import numpy as np

from minidreamer import nn
from minidreamer.autograd import Noise, Tensor, concat, stop_gradient
from minidreamer.common.spec import Steps
from minidreamer.world.images import Pyramid, StridedEncoder
from minidreamer.world.observed import SeveralPriors
from minidreamer.world.rssm import State

POINTS = 16
EXTENT = 2  # A point's coordinates run this far from the centre, much as standard scores do.
FREE_SCALE = 0.1  # of the free numbers, which can also tell one episode's backdrop from another's
LIGHTING = 0.1  # the share that is kept of a change that slopes evenly over the whole picture
SKETCH_WEIGHT, PAINT_WEIGHT, SPREAD_WEIGHT = 75, 225, 10
PAINT_GAIN = 16  # A map sums to 1 over hundreds of cells.
_SAMPLE = 8  # pictures of a batch that move the statistics


class PointVision(nn.Module):
    """Flat pixels [..., H * W * C] from 0 to 255 as `POINTS` places and `free` further numbers.

    Each point is the centre of a map over the first layer's cells (Levine et al., 2016). The maps
    must paint the picture between them, each from one spot, so each settles on something that
    moves. The decoder draws only a sketch, with one colour for each cell.
    """

    def __init__(self, pyramid: Pyramid, free: int, sketcher: nn.MLP, layers: nn.Layers) -> None:
        self.image, self.outputs, rng = pyramid.image, 2 * POINTS + free, layers.rng
        self.encoder = StridedEncoder(pyramid, nn.Layers(free, layers.norm, rng))
        self.heat = nn.Conv(pyramid.channels[0], POINTS, 3, 1, rng)
        self.paint = nn.Linear(POINTS, self.image[-1], rng)
        self.sketcher = sketcher
        self.usual = nn.Standardizer(math.prod(self.image))
        self.fine, self.coarse = nn.Standardizer(1), nn.Standardizer(1)

        (height, width, channels), self._cell = self.image, pyramid.cell
        slopes = np.kron(
            np.kron(_level_and_slope(height), _level_and_slope(width)), np.eye(channels)
        )
        self._slopes = Tensor(slopes), Tensor(slopes.T)
        cells = np.eye(width // self._cell).repeat(self._cell, 0)
        self._cells = np.kron(cells, np.eye(channels))  # a row's pixels -> its cells
        sides = (np.linspace(-EXTENT, EXTENT, x // self._cell) for x in (width, height))
        self._places = np.stack(np.meshgrid(*sides), -1).reshape(-1, 2)

    def update(self, pixels: Tensor) -> None:
        sample = pixels[0, :_SAMPLE]
        self.usual.update(sample)
        changes = self._relit(sample - self.usual.mean, LIGHTING)
        self.fine.update(changes)
        self.coarse.update(self._by_cell(changes))

    def encode(self, pixels: Tensor) -> Tensor:
        x, maps = self._look(pixels)
        for layer in self.encoder.layers[1:]:
            x = nn.relu(layer(x))
        free = self.encoder.embed(x.reshape(len(x), -1))
        free *= FREE_SCALE / (free.square().mean(-1, keepdims=True) + 1e-4).sqrt()
        points = (maps @ Tensor(self._places)).reshape(len(x), -1)
        return concat([points, free], -1).reshape(*pixels.shape[:-1], -1)

    def decode(self, latents: Tensor) -> Tensor:
        sketch = self.sketcher(latents) * (self.coarse.std + 1)
        rows = sketch.reshape(-1, self._cells.shape[1]) @ Tensor(self._cells.T)
        bands = concat([rows] * self._cell, -1).reshape(*latents.shape[:-1], -1)
        return self._relit(bands, 1 / LIGHTING) + self.usual.mean

    def error(self, latents: Tensor, pixels: Tensor) -> Tensor:
        changes = self._relit(pixels - self.usual.mean, LIGHTING)
        target = self._by_cell(changes) * (1 / (self.coarse.std + 1))
        _, maps = self._look(pixels)
        painted = self.paint(maps.swapaxes(1, 2) * PAINT_GAIN).reshape(*target.shape)
        centres = maps @ Tensor(self._places)
        spreads = (maps * np.square(self._places).sum(-1)).sum(-1) - centres.square().sum(-1)
        return (
            SKETCH_WEIGHT * (self.sketcher(latents) - target).square().mean(-1)
            + PAINT_WEIGHT * (painted - target).square().mean(-1)
            + SPREAD_WEIGHT * spreads.mean(-1).reshape(*target.shape[:-1])
        )

    def _look(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """The first layer's features [N, h, w, F], and the maps [N, `POINTS`, h * w]."""
        changes = self._relit(pixels - self.usual.mean, LIGHTING)
        scores = (changes * (1 / (self.fine.std + 1))).reshape(-1, *self.image)
        features = nn.relu(self.encoder.layers[0](scores))
        heat = self.heat(features).reshape(len(features), -1, POINTS)
        return features, nn.softmax(heat.swapaxes(1, 2))

    def _relit(self, pixels: Tensor, factor: float) -> Tensor:
        """Scale the part of each picture that is level, or slopes evenly."""
        onto, back = self._slopes
        return pixels + (pixels @ onto * (factor - 1)) @ back

    def _by_cell(self, pixels: Tensor) -> Tensor:
        """[..., H * W * C] -> each cell's mean [..., h * w * C]."""
        bands = pixels.reshape(-1, self._cell, len(self._cells))
        rows = sum((bands[:, row] for row in range(1, self._cell)), bands[:, 0])
        return (rows @ Tensor(self._cells / self._cell**2)).reshape(*pixels.shape[:-1], -1)


def _level_and_slope(size: int) -> np.ndarray:
    """Orthonormal columns [size, 2]."""
    return np.linalg.qr(np.vander(np.linspace(-1, 1, size), 2)).Q


@dataclass
class PointPriors(SeveralPriors):
    """They leave the code as it is, since one that never moved would be the easiest to predict."""

    def observe(
        self, state: State, embeddings: Tensor, actions: Tensor, first: Tensor, noise: Noise | None
    ) -> tuple[Tensor, Tensor]:
        latents, _ = super().observe(state, stop_gradient(embeddings), actions, first, noise)
        return State(self.state(latents).deter, embeddings).latent, embeddings

    def losses(
        self, start: State, steps: Steps[Tensor], latents: Tensor, posterior: Tensor
    ) -> dict[str, Tensor]:
        deter, stoch = self.state(latents)
        return super().losses(start, steps, State(deter, stop_gradient(stoch)).latent, posterior)
