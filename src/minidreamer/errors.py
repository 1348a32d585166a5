"""The error that a user can fix."""

from importlib.util import find_spec


class UserError(Exception):
    """Its message names the cause and the fix. The command line prints it with no traceback."""


def require_package(name: str, purpose: str) -> None:
    if not find_spec(name):
        raise UserError(f"{purpose} needs a package that is not installed: pip install {name}")
