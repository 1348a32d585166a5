"""Convolutions of images [N, H, W, C], as matrix products of their patches."""

import math

import numpy as np

from minidreamer.autograd import Tensor, maximum
from minidreamer.autograd.functions import fold, pad, windows
from minidreamer.nn.layers import truncated_normal
from minidreamer.nn.module import Module, Parameter


def convolve(x: Tensor, kernel: Tensor, stride: int, padding: int) -> Tensor:
    """[N, H, W, C] with a kernel [k, k, C, D] -> [N, H', W', D]. `stride` must divide k."""
    count, height, _, channels = x.shape
    size, margin = len(kernel), padding * channels
    rows = pad(pad(x.reshape(count, height, -1), 2, margin, margin), 1, padding, padding)
    patches = windows(windows(rows, 1, size, stride), 3, size * channels, stride * channels)
    patches = patches.swapaxes(2, 3)  # [N, H', W', k, k * C]
    return patches.reshape(*patches.shape[:3], -1) @ kernel.reshape(-1, kernel.shape[-1])


def convolve_transposed(x: Tensor, kernel: Tensor, stride: int, padding: int) -> Tensor:
    """The transpose of `convolve`: [N, H', W', D] with a kernel [k, k, C, D] -> [N, H, W, C]."""
    size, _, channels, depth = kernel.shape
    patches = (x @ kernel.reshape(-1, depth).T).reshape(*x.shape[:3], size, -1)
    rows = fold(fold(patches.swapaxes(2, 3), 3, stride * channels), 1, stride)
    (count, height, width), margin = rows.shape, padding * channels
    rows = rows[:, padding : height - padding, margin : width - margin]
    return rows.reshape(count, height - 2 * padding, -1, channels)


class Conv(Module):
    """[N, H, W, inputs] -> [N, H / stride, W / stride, outputs], with zeros beyond the edges."""

    def __init__(
        self, inputs: int, outputs: int, size: int, stride: int, rng: np.random.Generator
    ) -> None:
        if size % stride or (size - stride) % 2:
            raise ValueError(f"A kernel of size {size} cannot be centred on a stride of {stride}.")
        shape, std = (size, size, inputs, outputs), 1 / (size * math.sqrt(inputs))
        self.weight, self.bias = truncated_normal(rng, shape, std), Parameter(np.zeros(outputs))
        self.stride, self.padding = stride, (size - stride) // 2

    def __call__(self, x: Tensor) -> Tensor:
        return convolve(x, self.weight, self.stride, self.padding) + self.bias


class ConvTranspose(Conv):
    """[N, H, W, inputs] -> [N, H * stride, W * stride, outputs]."""

    def __call__(self, x: Tensor) -> Tensor:
        kernel = self.weight.swapaxes(2, 3) * self.stride  # an output sees 1 / stride² of it
        return convolve_transposed(x, kernel, self.stride, self.padding) + self.bias


class ConvPool(Conv):
    """A `Conv` of stride 1, then the largest value of each 2 × 2 block.

    One strided product gives all four values of a block, from a kernel that is one tap wider.
    """

    def __init__(self, inputs: int, outputs: int, size: int, rng: np.random.Generator) -> None:
        super().__init__(inputs, outputs, size, 1, rng)

    def __call__(self, x: Tensor) -> Tensor:
        kernel = _for_each_corner(self.weight, np.arange(len(self.weight)) + np.c_[:2])
        corners = convolve(x, kernel, 2, self.padding)
        a, b, c, d = corners.reshape(-1, 4, len(self.bias)).swapaxes(0, 1)
        return (maximum(maximum(a, b), maximum(c, d)) + self.bias).reshape(*corners.shape[:3], -1)


class UpsampleConv(Conv):
    """Each pixel repeated 2 × 2, then a `Conv` of stride 1.

    Taps that fall on the same pixel are summed first, so a 5 × 5 kernel costs as much as a 3 × 3.
    """

    def __init__(self, inputs: int, outputs: int, size: int, rng: np.random.Generator) -> None:
        super().__init__(inputs, outputs, size, 1, rng)

    def __call__(self, x: Tensor) -> Tensor:
        count, height, width, _ = x.shape
        offsets = (np.arange(len(self.weight)) + np.c_[:2] - self.padding) // 2
        reach = int(-offsets.min())
        corners = convolve(x, _for_each_corner(self.weight, offsets + reach), 1, reach)
        rows = corners.reshape(count, height, width, 2, -1).swapaxes(2, 3)
        return rows.reshape(count, 2 * height, 2 * width, -1) + self.bias


def _for_each_corner(kernel: Tensor, places: np.ndarray) -> Tensor:
    """[k, k, C, D] -> [m, m, C, 4 * D]: on side s of a block, tap i moves to `places[s, i]`."""
    size, _, inputs, outputs = kernel.shape
    moves = np.eye(places.max() + 1)[places]  # [2, k, m]
    both_axes = np.einsum("aip,bjq->pqabij", moves, moves).reshape(-1, size * size)
    moved = Tensor(both_axes) @ kernel.reshape(size * size, -1)
    taps = moves.shape[-1]
    return moved.reshape(-1, 4, inputs, outputs).swapaxes(1, 2).reshape(taps, taps, inputs, -1)
