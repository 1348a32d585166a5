"""The settings of the agent: its world model and its behaviour."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator


class Section(BaseModel):
    """A table of settings. Each field's docstring is its entry in the manual."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False
    )


class OptimizerSettings(Section):
    kind: Literal["adamw", "laprop"] = "adamw"
    """`adamw` clips the global gradient norm; `laprop`, DreamerV3's, clips each tensor's."""
    rate: float = Field(5e-4, gt=0)
    """Learning rate."""
    beta2: float = Field(0.99, gt=0, lt=1)
    """Decay of the mean squared gradient."""
    clip: float = Field(100.0, gt=0)
    """Largest gradient norm (`adamw`), or largest ratio of it to the weight's norm (`laprop`)."""
    weight_decay: float = Field(0.0, ge=0)
    """Decoupled decay of weight matrices, as a multiple of the learning rate."""
    warmup: int = Field(0, ge=0)
    """Updates over which the learning rate rises from zero."""


class WorldSettings(Section):
    deter: int = Field(96, ge=1)
    """Size of the recurrent state."""
    stoch: int = Field(48, ge=1)
    """Number of stochastic latent variables."""
    optimizer: OptimizerSettings = OptimizerSettings()


class BehaviorSettings(Section):
    discount: float = Field(0.98, gt=0, lt=1)
    """Discount per agent step."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        return self
