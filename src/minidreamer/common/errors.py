"""The error that a user can fix."""

import re
import sys
from importlib.util import find_spec

from minidreamer.common.credentials import masked

# The extra that installs each optional package.
_EXTRAS = {
    "ale_py": "atari",
    "av": "video",
    "dm_control": "dmc",
    "h5py": "minari",
    "minari": "minari",
    "minigrid": "minigrid",
    "onnx": "onnx",
    "ray": "ray",
    "shimmy": "dmc",
}
_END_AT_3_14 = {"atari", "dmc", "minari", "ray"}
_LONG_WORD = re.compile(r"(\S{150})\S+(\S{150})")  # Bad input is quoted, whatever its length.


class UserError(Exception):
    """Its message names the cause and the fix. The command line prints it with no traceback."""

    def __init__(self, message: str) -> None:
        super().__init__(_LONG_WORD.sub(r"\1…\2", masked(message)))


def require_package(name: str, purpose: str) -> None:
    if find_spec(name):
        return
    extra = _EXTRAS[name]
    install = f"pip install '.[{extra}]'"
    if extra == "dmc":
        install += " && pip install --no-deps dm-control"
    if extra in _END_AT_3_14 and sys.version_info >= (3, 15):
        raise UserError(
            f"{purpose} needs the {extra} extra, which needs Python 3.14: some of its packages "
            f"have no build for a later one. Under 3.14, in minidreamer's folder: {install}"
        )
    raise UserError(f"{purpose} needs the {extra} extra. In minidreamer's folder: {install}")
