"""Variables to named arrays and back."""

from collections.abc import Mapping

from minidreamer.autograd import Variable
from minidreamer.common.spec import Floats


def save(variables: Mapping[str, Variable]) -> dict[str, Floats]:
    return {name: variable.numpy() for name, variable in variables.items()}


def load(variables: Mapping[str, Variable], arrays: Mapping[str, Floats]) -> None:
    """Copy in place, and only if all of them fit."""
    for name, variable in variables.items():
        if name not in arrays:
            raise ValueError(f"{name} is missing")
        if arrays[name].shape != variable.shape:
            raise ValueError(f"{name} has shape {arrays[name].shape}, not {variable.shape}")
    for name, variable in variables.items():
        variable.assign(arrays[name])
