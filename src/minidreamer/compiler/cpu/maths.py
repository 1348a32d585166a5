"""The elementwise primitives on vectors. LLVM has no vector `exp` or `log`, so these are series."""

import math
import operator
from collections.abc import Callable, Sequence

from minidreamer.autograd.primitives import MIX_ROUNDS
from minidreamer.compiler.cpu.assembly import Value

LN2_HIGH = 355 / 512  # few enough bits that its product with an exponent is exact
LN2_LOW = math.log(2) - LN2_HIGH
ROUNDER = 1.5 * 2**23 + 127  # adding it leaves the nearest biased exponent in a float's low bits
ONE_BITS, SQRT_HALF_BITS = 0x3F800000, 0x3F3504F3


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _split(x: Value, sign: int = 1) -> tuple[Value, Value]:
    """(2^n, r) such that e^(sign x) = 2^n e^(sign r), with |r| <= ln(2) / 2.

    The clamp makes 2^n run out at exactly 0 and infinity.
    """
    low, high = sorted((-88 * sign, 89 * sign))
    x = x.at_least(low).at_most(high)
    shifted = x * (sign / math.log(2)) + ROUNDER
    n = shifted - ROUNDER
    power = (shifted.cast("bitcast", "i32") << 23).cast("bitcast", "float")
    return power, x - n * (sign * LN2_HIGH) - n * (sign * LN2_LOW)


def exp(x: Value) -> Value:
    power, r = _split(x)
    return _polynomial(r, [1 / math.factorial(k) for k in range(7)]) * power


def sigmoid(x: Value) -> Value:
    """e^-r = (q - r) / (q + r) for q = r coth(r / 2), and that division joins the sigmoid's own."""
    power, r = _split(x, -1)
    q = _polynomial(r * r, [2, 1 / 6, -1 / 360])
    return (q + r) / ((q - r) * power + (q + r))


def log(x: Value) -> Value:
    """n ln(2) + 2 atanh((m - 1) / (m + 1)) for x = 2^n * m, with m within sqrt(2) of 1."""
    bits = x.cast("bitcast", "i32") + (ONE_BITS - SQRT_HALF_BITS)
    n = ((bits >> 23) - 127).cast("sitofp", "float")
    m = ((bits & 0x7FFFFF) + SQRT_HALF_BITS).cast("bitcast", "float")
    s = (m - 1) / (m + 1)
    result = s * _polynomial(s * s, [2 / k for k in (1, 3, 5, 7)]) + n * math.log(2)
    special = x.equal(0).select(x.like(-math.inf), math.nan)
    return (x > 0).select((x < math.inf).select(result, x), special)


def tanh(x: Value) -> Value:
    square = x * x
    near_zero = x * _polynomial(square, [1, -1 / 3, 2 / 15, -17 / 315])
    return (square < 0.04).select(near_zero, 1 - 2 / (exp(x + x) + 1))


def maximum(x: Value, y: Value) -> Value:
    """NaN if either is, as in NumPy."""
    return x.unequal(x).select(x, (x > y).select(x, y))


def _mix(x: Value) -> Value:
    for shift, factor in MIX_ROUNDS:
        x = (x ^ (x >> shift)) * factor
    return x ^ (x >> 16)


def uniform(*words: Value) -> Value:
    index, stream, low, high = (word.cast("fptosi", "i32") for word in words)
    bits = _mix(_mix(index + _mix(_mix(high) ^ low)) ^ _mix(_mix(stream + high) + low))
    return ((bits >> 9).cast("sitofp", "float") + 0.5) * 2**-23


ELEMENTWISE: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "exp": exp,
    "log": log,
    "sqrt": lambda x: x.function.call(x.type, "@llvm.sqrt", x),
    "tanh": tanh,
    "sigmoid": sigmoid,
    "less": lambda x, y: (x < y).select(x.like(1), 0),
    "equal": lambda x, y: x.equal(y).select(x.like(1), 0),
    "maximum": maximum,
    "where": lambda test, x, y: test.unequal(0).select(x, y),
    "uniform": uniform,
}
REDUCERS: dict[str, tuple[float, Callable[[Value, Value], Value]]] = {
    "sum": (0, operator.add),
    "max": (-math.inf, maximum),
}
