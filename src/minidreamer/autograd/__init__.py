"""Tensors, reverse-mode differentiation, mutable state and random numbers."""

from minidreamer.autograd.tensor import Tensor  # isort: skip (the primitives refer back to it)
from minidreamer.autograd.functions import (
    concat,
    full,
    maximum,
    minimum,
    stack,
    stop_gradient,
    straight_through,
    where,
)
from minidreamer.autograd.gradient import grad
from minidreamer.autograd.random import Generator, Noise
from minidreamer.autograd.variable import Variable

__all__ = [
    "Generator",
    "Noise",
    "Tensor",
    "Variable",
    "concat",
    "full",
    "grad",
    "maximum",
    "minimum",
    "stack",
    "stop_gradient",
    "straight_through",
    "where",
]
