"""The settings of the environment, and of the training loop."""

import re
from typing import Literal

from pydantic import Field, PositiveInt, field_validator

from minidreamer.config.kinds import Arguments
from minidreamer.config.section import Section


class EnvSettings(Section):
    id: str = ""
    """A Gymnasium id, or `module:callable`. TARGET sets it."""
    args: Arguments = Field(default_factory=dict)
    """Keyword arguments for making the environment. `--env-arg` sets them."""
    path: str = ""
    """A folder to import the environment's module from, besides the current one."""
    readings: str = "all"
    """Which of the flattened readings go in: `all`, or indices and ranges such as `0:45,50`."""
    pixels: bool = False
    """Require an image. MiniGrid then gives its partial RGB view alone, and MuJoCo its camera's."""
    image_size: int = Field(64, ge=2)
    """Side of the square to which images are resized."""
    count: int = Field(8, ge=1, le=1024)
    """Environments that are stepped side by side. It follows `training.steps`."""
    workers: int | None = Field(None, ge=0, le=256)
    """Processes that step them, or 0 for this one. By default, as many as pay."""
    timeout: float = Field(60.0, gt=0)
    """Seconds after which a worker counts as hung, unless an answer has taken a tenth as long."""
    rig: bool = False
    """There is one instance, ever, and learning never delays it. `--rig` sets it."""
    mask: bool = True
    """Whether to heed an `action_mask` in the observation or in `info`, or `action_masks()`."""
    action_repeat: int = Field(1, ge=1)
    """Simulator steps in one agent step."""
    repeat_reward: Literal["mean", "sum"] = "mean"
    """How the rewards of a repeated action become the one that the agent learns from."""

    @property
    def reward_scale(self) -> float:
        return 1 / self.action_repeat if self.repeat_reward == "mean" else 1.0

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
    target_return: float | None = None
    """Also stop once an evaluation's mean return is at least this."""
    start_from: str = ""
    """A run whose weights this one starts from. `--from` sets it."""
    real_time: bool | None = None
    """Whether a rig runs on while it waits for an action. By default, unless it steps at 2 kHz."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Seed of the weights, the exploration, the batches and the training episodes."""
    device: Literal["cpu", "cuda"] = "cpu"
    """Where updates run."""
    random_steps: int = Field(1000, ge=0)
    """Agent steps before learning starts: random ones, or a `start_from`'s. It follows `steps`."""
    hold_random: bool = False
    """Whether those random actions are held, as in a search, and so go further."""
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

    @property
    def update_spacing(self) -> float:
        """Agent steps for each update, on average, whether or not they take turns."""
        if not (steps := self.collect_steps_per_iteration):
            return self.steps_per_update
        return steps / (self.gradient_updates_per_iteration or steps * self.train_collect_ratio)
