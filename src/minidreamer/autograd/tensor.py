"""An immutable float32 array that remembers how it was made."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import ArrayLike, DTypeLike, NDArray

from minidreamer.autograd import primitives as ops
from minidreamer.autograd import tracing
from minidreamer.autograd.device import moved, together

type Shape = tuple[int, ...]
type Operand = Tensor | float | NDArray[Any]
type Axes = int | tuple[int, ...] | None

_serials = itertools.count()
_common_shape = functools.lru_cache(4096)(np.broadcast_shapes)


class Tensor:
    """Follows NumPy's rules for shapes. A comparison gives ones and zeros."""

    __slots__ = ("data", "inputs", "op", "params", "serial", "shape")
    __array_ufunc__ = None  # makes `array + tensor` call `Tensor.__radd__`

    data: Any  # an array, or None while tracing
    shape: Shape
    op: ops.Primitive
    inputs: tuple[Tensor, ...]
    params: tuple[Any, ...]
    serial: int  # larger than that of every input

    def __init__(self, data: ArrayLike, dtype: DTypeLike = np.float32) -> None:
        self.data = np.array(data, dtype, order="C")
        self.shape = self.data.shape
        self.op, self.inputs, self.params, self.serial = ops.CONSTANT, (), (), next(_serials)

    @staticmethod
    def node(
        op: ops.Primitive,
        shape: Shape,
        inputs: tuple[Tensor, ...] = (),
        params: tuple[Any, ...] = (),
        data: Any = None,
    ) -> Tensor:
        out = object.__new__(Tensor)
        out.op, out.shape, out.inputs, out.params, out.data = op, shape, inputs, params, data
        out.serial = next(_serials)
        return out

    @staticmethod
    def apply(op: ops.Primitive, shape: Shape, inputs: Sequence[Tensor], *params: Any) -> Tensor:
        """Run a primitive whose result has `shape`, or only record it while tracing."""
        operands = tuple([x.read() for x in inputs])
        data = None
        if tracing.active.get() is None:
            data = op.forward(*together([x.array() for x in operands]), *params)
        return Tensor.node(op, shape, operands, params, data)

    def read(self) -> Tensor:
        """The present value, which for anything but a variable is the tensor itself."""
        return self

    def array(self) -> Any:
        """The values where they lie, without a copy."""
        data = self.read().data
        if data is None:
            raise RuntimeError("A traced tensor has no value: return it from `jit` to read it.")
        return data

    def numpy(self) -> NDArray[np.float32]:
        return np.array(moved(self.array(), "cpu"))

    def to(self, device: str) -> Tensor:
        """The same values on "cpu" or "cuda". Under `jit` it does nothing."""
        x = self.read()
        if tracing.active.get() is not None:
            return x
        return Tensor.node(ops.IDENTITY, x.shape, (x, x), data=moved(x.array(), device))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.numpy(), dtype)

    def __float__(self) -> float:
        return float(self.numpy().item())

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __repr__(self) -> str:
        data = self.read().data
        return f"Tensor(traced, shape={self.shape})" if data is None else f"Tensor({data})"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    # Arithmetic

    def __add__(self, other: Operand) -> Tensor:
        return elementwise(ops.ADD, self, other)

    def __radd__(self, other: Operand) -> Tensor:
        return elementwise(ops.ADD, other, self)

    def __sub__(self, other: Operand) -> Tensor:
        return elementwise(ops.SUB, self, other)

    def __rsub__(self, other: Operand) -> Tensor:
        return elementwise(ops.SUB, other, self)

    def __mul__(self, other: Operand) -> Tensor:
        return elementwise(ops.MUL, self, other)

    def __rmul__(self, other: Operand) -> Tensor:
        return elementwise(ops.MUL, other, self)

    def __truediv__(self, other: Operand) -> Tensor:
        return elementwise(ops.DIV, self, other)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return elementwise(ops.DIV, other, self)

    def __neg__(self) -> Tensor:
        return elementwise(ops.NEG, self)

    def __pow__(self, exponent: float) -> Tensor:
        """A whole exponent takes any base; another needs a positive one."""
        if exponent != int(exponent):
            return (self.log() * exponent).exp()
        power = math.prod([self] * abs(int(exponent)), start=full(self.shape, 1))
        return power if exponent >= 0 else 1 / power

    def __abs__(self) -> Tensor:
        return where(self > 0, self, -self)

    def __lt__(self, other: Operand) -> Tensor:  # type: ignore[misc]
        return elementwise(ops.LESS, self, other)

    def __gt__(self, other: Operand) -> Tensor:  # type: ignore[misc]
        return elementwise(ops.LESS, other, self)

    def __le__(self, other: Operand) -> Tensor:  # type: ignore[misc]
        return (self < other) + self.equal(other)

    def __ge__(self, other: Operand) -> Tensor:  # type: ignore[misc]
        return (self > other) + self.equal(other)

    def equal(self, other: Operand) -> Tensor:
        return elementwise(ops.EQUAL, self, other)

    def exp(self) -> Tensor:
        return elementwise(ops.EXP, self)

    def log(self) -> Tensor:
        return elementwise(ops.LOG, self)

    def sqrt(self) -> Tensor:
        return elementwise(ops.SQRT, self)

    def tanh(self) -> Tensor:
        return elementwise(ops.TANH, self)

    def sigmoid(self) -> Tensor:
        return elementwise(ops.SIGMOID, self)

    def square(self) -> Tensor:
        return self * self

    def clip(self, low: Operand, high: Operand) -> Tensor:
        return minimum(maximum(self, low), high)

    def __matmul__(self, other: Operand) -> Tensor:
        return _matmul(self, as_tensor(other))

    def __rmatmul__(self, other: Operand) -> Tensor:
        return _matmul(as_tensor(other), self)

    def block_matmul(self, weight: Tensor) -> Tensor:
        """[M, K] @ [K, N] -> [M, N], or in G blocks [M, G, K] @ [G, K, N] -> [M, G, N]."""
        if self.ndim not in (2, 3) or self.shape[1:] != weight.shape[:-1]:
            raise ValueError(f"Cannot multiply shapes {self.shape} and {weight.shape}.")
        return Tensor.apply(ops.MATMUL, (*self.shape[:-1], weight.shape[-1]), (self, weight))

    # Reductions

    def sum(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return _reduce(ops.SUM, self, self._axes(axis), keepdims)

    def max(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return _reduce(ops.MAX, self, self._axes(axis), keepdims)

    def min(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return -(-self).max(axis, keepdims)

    def mean(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        total = self.sum(axis, keepdims)
        return total * (total.size / self.size)

    def _axes(self, axis: Axes) -> tuple[int, ...]:
        return normalize_axis_tuple(range(self.ndim) if axis is None else axis, self.ndim)

    # Shapes

    def reshape(self, *shape: int) -> Tensor:
        if -1 in shape:
            shape = tuple(self.size // -math.prod(shape) if n == -1 else n for n in shape)
        if shape == self.shape:
            return self.read()
        if math.prod(shape) != self.size or min(shape, default=1) < 0:
            raise ValueError(f"Cannot reshape {self.shape} to {shape}.")
        return Tensor.apply(ops.RESHAPE, shape, (self,), shape)

    def transpose(self, *order: int) -> Tensor:
        order = self._axes(order)
        if len(order) != self.ndim:
            raise ValueError(f"{order} is not an order of the axes of shape {self.shape}.")
        if order == tuple(range(self.ndim)):
            return self.read()
        return Tensor.apply(ops.TRANSPOSE, tuple(self.shape[a] for a in order), (self,), order)

    def swapaxes(self, first: int, second: int) -> Tensor:
        order = list(range(self.ndim))
        order[first], order[second] = order[second], order[first]
        return self.transpose(*order)

    @property
    def T(self) -> Tensor:
        return self.transpose(*reversed(range(self.ndim)))

    def broadcast_to(self, shape: Shape) -> Tensor:
        if shape == self.shape:
            return self.read()
        if _common_shape(self.shape, shape) != shape:
            raise ValueError(f"Cannot broadcast {self.shape} to {shape}.")
        return Tensor.apply(ops.BROADCAST, shape, (self,), shape)

    def slice(self, axis: int, picked: range) -> Tensor:
        if picked == range(self.shape[axis]):
            return self.read()
        if not picked:
            raise IndexError(f"An empty slice of axis {axis} of shape {self.shape}.")
        shape = (*self.shape[:axis], len(picked), *self.shape[axis + 1 :])
        return Tensor.apply(ops.SLICE, shape, (self,), axis, picked)

    def flip(self, axis: int) -> Tensor:
        axis = normalize_axis_index(axis, self.ndim)
        return self.slice(axis, range(self.shape[axis])[::-1])

    def __getitem__(self, key: Any) -> Tensor:
        """Integers, slices, `None` and `...`, as in NumPy."""
        return _index(self, key if isinstance(key, tuple) else (key,))


@functools.lru_cache(4096)
def full(shape: Shape, value: float) -> Tensor:
    """One number in any shape. It takes no memory, and compiles to a literal."""
    data = ops.FULL.forward(shape, value)
    return Tensor.node(ops.FULL, shape, params=(float(value),), data=data)


def as_tensor(x: Operand) -> Tensor:
    if isinstance(x, Tensor):
        return x
    return full((), float(x)) if isinstance(x, Real) else Tensor(x)


def elementwise(op: ops.Primitive, *operands: Operand) -> Tensor:
    """Broadcast the operands against each other and apply `op`."""
    items = [x if isinstance(x, float | int) else as_tensor(x) for x in operands]
    shape = _common_shape(*[x.shape for x in items if isinstance(x, Tensor)])
    inputs = [x.broadcast_to(shape) if isinstance(x, Tensor) else full(shape, x) for x in items]
    return Tensor.apply(op, shape, inputs)


def where(test: Operand, yes: Operand, no: Operand) -> Tensor:
    return elementwise(ops.WHERE, test, yes, no)


def maximum(x: Operand, y: Operand) -> Tensor:
    return elementwise(ops.MAXIMUM, x, y)


def minimum(x: Operand, y: Operand) -> Tensor:
    return -maximum(-x, -y)


def _matmul(x: Tensor, w: Tensor) -> Tensor:
    """NumPy's `@`."""
    if w.ndim == 1:
        return _matmul(x, w[:, None])[..., 0]
    if w.ndim == 2:
        return x.reshape(-1, x.shape[-1]).block_matmul(w).reshape(*x.shape[:-1], w.shape[1])
    if x.ndim == 1:
        return _matmul(x[None], w)[..., 0, :]
    batch = _common_shape(x.shape[:-2], w.shape[:-2])
    x, w = (y.broadcast_to(batch + y.shape[-2:]).reshape(-1, *y.shape[-2:]) for y in (x, w))
    product = x.swapaxes(0, 1).block_matmul(w).swapaxes(0, 1)
    return product.reshape(*batch, *product.shape[1:])


def _reduce(op: ops.Primitive, x: Tensor, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    shape = x.shape
    for axis in sorted(axes, reverse=True):
        x = _reduce_axis(op, x, axis)
    return x if keepdims else x.reshape(*[n for a, n in enumerate(shape) if a not in axes])


def _reduce_axis(op: ops.Primitive, x: Tensor, axis: int) -> Tensor:
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if size == 1:
        return x.read()
    if math.prod(after) == 1:
        rows = x.reshape(*before, size)
        return Tensor.apply(op, (*before, 1), (rows,)).reshape(*before, 1, *after)
    # A long column is reduced in runs first: more accurate, parallel, and kinder to the cache.
    run = math.gcd(size, 8 if size <= 512 else 32)
    if size > 64 and run > 1:
        runs = _reduce_axis(op, x.reshape(*before, size // run, run, *after), axis + 1)
        if size // run > 1024:
            return _reduce_axis(op, runs.reshape(*before, -1, *after), axis)
        x = runs
    columns = x.reshape(*before, -1, math.prod(after)).swapaxes(-1, -2)
    return _reduce_axis(op, columns, axis + 1).reshape(*before, 1, *after)


def _index(x: Tensor, key: tuple[Any, ...]) -> Tensor:
    """Basic indexing, as one slice an axis and a reshape."""
    if not all(k is None or k is ... or isinstance(k, Integral | slice) for k in key):
        raise TypeError("Tensors take integers, slices, None and ... as indices.")
    unnamed = x.ndim - sum(k is not None and k is not ... for k in key)
    if unnamed < 0:
        raise IndexError(f"Too many indices for shape {x.shape}.")
    at = key.index(...) if ... in key else len(key)
    axis, shape = 0, []
    for item in (*key[:at], *[slice(None)] * unnamed, *key[at + 1 :]):
        if item is None:
            shape.append(1)
            continue
        picked: range | int = range(x.shape[axis])[item]
        if isinstance(picked, range):
            shape.append(len(picked))
        x = x.slice(axis, picked if isinstance(picked, range) else range(picked, picked + 1))
        axis += 1
    return x.reshape(*shape)
