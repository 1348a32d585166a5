"""The largest observations and actions that a new run takes."""

import math

from minidreamer.common.errors import UserError
from minidreamer.common.spec import Spec

MOST_READINGS = 20_000  # other than pixels
MOST_PIXELS = 256 * 256 * 4  # after resizing, over all channels
MOST_ACTIONS = 20_000  # continuous values and discrete choices
MOST_ENTRIES = 2**25  # of one array as it comes, which a 4K colour frame fits in


def require_within_limits(spec: Spec) -> None:
    if spec.numbers > MOST_READINGS:
        raise UserError(
            f"An observation has {spec.numbers:,} readings, and the limit is {MOST_READINGS:,}. "
            "Pick some with --set env.readings=START:STOP, or give a picture as a Box of shape "
            "(height, width, channels). Each value of a Discrete counts as a reading."
        )
    if spec.pixels > MOST_PIXELS:
        raise UserError(
            f"The images come to {'×'.join(map(str, spec.image))} = {spec.pixels:,} values, and "
            f"the limit is {MOST_PIXELS:,}. Lower env.image_size, or stack fewer frames."
        )
    if spec.actions > MOST_ACTIONS:
        raise UserError(
            f"An action has {spec.actions:,} values and choices, and the limit is "
            f"{MOST_ACTIONS:,}. Split a large Discrete into a MultiDiscrete."
        )


def require_small(name: str, shape: tuple[int, ...]) -> None:
    """Asked before anything of that shape is allocated."""
    if (entries := math.prod(shape)) > MOST_ENTRIES:
        raise UserError(f"{name} has {entries:,} entries, and the limit is {MOST_ENTRIES:,}.")
