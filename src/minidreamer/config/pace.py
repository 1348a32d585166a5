"""Defaults that follow from the size of a run. They are stored with it, so it repeats."""

import math

from minidreamer.config.layers import PRESETS, Table, preset_names, read_extending
from minidreamer.config.schema import Config

EVEN_STEPS = 50_000  # A run of this many agent steps makes one update for each.
FEWEST_STEPS_PER_UPDATE = 0.25
STEPS_PER_ENVIRONMENT = 25_000
MANY_STEPS = 500_000  # of the simulator
REPLAY_BYTES = 600_000_000
YOUNG_SHARE = 0.3


def for_many_steps(preset: object, config: Config) -> Table:
    """What a preset changes in a run that is short of time and not of steps."""
    if (config.training.steps or math.inf) < MANY_STEPS or preset not in preset_names():
        return {}
    path = PRESETS / "many-steps" / f"{preset}.toml"
    return read_extending(path) if path.exists() else {}


def pace(config: Config, numbers: int) -> Table:
    """The fewer steps a run may take, the more work each gets. `numbers` counts its readings."""
    if config.data.path:
        return {}
    usual = Config()
    # A reading is stored as itself, and again in the latent.
    capacity = min(usual.replay.capacity, REPLAY_BYTES // (8 * numbers + 300))
    table: Table = {"replay": {"capacity": capacity, "young_share": YOUNG_SHARE}}
    if config.training.steps:
        steps = config.training.steps / config.env.action_repeat
        share = round(max(math.sqrt(steps / EVEN_STEPS), FEWEST_STEPS_PER_UPDATE), 2)
        table["training"] = {
            "steps_per_update": min(share, usual.training.steps_per_update),
            "random_steps": min(math.ceil(steps / 8), usual.training.random_steps),
        }
        table["env"] = {"count": min(math.ceil(steps / STEPS_PER_ENVIRONMENT), usual.env.count)}
    return table
