"""What `Observations.encode` and `Actions.decode` do in NumPy, as ONNX nodes."""

import numpy as np
from numpy.typing import NDArray

from minidreamer.common.spec import BRIGHTEST
from minidreamer.envs.actions import Actions, Range
from minidreamer.envs.images import MIDDLE, Pixels
from minidreamer.envs.observations import Observations
from minidreamer.envs.spaces import Choices, Leaf
from minidreamer.onnx_export.printer import Printer


def observation_inputs(onnx: Printer, observations: Observations) -> str:
    """One input for each leaf, in the space's own type and shape -> readings [R]."""
    names = set()  # The leaf that is a mask is read twice.

    def raw(leaf: Leaf) -> str:
        name, shape = leaf.dotted("observation"), leaf.space.shape or ()
        if name not in names:
            names.add(onnx.input(name, np.dtype(leaf.space.dtype), shape))
        return onnx.cast(name, np.float32)

    numbers, readings = [], []
    for leaf, coder in observations.parts:
        flat = onnx.reshape(raw(leaf), (-1,))
        numbers.append(_one_hot(onnx, flat, coder) if isinstance(coder, Choices) else flat)
    if numbers:
        readings.append(onnx("Gather", onnx("Concat", *numbers, axis=0), observations.chosen))
    planes = [_pixels(onnx, raw(leaf), coder) for leaf, coder in observations.images]
    if (mask := observations.mask) and mask.leaf:
        readings.append(onnx.reshape(raw(mask.leaf), (-1,)))
    elif mask:
        readings.append(onnx.cast(onnx.input("action_mask", np.int8, (mask.size,)), np.float32))
    if planes:
        image = onnx("Transpose", onnx("Concat", *planes, axis=0), perm=[1, 2, 0])
        readings.append(onnx.reshape(image, (-1,)))
    return onnx("Concat", *readings, axis=0)


def fault_in(onnx: Printer, values: str) -> str:
    """A scalar: 0 if all the values are finite, and otherwise NaN."""
    return onnx("ReduceSum", onnx("Sub", values, values), keepdims=0)


def action_outputs(onnx: Printer, vector: str, actions: Actions, fault: str) -> None:
    """An action vector [A] -> one output for each leaf, in its space but for a `fault`."""
    for leaf, coder, block in actions.parts:
        dtype = np.dtype(leaf.space.dtype)
        value = onnx.slice(vector, 0, range(block.start, block.stop))
        if isinstance(coder, Range):
            half, middle = (x[0].astype(np.float32) for x in (coder.half, coder.middle))
            value = onnx("Add", onnx("Mul", value, half), middle)
            # Rounded to float32, the bound of a float64 space could lie outside it.
            exact = np.promote_types(dtype, np.float32)
            low, high = (x[0].astype(exact) for x in (coder.low, coder.high))
            value = onnx("Min", onnx("Max", onnx.cast(value, exact), low), high)
            value = onnx("Round", value) if coder.whole else value
        else:
            # The sum of each block, from running totals.
            _, values = _choices(coder)
            totals = onnx.cast(onnx("Mul", value, values), np.int64)
            totals = onnx("CumSum", totals, np.int64(0))
            totals = onnx("Gather", totals, np.cumsum(coder.counts) - 1)
            before = onnx("Concat", np.zeros(1, np.int64), totals, axis=0)
            value = onnx("Sub", totals, onnx.slice(before, 0, range(len(coder.counts))))
        if dtype.kind == "f":
            value = onnx("Add", onnx.cast(value, dtype), onnx.cast(fault, dtype))
        else:
            # An integer has no NaN. As an unsigned one, -1 becomes the greatest.
            invalid = np.int64(-(2 ** (8 * dtype.itemsize - 1)) if dtype.kind == "i" else -1)
            value = onnx("Where", onnx("IsNaN", fault), invalid, onnx.cast(value, np.int64))
        value = onnx.reshape(onnx.cast(value, dtype), coder.shape)
        onnx.output(leaf.dotted("action"), value, dtype, coder.shape)


def _choices(coder: Choices) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """For each place of the one-hot blocks, the entry that it belongs to and the value it means."""
    entries = np.arange(len(coder.counts)).repeat(coder.counts)
    values = np.concatenate([*map(np.arange, coder.counts)])
    values += np.broadcast_to(coder.start, coder.counts.shape)[entries]
    return entries, values.astype(np.float32)


def _one_hot(onnx: Printer, flat: str, coder: Choices) -> str:
    entries, values = _choices(coder)
    return onnx.cast(onnx("Equal", onnx("Gather", flat, entries), values), np.float32)


def _pixels(onnx: Printer, image: str, coder: Pixels) -> str:
    """[*shape] -> [channels, side, side] of whole numbers."""
    image = onnx("Transpose", onnx.reshape(image, coder.axes), perm=[0, 3, 1, 2])
    image = onnx.reshape(image, (coder.channels, coder.height, coder.width))
    fault = fault_in(onnx, image)  # Clipping would hide it.
    if coder.contrast:
        centres, units = np.array(coder.contrast, np.float32)[..., None, None]
        z = onnx("Div", onnx("Sub", image, centres), units)
        # A runtime's own Softsign rounds otherwise than NumPy does.
        image = onnx("Div", z, onnx("Add", onnx("Abs", z), np.float32(1)))
        image = onnx("Mul", onnx("Add", image, np.float32(1)), np.float32(MIDDLE))
    else:
        image = onnx("Sub", image, np.float32(coder.low))
        image = onnx("Mul", image, np.float32(BRIGHTEST / coder.span))
    # Pillow's order and precision, since any other would round some pixels the other way.
    for length in (coder.width, coder.height):
        if length != coder.side:
            resized = onnx("MatMul", onnx.cast(image, np.float64), _bilinear(length, coder.side))
            image = onnx.cast(resized, np.float32)
        image = onnx("Transpose", image, perm=[0, 2, 1])
    image = onnx("Clip", onnx("Round", image), np.float32(0), np.float32(BRIGHTEST))
    return onnx("Add", image, fault)


def _bilinear(old: int, new: int) -> NDArray[np.float64]:
    """[old, new] weights of a triangle filter, which widens as it shrinks a line of pixels."""
    scale = old / new
    distances = (np.arange(old)[:, None] + 0.5) - (np.arange(new) + 0.5) * scale
    weights: NDArray[np.float64] = np.maximum(1 - abs(distances) / max(scale, 1), 0)
    weights /= weights.sum(0)
    return weights
