"""Write LLVM IR with Python's operators and `with` blocks."""

import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np


def vector(lanes: int, element: str = "float") -> str:
    return f"<{lanes} x {element}>"


def _binary(
    on_floats: str, on_integers: str, swap: bool = False
) -> Callable[[Value, Value | float], Value]:
    def method(self: Value, other: Value | float) -> Value:
        x, y = (self.like(other), self) if swap else (self, self.like(other))
        op = on_floats if self.element == "float" else on_integers
        if op in ("fadd", "fsub") and (x.factors or y.factors):
            return _multiply_add(x, y, subtract=op == "fsub")
        kind = self.with_element("i1") if "cmp" in op else self.type
        result = self.function.value(kind, f"{op} {x}, {y.name}")
        return replace(result, factors=(x, y)) if op == "fmul" else result

    return method


def _multiply_add(x: Value, y: Value, subtract: bool) -> Value:
    if x.factors:
        (a, b), c = x.factors, -y if subtract else y
    else:
        assert y.factors
        (a, b), c = y.factors, x
        a = -a if subtract else a
    return x.function.call(x.type, "@llvm.fmuladd", a, b, c)


@dataclass(frozen=True, eq=False)
class Value:
    """A product that is added to is not rounded first, and floats are otherwise exact.

    Left to LLVM, that choice would differ between a loop and its remainder, and so with the number
    of threads. Its other fast-math flags would delete NaN checks.
    """

    function: Function
    type: str
    name: str
    factors: tuple[Value, Value] | None = None  # of a product

    __add__ = __radd__ = _binary("fadd", "add")
    __sub__ = _binary("fsub", "sub")
    __rsub__ = _binary("fsub", "sub", swap=True)
    __mul__ = __rmul__ = _binary("fmul", "mul")
    __truediv__ = __floordiv__ = _binary("fdiv", "udiv")
    __rtruediv__ = _binary("fdiv", "udiv", swap=True)
    __lt__ = _binary("fcmp olt", "icmp slt")
    __gt__ = _binary("fcmp ogt", "icmp sgt")
    __and__ = _binary("", "and")
    __or__ = _binary("", "or")
    __xor__ = _binary("", "xor")
    __lshift__ = _binary("", "shl")
    __rshift__ = _binary("", "lshr")
    equal = _binary("fcmp oeq", "icmp eq")
    unequal = _binary("fcmp une", "icmp ne")

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __neg__(self) -> Value:
        return self.function.value(self.type, f"fneg {self}")

    def rounded(self) -> Value:
        return replace(self, factors=None)

    @property
    def element(self) -> str:
        return self.type.strip("<>").split()[-1]

    def with_element(self, element: str) -> str:
        return self.type.replace(self.element, element)

    def like(self, number: Value | float) -> Value:
        return number if isinstance(number, Value) else self.function.constant(self.type, number)

    def cast(self, op: str, element: str) -> Value:
        kind = self.with_element(element)
        return self.function.value(kind, f"{op} {self} to {kind}")

    def select(self, yes: Value, no: Value | float) -> Value:
        return self.function.value(yes.type, f"select {self}, {yes}, {yes.like(no)}")

    def at_most(self, limit: Value | float) -> Value:
        return (self > limit).select(self.like(limit), self)

    def at_least(self, limit: Value | float) -> Value:
        return (self < limit).select(self.like(limit), self)

    def shuffle(self, picks: Sequence[int], more: Value | None = None) -> Value:
        """Lanes of this vector, followed by those of `more`."""
        mask = self.function.constants("i32", picks)
        kind = vector(len(picks), self.element)
        return self.function.value(kind, f"shufflevector {self}, {more or self}, {mask}")

    def splat(self, lanes: int) -> Value:
        one = vector(1, self.type)
        return self.function.value(one, f"bitcast {self} to {one}").shuffle([0] * lanes)

    # Pointers

    def offset(self, count: Value | int, element: str = "float") -> Value:
        index = self.function.integer(count)
        return self.function.value("ptr", f"getelementptr {element}, {self}, {index}")

    def load(self, kind: str) -> Value:
        return self.function.value(kind, f"load {kind}, {self}, align 4")

    def store(self, value: Value) -> None:
        self.function.do(f"store {value}, {self}, align 4")

    def word(self, index: Value | int, kind: str = "i64") -> Value:
        return self.offset(index, "i64").load(kind)


class Cell:
    """A local variable. LLVM turns it into registers."""

    def __init__(self, initial: Value) -> None:
        self._type, self._address = initial.type, initial.function.stack(initial.type)
        self.set(initial)

    def get(self) -> Value:
        return self._address.load(self._type)

    def set(self, value: Value) -> None:
        self._address.store(value)


class Function:
    def __init__(self, name: str, *parameters: str) -> None:
        self.name = name
        self.parameters = [Value(self, kind, f"%arg{i}") for i, kind in enumerate(parameters)]
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._numbers = itertools.count()

    def __str__(self) -> str:
        head = f"define void @{self.name}({', '.join(map(str, self.parameters))}) nounwind {{"
        return "\n".join([head, *self._entry, *self._lines, "ret void", "}\n"])

    def do(self, line: str) -> None:
        self._lines.append(line)

    def value(self, kind: str, expression: str) -> Value:
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"{name} = {expression}")
        return Value(self, kind, name)

    def stack(self, kind: str) -> Value:
        name = f"%v{next(self._numbers)}"
        self._entry.append(f"{name} = alloca {kind}, align 64")
        return Value(self, "ptr", name)

    def call(self, kind: str, callee: str, *args: Value | str) -> Value:
        expression = f"call {kind} {callee}({', '.join(map(str, args))})"
        if kind != "void":
            return self.value(kind, expression)
        self.do(expression)
        return Value(self, kind, "")

    def constant(self, kind: str, number: float) -> Value:
        element = Value(self, kind, "").element
        text = _float_bits(number) if element == "float" else str(int(number))
        return Value(self, kind, text if kind == element else f"splat ({element} {text})")

    def constants(self, element: str, numbers: Sequence[int]) -> Value:
        text = ", ".join(f"{element} {int(number)}" for number in numbers)
        return Value(self, vector(len(numbers), element), f"<{text}>")

    def integer(self, number: Value | int) -> Value:
        return number if isinstance(number, Value) else self.constant("i64", number)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        label = f"if{next(self._numbers)}"
        self.do(f"br {condition}, label %{label}, label %end{label}\n{label}:")
        yield
        self.do(f"br label %end{label}\nend{label}:")

    @contextmanager
    def forever(self) -> Iterator[Loop]:
        loop = Loop(self, f"loop{next(self._numbers)}")
        self.do(f"br label %{loop.label}\n{loop.label}:")
        yield loop
        self.do(f"br label %{loop.label}\nend{loop.label}:")

    @contextmanager
    def range(
        self, start: Value | int, stop: Value | int, step: Value | int = 1
    ) -> Iterator[Value]:
        counter = Cell(self.integer(start))
        with self.forever() as loop:
            index = counter.get()
            loop.only_while(index < stop)
            yield index
            counter.set(index + step)

    def fresh_label(self) -> str:
        return f"block{next(self._numbers)}"


@dataclass
class Loop:
    function: Function
    label: str

    def only_while(self, condition: Value) -> None:
        rest = self.function.fresh_label()
        self.function.do(f"br {condition}, label %{rest}, label %end{self.label}\n{rest}:")


def _float_bits(number: float) -> str:
    with np.errstate(over="ignore"):
        return "0x" + struct.pack(">d", float(np.float32(number))).hex()
