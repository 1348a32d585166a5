"""An immutable float32 array that remembers how it was made."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import ArrayLike, DTypeLike, NDArray

from minidreamer.autograd import functions as fn
from minidreamer.autograd import primitives as ops
from minidreamer.autograd import tracing
from minidreamer.autograd.device import moved, together

type Shape = tuple[int, ...]
type Operand = Tensor | float | NDArray[Any]
type Axes = int | tuple[int, ...] | None

_serials = itertools.count()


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
        return fn.elementwise(ops.ADD, self, other)

    def __radd__(self, other: Operand) -> Tensor:
        return fn.elementwise(ops.ADD, other, self)

    def __sub__(self, other: Operand) -> Tensor:
        return fn.elementwise(ops.SUB, self, other)

    def __rsub__(self, other: Operand) -> Tensor:
        return fn.elementwise(ops.SUB, other, self)

    def __mul__(self, other: Operand) -> Tensor:
        return fn.elementwise(ops.MUL, self, other)

    def __rmul__(self, other: Operand) -> Tensor:
        return fn.elementwise(ops.MUL, other, self)

    def __truediv__(self, other: Operand) -> Tensor:
        return fn.elementwise(ops.DIV, self, other)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return fn.elementwise(ops.DIV, other, self)

    def __neg__(self) -> Tensor:
        return fn.elementwise(ops.NEG, self)

    def __pow__(self, exponent: float) -> Tensor:
        """A whole exponent takes any base; another needs a positive one."""
        if exponent != int(exponent):
            return (self.log() * exponent).exp()
        power = math.prod([self] * abs(int(exponent)), start=fn.full(self.shape, 1))
        return power if exponent >= 0 else 1 / power

    def __abs__(self) -> Tensor:
        return fn.where(self > 0, self, -self)

    def __lt__(self, other: Operand) -> Tensor:  # type: ignore[misc]
        return fn.elementwise(ops.LESS, self, other)

    def __gt__(self, other: Operand) -> Tensor:  # type: ignore[misc]
        return fn.elementwise(ops.LESS, other, self)

    def __le__(self, other: Operand) -> Tensor:  # type: ignore[misc]
        return (self < other) + self.equal(other)

    def __ge__(self, other: Operand) -> Tensor:  # type: ignore[misc]
        return (self > other) + self.equal(other)

    def equal(self, other: Operand) -> Tensor:
        return fn.elementwise(ops.EQUAL, self, other)

    def exp(self) -> Tensor:
        return fn.elementwise(ops.EXP, self)

    def log(self) -> Tensor:
        return fn.elementwise(ops.LOG, self)

    def sqrt(self) -> Tensor:
        return fn.elementwise(ops.SQRT, self)

    def tanh(self) -> Tensor:
        return fn.elementwise(ops.TANH, self)

    def sigmoid(self) -> Tensor:
        return fn.elementwise(ops.SIGMOID, self)

    def square(self) -> Tensor:
        return self * self

    def clip(self, low: Operand, high: Operand) -> Tensor:
        return fn.minimum(fn.maximum(self, low), high)

    def __matmul__(self, other: Operand) -> Tensor:
        return fn.matmul(self, fn.as_tensor(other))

    def __rmatmul__(self, other: Operand) -> Tensor:
        return fn.matmul(fn.as_tensor(other), self)

    def block_matmul(self, weight: Tensor) -> Tensor:
        """[M, K] @ [K, N] -> [M, N], or in G blocks [M, G, K] @ [G, K, N] -> [M, G, N]."""
        if self.ndim not in (2, 3) or self.shape[1:] != weight.shape[:-1]:
            raise ValueError(f"Cannot multiply shapes {self.shape} and {weight.shape}.")
        return Tensor.apply(ops.MATMUL, (*self.shape[:-1], weight.shape[-1]), (self, weight))

    # Reductions

    def sum(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return fn.reduce(ops.SUM, self, self._axes(axis), keepdims)

    def max(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return fn.reduce(ops.MAX, self, self._axes(axis), keepdims)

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
        if fn.common_shape(self.shape, shape) != shape:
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
        return fn.index(self, key if isinstance(key, tuple) else (key,))
