"""Tensors, reverse-mode differentiation, mutable state and random numbers."""

from minidreamer.autograd.functions import concat, stack, stop_gradient, straight_through
from minidreamer.autograd.gradient import grad
from minidreamer.autograd.random import Generator, Noise
from minidreamer.autograd.tensor import Tensor, full, maximum, minimum, where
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
