"""The settings of a run, and what each section asks of the others."""

from functools import reduce
from operator import getitem
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from minidreamer.config.agent import (
    LARGEST_BATCH,
    MOST_IMAGINED,
    BehaviorSettings,
    WorldSettings,
)
from minidreamer.config.data import DataSettings
from minidreamer.config.section import Section
from minidreamer.config.training import EnvSettings, TrainingSettings


class ReplaySettings(Section):
    capacity: int = Field(500_000, ge=1)
    """Agent steps kept, over all environments. The oldest go first."""
    batch: int = Field(64, ge=1, le=LARGEST_BATCH)
    """Sequences in a batch."""
    length: int = Field(4, ge=2, le=LARGEST_BATCH // 16)
    """Steps in a sequence."""
    within_episodes: bool = False
    """Whether a sequence stops at its episode's end, and is padded there."""
    held_out: float = Field(0.0, ge=0, lt=1)
    """Share of the episodes that is never trained on, to judge the model at each evaluation."""
    rewarded_share: float = Field(0.0, ge=0, le=1)
    """Share of a batch's sequences that is placed to hold a reward other than 0."""
    young_share: float = Field(0.0, ge=0, le=1)
    """While no episode terminates, a batch's share from episodes' first 100 steps. Usually 0.3."""
    novelty: float = Field(0.0, ge=0)
    """Bonus for an observation that is new to its episode, divided by √(episodes that saw it)."""
    boredom: float = Field(0.0, ge=0)
    """Penalty for an observation that its episode has seen before."""
    mirror: bool = False
    """Also store each step's mirror image. For a MuJoCo body and a task with no favoured side."""
    latent_dtype: Literal["float32", "float16"] = "float32"
    """Precision of the latent state that is stored with each step."""

    @property
    def pays_bonus(self) -> bool:
        return bool(self.novelty or self.boredom)


class Config(Section):
    """Everything that is needed to repeat a run."""

    format: Literal[2] = 2
    """Marks stored settings, so that a later version can read them. Leave it as it is."""
    parts_path: str = ""
    """A folder to import [your own parts](own-parts.md) from, besides the current one."""
    env: EnvSettings = EnvSettings()
    training: TrainingSettings = TrainingSettings()
    replay: ReplaySettings = ReplaySettings()
    data: DataSettings = DataSettings()
    world: WorldSettings = WorldSettings()
    behavior: BehaviorSettings = BehaviorSettings()

    @property
    def needs_body(self) -> bool:
        return self.replay.mirror or self.world.encoder in ("limbs", "mixed_limbs")

    @property
    def own_parts(self) -> list[tuple[str, dict[str, Any]]]:
        """The `module:Class` and the arguments of each part that the user wrote."""
        return [
            (getattr(section, key.removesuffix("_args")), args)
            for section in (self.world, self.behavior, self.behavior.planner)
            for key, args in section
            if key.endswith("_args") and section.uses(key)
        ]

    @model_validator(mode="after")
    def _an_update_has_bounds(self) -> Self:
        replay, behavior = self.replay, self.behavior
        if replay.batch * replay.length > LARGEST_BATCH:
            raise ValueError(f"replay.batch x replay.length can be at most {LARGEST_BATCH:,}")
        dreams = replay.batch * (behavior.starts or replay.length) + behavior.rolled
        if dreams * behavior.horizon > MOST_IMAGINED:
            raise ValueError(
                f"an update can imagine at most {MOST_IMAGINED:,} steps, and these make "
                f"{dreams:,} dreams of behavior.horizon = {behavior.horizon}"
            )
        return self

    @model_validator(mode="after")
    def _replay_holds_a_sequence(self) -> Self:
        least = self.env.count * self.replay.length * (1 + self.replay.mirror)
        if self.replay.capacity < least:
            raise ValueError(f"replay.capacity must be at least env.count x replay.length, {least}")
        return self

    @model_validator(mode="after")
    def _image_halves(self) -> Self:
        shrink = self.world.shrink
        if self.world.latent != "observed" and self.env.image_size % shrink:
            raise ValueError(
                f"env.image_size must be a multiple of {shrink}, for world.channels and world.patch"
            )
        return self

    @model_validator(mode="after")
    def _each_setting_has_what_it_needs(self) -> Self:
        training, behavior = self.training, self.behavior
        in_turns = training.collect_steps_per_iteration
        if in_turns and self.env.count > 1:
            raise ValueError("training.collect_steps_per_iteration needs env.count = 1")
        if not in_turns and (
            training.gradient_updates_per_iteration or training.train_collect_ratio != 1
        ):
            raise ValueError(
                "train_collect_ratio and gradient_updates_per_iteration need "
                "training.collect_steps_per_iteration; without it, set training.steps_per_update"
            )
        if not self.data.simulator and self.needs_body:
            raise ValueError(
                "world.encoder = 'limbs' needs a simulator's body; so does replay.mirror"
            )
        if self.replay.held_out and not self.replay.within_episodes:
            raise ValueError("replay.held_out needs replay.within_episodes = true")
        if self.replay.pays_bonus != bool(self.world.bonus_weight):
            raise ValueError(
                "set world.bonus_weight above 0 with replay.novelty or replay.boredom, "
                "and to 0 without them"
            )
        if (behavior.curiosity or behavior.planner.disagreement) and not self.world.ensemble:
            raise ValueError("behavior.curiosity and planner.disagreement need a world.ensemble")
        return self

    def table(self) -> dict[str, Any]:
        """As nested dictionaries that TOML can hold, with the keys of the chosen parts alone."""
        table = self.model_dump(mode="json", exclude_none=True)
        for key, _ in self.unused():
            *path, name = key.split(".")
            reduce(getitem, path, table).pop(name, None)
        return table
