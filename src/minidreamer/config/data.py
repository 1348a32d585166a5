"""The settings of learning from logged steps."""

from pydantic import Field

from minidreamer.config.section import Section


class DataSettings(Section):
    path: str = ""
    """Logged episodes to learn from: a folder of `collect`'s, or of Minari's. `--data` sets it."""
    simulator: bool = True
    """Whether training goes on in the environment. If not, each step of the run is one update."""
    updates: int = Field(1000, ge=0)
    """With a simulator: updates on the logged episodes alone, before its first step."""
    held_out: float = Field(0.1, gt=0, lt=1)
    """With no simulator: the share of the episodes that is kept from training, to judge it."""
