"""Encoders beyond a plain network."""

import copy
from abc import ABC, abstractmethod

import numpy as np

from minidreamer import nn
from minidreamer.autograd import Tensor, concat
from minidreamer.common.spec import Anatomy


class Encoder(nn.Module, ABC):
    @abstractmethod
    def __call__(self, x: Tensor) -> Tensor:
        """Numbers [..., inputs] -> [..., outputs], or images [N, H, W, C] -> [N, outputs]."""


class LimbEncoder(Encoder):
    """Readings [..., R] -> [..., hidden]: a network for the trunk and each pair of limbs, fused.

    A right limb goes through the left one's network as its mirror image. If `mixed`, a limb's
    network also reads the trunk and the opposite limb.
    """

    def __init__(self, anatomy: Anatomy, depth: int, layers: nn.Layers, mixed: bool) -> None:
        identity = np.eye(len(anatomy.readings.order), dtype=np.float32)
        mirror, trunk = anatomy.readings(identity), identity[:, anatomy.trunk]
        # For each network, the matrices that pick its inputs: one for each part that it serves.
        self._views = [[trunk]]
        for limb in anatomy.left_limbs:
            view = identity[:, limb]
            if mixed:
                view = np.hstack([view, mirror @ view, trunk])
            self._views.append([view, mirror @ view])
        narrow = copy.replace(layers, width=max(layers.width // 2, 1))
        self.parts = [narrow.mlp(views[0].shape[1], depth, None) for views in self._views]
        self.fuse = layers.dense(sum(map(len, self._views)) * narrow.width)

    def __call__(self, readings: Tensor) -> Tensor:
        pairs = zip(self.parts, self._views, strict=True)
        codes = [part(readings @ Tensor(view)) for part, views in pairs for view in views]
        return self.fuse(concat(codes, -1))
