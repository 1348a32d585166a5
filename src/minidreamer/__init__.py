"""Train an agent inside a learned model of its environment."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from minidreamer.common.errors import UserError

if TYPE_CHECKING:
    from minidreamer import nn as nn
    from minidreamer.api import collect as collect
    from minidreamer.api import diagnose as diagnose
    from minidreamer.api import evaluate as evaluate
    from minidreamer.api import export as export
    from minidreamer.api import load as load
    from minidreamer.api import resume as resume
    from minidreamer.api import train as train
    from minidreamer.autograd import Tensor as Tensor
    from minidreamer.autograd import Variable as Variable
    from minidreamer.autograd import grad as grad
    from minidreamer.compiler import jit as jit
    from minidreamer.diagnostics.comparison import compare as compare
    from minidreamer.rigs.own_loop import online as online
    from minidreamer.sweeps.launch import sweep as sweep
    from minidreamer.trained import Agent as Agent

# Imported on first use, so that `--help` is quick and the engine loads no simulator.
_HOMES = {
    "train": "api",
    "resume": "api",
    "online": "rigs.own_loop",
    "load": "api",
    "evaluate": "api",
    "diagnose": "api",
    "compare": "diagnostics.comparison",
    "collect": "api",
    "export": "api",
    "sweep": "sweeps.launch",
    "Agent": "trained",
    "Tensor": "autograd",
    "Variable": "autograd",
    "grad": "autograd",
    "jit": "compiler",
}

__all__ = ["UserError", "nn"]
__all__ += list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "nn":
        return import_module("minidreamer.nn")
    if name in _HOMES:
        return getattr(import_module(f"minidreamer.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'minidreamer' has no attribute {name!r}")
