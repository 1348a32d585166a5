"""The error that a user can fix."""


class UserError(Exception):
    """Its message names the cause and the fix. The command line prints it with no traceback."""
