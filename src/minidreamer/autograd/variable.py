"""The only mutable state."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from minidreamer.autograd import primitives as ops
from minidreamer.autograd import tracing
from minidreamer.autograd.device import DeviceError, device_of, moved
from minidreamer.autograd.tensor import Operand, Tensor, as_tensor


class Variable(Tensor):
    """A tensor whose value `assign` replaces. Results computed from the old value keep it.

    Compiled functions read and write its storage directly, so once one does it is `anchored`.
    """

    __slots__ = ("_snapshot", "_snapshot_epoch", "anchored", "storage")

    epoch: ClassVar[int] = 0  # advances whenever compiled code may have changed a variable
    storage: Any

    def __init__(self, data: ArrayLike, dtype: DTypeLike = np.float32) -> None:
        if tracing.active.get() is not None:
            raise RuntimeError("Make variables before calling a `jit` function, not inside it.")
        super().__init__(data, dtype)
        self.storage, self.data = self.data, None
        self.anchored = False
        self._snapshot: Tensor | None = None
        self._snapshot_epoch = 0

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A new variable on the host, with the same value."""
        return type(self)(self.numpy(), self.storage.dtype)

    def read(self) -> Tensor:
        if (trace := tracing.active.get()) is not None:
            if self not in trace.values:
                assigned = (trace.assigned[self],) if self in trace.assigned else ()
                trace.values[self] = Tensor.node(ops.READ, self.shape, assigned, (self,))
            value: Tensor = trace.values[self]
            return value
        if self._snapshot is None or self._snapshot_epoch != Variable.epoch:
            self._snapshot = Tensor.node(ops.READ, self.shape, (), (self,), self.storage.copy())
            self._snapshot_epoch = Variable.epoch
        return self._snapshot

    def array(self) -> Any:
        return self.storage if tracing.active.get() is None else super().array()

    def assign(self, value: Operand) -> None:
        new = as_tensor(value).broadcast_to(self.shape)
        if (trace := tracing.active.get()) is not None:
            trace.assigned[self] = new
            trace.values.pop(self, None)
        else:
            self.storage[...] = moved(new.array(), device_of(self.storage))
            self._snapshot = None

    def move(self, device: str) -> None:
        """Keep the value on "cpu" or "cuda" from now on."""
        if (here := device_of(self.storage)) == device:
            return
        if self.anchored:
            raise DeviceError(
                f"A function compiled for {here!r} uses this variable, so it cannot move to "
                f"{device!r}. Make one model for each device, and copy the values with `assign`."
            )
        self.storage, self._snapshot = moved(self.storage, device), None
