"""The settings of learning from logged steps."""

from pydantic import Field, field_validator

from minidreamer.config.section import Section


class DataSettings(Section):
    path: str = ""
    """A log to learn from: a table, a file of arrays, or a folder. `--data` sets it."""
    observations: tuple[str, ...] = ()
    """A table's columns of readings. `--observations` sets them."""
    actions: tuple[str, ...] = ()
    """A table's columns of actions. `--actions` sets them."""
    reward: str = ""
    """A table's column of rewards, each paid for its row's action. `--reward` sets it."""
    episode: str = ""
    """A table's column whose value changes between episodes. `--episode` sets it."""
    time: str = ""
    """A table's column of times, by which gaps are found. `--time` sets it."""
    simulator: bool = True
    """Whether training goes on in the environment. If not, each step of the run is one update."""
    policy: bool = True
    """With no simulator: whether a policy is learned. If not, as with no rewards, a plant is."""
    updates: int = Field(1000, ge=0)
    """With a simulator: updates on the logged episodes alone, before its first step."""
    held_out: float = Field(0.1, gt=0, lt=1)
    """With no simulator: the share of the log that is kept from training, to judge it."""

    @field_validator("observations", "actions", mode="before")
    @classmethod
    def _split_at_commas(cls, names: object) -> object:
        if isinstance(names, str):
            return [name.strip() for name in names.split(",") if name.strip()]
        return names
