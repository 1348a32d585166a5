"""The settings of the agent: its world model and its behaviour."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PositiveInt, model_validator


def _odd(count: int) -> int:
    if count % 2 == 0:
        raise ValueError("must be odd")
    return count


OddCount = Annotated[int, Field(ge=3), AfterValidator(_odd)]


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
    latent: Literal["observed", "gaussian", "categorical"] = "gaussian"
    """The stochastic latent: the readings themselves, or a learned code of either kind."""
    stoch: int = Field(48, ge=1)
    """Number of stochastic latent variables."""
    classes: int = Field(32, ge=2)
    """Classes of each categorical latent."""
    unimix: float = Field(0.01, ge=0, lt=1)
    """Share of a categorical latent's probability that is spread evenly."""
    min_std: float = Field(0.02, gt=0)
    """Least standard deviation of a Gaussian latent."""
    deter: int = Field(96, ge=1)
    """Size of the recurrent state."""
    blocks: int = Field(0, ge=0)
    """Blocks of DreamerV3's block GRU, or 0 for a plain GRU."""
    hidden: int = Field(128, ge=1)
    """Width of the hidden layers."""
    layers: int = Field(2, ge=1)
    """Hidden layers of the encoder, and of the decoder."""
    convolutions: Literal["strided", "pooled"] = "strided"
    """The image networks: PlaNet's 4×4 kernels of stride 2, or DreamerV3's 5×5 with pooling."""
    channels: tuple[PositiveInt, ...] = Field((8, 16, 32, 64), min_length=1)
    """Channels of the image encoder's layers, each of which halves the image's side."""
    prior_layers: int = Field(1, ge=0)
    """Hidden layers of the prior."""
    head_layers: int = Field(1, ge=0)
    """Hidden layers of the reward head, and of the continue head."""
    norm: Literal["rms", "layer"] = "rms"
    """Normalisation in the hidden layers."""
    scale: Literal["standard", "symlog"] = "standard"
    """How readings are scaled: by their running mean and deviation, or by symlog."""
    reward: Literal["scalar", "twohot"] = "scalar"
    """The reward head: one standardised number, or two-hot over symexp bins."""
    bins: OddCount = 255
    """Bins of a two-hot reward head."""
    soft_continue: bool = False
    """Whether the continue head learns the discount, not 1, for a step that goes on."""
    free_nats: float = Field(1.0, ge=0)
    """KL divergence below which it gives no gradient."""
    reconstruction_weight: float = Field(30.0, ge=0)
    """Weight of the squared error, summed over readings."""
    image_weight: float = Field(1.0, ge=0)
    """Weight of the squared error, summed over pixels that run from 0 to 1."""
    reward_weight: float = Field(1.0, ge=0)
    """Weight of the reward loss."""
    continue_weight: float = Field(1.0, ge=0)
    """Weight of the continue loss."""
    dynamics_weight: float = Field(0.5, ge=0)
    """Weight of the KL divergence that trains the prior."""
    representation_weight: float = Field(0.1, ge=0)
    """Weight of the KL divergence that trains the posterior."""
    optimizer: OptimizerSettings = OptimizerSettings()

    @property
    def code_size(self) -> int:
        """Numbers in a learned stochastic latent."""
        return self.stoch * (self.classes if self.latent == "categorical" else 1)

    @model_validator(mode="after")
    def _blocks_fit(self) -> Self:
        if self.blocks and self.deter % self.blocks:
            raise ValueError(f"deter ({self.deter}) must be a multiple of blocks ({self.blocks})")
        return self


class BehaviorSettings(Section):
    discount: float = Field(0.99, gt=0, lt=1)
    """Discount per agent step."""
    gradient: Literal["dynamics", "reinforce"] = "dynamics"
    """How the actor learns: by backpropagation through the model, or by REINFORCE."""
    horizon: int = Field(2, ge=0)
    """Imagined steps."""
    starts: int = Field(1, ge=0)
    """Imagine from this many last steps of each replayed sequence; 0 means from all."""
    mix: float = Field(0.5, ge=0, le=1)
    """λ of imagined returns: how far they trust the model over the critic."""
    actor: tuple[PositiveInt, ...] = (128, 128)
    """Widths of the actor's hidden layers."""
    squash: Literal["sample", "mean"] = "sample"
    """Where tanh bounds a continuous action: on the sample, or on the mean as in DreamerV3."""
    min_std: float = Field(0.01, gt=0, lt=1)
    """Least standard deviation of a continuous action; the most is 1."""
    unimix: float = Field(0.0, ge=0, lt=1)
    """Share of a discrete action's probability that is spread evenly."""
    entropy_weight: float = Field(0.1, ge=0)
    """Weight of the actor's entropy, or its first value if `target_std` is set."""
    target_std: float = Field(0.2, ge=0, lt=1)
    """The entropy weight adapts to keep this much noise in each action; 0 holds it fixed."""
    value: Literal["action", "state"] = "action"
    """Two action-value critics learned on real steps, or DreamerV3's state-value critic."""
    critic: tuple[PositiveInt, ...] = (192, 192)
    """Widths of a critic's hidden layers."""
    bins: OddCount = 51
    """A critic's bins: even for action values, symexp for state values."""
    slow_rate: float = Field(0.02, gt=0, le=1)
    """Rate at which the slow critics follow."""
    replay_mix: float = Field(0.7, ge=0, le=1)
    """λ of returns along real steps."""
    replay_weight: float = Field(0.0, ge=0)
    """Weight of the state-value critic's loss on real steps."""
    critic_to_model: float = Field(0.0, ge=0)
    """Factor on the gradient that the critic's loss on real steps sends into the world model."""
    actor_optimizer: OptimizerSettings = OptimizerSettings(clip=1.0)
    critic_optimizer: OptimizerSettings = OptimizerSettings(rate=1e-3)

    @model_validator(mode="after")
    def _critic_fits(self) -> Self:
        if self.value == "state" and not self.horizon:
            raise ValueError("value = 'state' needs a horizon of at least 1")
        if self.replay_weight and (self.value != "state" or self.starts):
            raise ValueError("replay_weight needs value = 'state' and starts = 0")
        return self
