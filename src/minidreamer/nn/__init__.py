"""Layers, distributions and optimisers."""

from minidreamer.nn.convolutions import Conv, ConvPool, ConvTranspose, UpsampleConv
from minidreamer.nn.distributions import (
    Bernoulli,
    Categorical,
    Gaussian,
    Histogram,
    TanhGaussian,
    TwoHot,
)
from minidreamer.nn.functions import (
    is_finite,
    log_softmax,
    one_hot_argmax,
    quantiles,
    relu,
    silu,
    softmax,
    softplus,
    symexp,
    symlog,
)
from minidreamer.nn.layers import (
    MLP,
    BlockLinear,
    Dense,
    GRUCell,
    LayerNorm,
    Layers,
    Linear,
    MLPs,
    RMSNorm,
)
from minidreamer.nn.module import Module, Parameter
from minidreamer.nn.optimizers import AdamW, LaProp, Optimizer
from minidreamer.nn.statistics import Standardizer, move_toward, trail

__all__ = [
    "MLP",
    "AdamW",
    "Bernoulli",
    "BlockLinear",
    "Categorical",
    "Conv",
    "ConvPool",
    "ConvTranspose",
    "Dense",
    "GRUCell",
    "Gaussian",
    "Histogram",
    "LaProp",
    "LayerNorm",
    "Layers",
    "Linear",
    "MLPs",
    "Module",
    "Optimizer",
    "Parameter",
    "RMSNorm",
    "Standardizer",
    "TanhGaussian",
    "TwoHot",
    "UpsampleConv",
    "is_finite",
    "log_softmax",
    "move_toward",
    "one_hot_argmax",
    "quantiles",
    "relu",
    "silu",
    "softmax",
    "softplus",
    "symexp",
    "symlog",
    "trail",
]
