"""The settings of a run. Those of the agent itself are in `minidreamer.settings`."""

import json
import re
from typing import Any, Literal, Self

import tomli_w
from pydantic import Field, PositiveInt, field_validator, model_validator

from minidreamer.settings import (
    LARGEST_BATCH,
    MOST_IMAGINED,
    BehaviorSettings,
    Section,
    WorldSettings,
)


class EnvSettings(Section):
    id: str = ""
    """A Gymnasium id, or `module:callable`. TARGET sets it."""
    args: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for making the environment. `--env-arg` sets them."""
    path: str = ""
    """A folder to import the environment's module from, besides the current one."""
    readings: str = "all"
    """Which of the flattened readings go in: `all`, or indices and ranges such as `0:45,50`."""
    pixels: bool = False
    """Require an image. A MiniGrid task then gives the agent's partial RGB view and no more."""
    image_size: int = Field(64, ge=2)
    """Side of the square to which images are resized."""
    count: int = Field(8, ge=1, le=1024)
    """Environments that are stepped side by side. It follows `training.steps`."""
    action_repeat: int = Field(1, ge=1)
    """Simulator steps in one agent step."""
    repeat_reward: Literal["mean", "sum"] = "mean"
    """How the rewards of a repeated action become the one that the agent learns from."""

    @field_validator("args")
    @classmethod
    def _can_be_stored(cls, args: dict[str, Any]) -> dict[str, Any]:
        try:
            stored: dict[str, Any] = json.loads(json.dumps(args))
            tomli_w.dumps(stored)
        except TypeError:
            raise ValueError(
                "only numbers, booleans, strings, lists and tables can be stored with a run; "
                "pass other values in a function that makes the environment"
            ) from None
        return stored  # Tuples become lists now, not only on resume.

    @field_validator("readings", mode="before")
    @classmethod
    def _is_selection(cls, readings: object) -> str:
        text = str(readings).replace(" ", "")
        if not re.fullmatch(r"all|\d+(:\d+)?(,\d+(:\d+)?)*", text):
            raise ValueError("expected 'all', or indices and ranges such as '0:45,50'")
        return text


class TrainingSettings(Section):
    steps: int | None = Field(None, ge=1)
    """Stop after this many simulator steps in all, repeats included."""
    minutes: float | None = Field(20.0, gt=0)
    """Stop after this much training time in all. Giving one limit alone lifts the other."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Seed of the weights, the exploration, the batches and the training episodes."""
    device: Literal["cpu", "cuda"] = "cpu"
    """Where updates run."""
    random_steps: int = Field(1000, ge=0)
    """Agent steps of uniformly random actions before learning starts. It follows `steps`."""
    search_steps: int = Field(20_000, ge=0)
    """Up to this agent step, random actions are held until a reward depends on the state."""
    random_share: float = Field(0.0, ge=0, le=1)
    """Share of the later actions that are uniformly random too."""
    steps_per_update: float = Field(4.0, gt=0)
    """Agent steps collected for each update. Below 1, a step gets several. It follows `steps`."""
    collect_steps_per_iteration: int = Field(0, ge=0)
    """Above 0, take turns: whole episodes of at least this many agent steps, then their updates."""
    train_collect_ratio: float = Field(1.0, gt=0)
    """Updates for each step of a turn, random ones included, in place of `steps_per_update`."""
    gradient_updates_per_iteration: int | None = Field(None, ge=1)
    """Updates after each turn, in place of `train_collect_ratio`."""
    budgets: tuple[PositiveInt, ...] = ()
    """Simulator steps at or just after which to evaluate, and to log that as a `budget` row."""
    eval_every: int = Field(5000, ge=1)
    """Least number of simulator steps between evaluations."""
    eval_share: float = Field(0.04, gt=0)
    """Evaluations are spaced out until their simulator steps are this share of training's."""
    eval_episodes: int = Field(5, ge=1)
    """Episodes in each evaluation."""
    eval_length: int = Field(10_000, ge=1)
    """Simulator steps at which evaluation cuts an episode, if no time limit is declared."""
    rollback_patience: int = Field(3, ge=0)
    """Poor evaluations in a row that bring back the best weights. 0 turns the guard off."""
    rollback_fraction: float = Field(0.4, gt=0, le=1)
    """An evaluation is poor below this fraction of the way from a random policy to the best."""
    log_seconds: float = Field(5.0, gt=0)
    """Time between lines of `metrics.jsonl`."""
    save_seconds: float = Field(60.0, gt=0)
    """Time between checkpoints."""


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


class DataSettings(Section):
    path: str = ""
    """Logged episodes to learn from: a folder of `collect`'s, or of Minari's. `--data` sets it."""
    simulator: bool = True
    """Whether training goes on in the environment. If not, each step of the run is one update."""
    updates: int = Field(1000, ge=0)
    """With a simulator: updates on the logged episodes alone, before its first step."""
    held_out: float = Field(0.1, gt=0, lt=1)
    """With no simulator: the share of the episodes that is kept from training, to judge it."""


class Config(Section):
    """Everything that is needed to repeat a run."""

    env: EnvSettings = EnvSettings()
    training: TrainingSettings = TrainingSettings()
    replay: ReplaySettings = ReplaySettings()
    data: DataSettings = DataSettings()
    world: WorldSettings = WorldSettings()
    behavior: BehaviorSettings = BehaviorSettings()

    @property
    def needs_body(self) -> bool:
        return self.replay.mirror or self.world.encoder != "flat"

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
        if self.env.image_size % (shrink := self.world.shrink):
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
                "world.encoder needs a simulator's body, unless it is 'flat'; so does replay.mirror"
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
        """As nested dictionaries that TOML can hold."""
        table = self.model_dump(mode="json", exclude_none=True)
        # JSON would write an infinite argument as null.
        table["env"]["args"] = self.env.args
        return table
