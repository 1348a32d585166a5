"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each matrix's gradients."""

from typing import Any

import numpy as np

_MOMENTUM, _MEMORY = 0.9, 0.99
_REFRESH = 20  # steps between eigenbases


class Soap:
    """For a stack of matrices [M, I, O], each on its own."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        members, *sides = shape
        self.arrays: dict[str, Any] = {
            name: np.zeros(shape, np.float32) for name in ("mean", "square")
        }
        for name, side in zip(("left", "right"), sides, strict=True):
            self.arrays[name] = np.zeros((members, side, side), np.float32)
            self.arrays[f"{name}_basis"] = np.tile(np.eye(side, dtype=np.float32), (members, 1, 1))

    def direction(self, gradient: Any, step: int) -> Any:
        """What to subtract from the matrices at a rate of 1. `step` counts from 1."""
        own = self.arrays
        own["mean"] += (gradient - own["mean"]) * (1 - _MOMENTUM)
        left, right = own["left_basis"], own["right_basis"]
        own["square"] += (np.square(left.mT @ gradient @ right) - own["square"]) * (1 - _MEMORY)
        size = np.sqrt(own["square"] / (1 - _MEMORY**step)) + 1e-12
        direction = left @ (left.mT @ own["mean"] @ right / size).clip(-1, 1) @ right.mT
        own["left"] += (gradient @ gradient.mT - own["left"]) * (1 - _MEMORY)
        own["right"] += (gradient.mT @ gradient - own["right"]) * (1 - _MEMORY)
        if step % _REFRESH == 1:
            new_left, new_right = (np.linalg.eigh(own[side])[1] for side in ("left", "right"))
            own["square"] = (
                np.square(new_left.mT @ left) @ own["square"] @ np.square(right.mT @ new_right)
            )
            own["left_basis"], own["right_basis"] = new_left, new_right
        return direction
