"""An encoder that knows a body's parts, and that its left side mirrors its right."""

import numpy as np

from minidreamer import nn
from minidreamer.autograd import Tensor, concat
from minidreamer.common.spec import Anatomy
from minidreamer.config.agent import WorldSettings
from minidreamer.world.cores import NORMS


class LimbEncoder(nn.Module):
    """Readings [..., R] -> [..., hidden]: a network for the trunk and each pair of limbs, fused.

    A right limb goes through the left one's network as its mirror image. With `mixed_limbs`, a
    limb's network also reads the trunk and the opposite limb.
    """

    def __init__(self, anatomy: Anatomy, settings: WorldSettings, rng: np.random.Generator) -> None:
        identity = np.eye(len(anatomy.readings.order), dtype=np.float32)
        mirror, norm = anatomy.readings(identity), NORMS[settings.norm]
        trunk = identity[:, anatomy.trunk]
        # For each network, the matrices that pick its inputs: one for each part that it serves.
        self._views = [[trunk]]
        for limb in anatomy.left_limbs:
            view = identity[:, limb]
            if settings.encoder == "mixed_limbs":
                view = np.hstack([view, mirror @ view, trunk])
            self._views.append([view, mirror @ view])
        widths = [max(settings.hidden // 2, 1)] * settings.layers
        self.parts = [nn.MLP(x[0].shape[1], widths, None, rng, norm=norm) for x in self._views]
        self.fuse = nn.Dense(sum(map(len, self._views)) * widths[-1], settings.hidden, rng, norm)

    def __call__(self, readings: Tensor) -> Tensor:
        pairs = zip(self.parts, self._views, strict=True)
        codes = [part(readings @ Tensor(view)) for part, views in pairs for view in views]
        return self.fuse(concat(codes, -1))
