"""The settings of the agent: each part's own, and the tables that choose among the parts."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from minidreamer.config.kinds import Arguments, Kinds, own
from minidreamer.config.section import Section, above, either, is_on, one_of


def _odd(count: int) -> int:
    if count % 2 == 0:
        raise ValueError("must be odd")
    return count


# Above what any published agent uses. Past them, an update would not fit a laptop.
WIDEST = 4096
DEEPEST = 16
MOST_WEIGHTS = 500_000_000
MOST_IMAGINED = 2**18
LARGEST_BATCH = 16_384
LONGEST_DREAM = 256

Width = Annotated[int, Field(ge=1, le=WIDEST)]
OddCount = Annotated[int, Field(ge=3, le=WIDEST), AfterValidator(_odd)]

LEARNED_LATENT = one_of("latent", "gaussian", "categorical")
SEEING_LATENT = one_of("latent", "gaussian", "categorical", "points")
ACTOR_CRITIC = is_on("actor_critic")


class OptimizerSettings(Section):
    kind: Literal["adamw", "laprop"] = "adamw"
    """`adamw` clips the global gradient norm; `laprop`, DreamerV3's, clips each tensor's."""
    rate: float = Field(1e-3, gt=0)
    """Learning rate."""
    beta2: float = Field(0.99, gt=0, lt=1)
    """Decay of the mean squared gradient."""
    clip: float = Field(100.0, gt=0)
    """Largest gradient norm (`adamw`), or largest ratio of it to the weight's norm (`laprop`)."""
    weight_decay: float = Field(0.0, ge=0)
    """Decoupled decay of weight matrices, as a multiple of the learning rate."""
    warmup: int = Field(0, ge=0)
    """Updates over which the learning rate rises from zero."""
    cooling: int = Field(10_000, ge=0)
    """After n updates the learning rate is divided by √(1 + n / `cooling`). 0 keeps it level."""


class ObservedLatent(Section):
    needs = one_of("latent", "observed", "points")
    priors: int = Field(4, ge=1, le=64)
    """Networks that predict the change. Each dream follows one, and `predict` takes their mean."""


class PriorEnsemble(Section):
    needs = ObservedLatent.needs + above("priors", 1)
    memory: Literal["earned", "always"] = "earned"
    """Whether the recurrent state is heeded only once it has helped, or from the start."""


class ContinuousLatent(Section):
    needs = one_of("latent", "observed", "gaussian", "points")
    min_std: float = Field(0.005, gt=0)
    """Least standard deviation of the latent, or of its change."""


class CategoricalLatent(Section):
    needs = one_of("latent", "categorical")
    classes: int = Field(32, ge=2, le=256)
    """Classes of each categorical latent."""
    unimix: float = Field(0.01, ge=0, lt=1)
    """Share of a categorical latent's probability that is spread evenly."""


class SeeingLatent(Section):
    needs = SEEING_LATENT
    stoch: int = Field(48, ge=1, le=1024)
    """Number of stochastic latent variables, or of an image's free numbers beside its `points`."""
    layers: int = Field(2, ge=1, le=DEEPEST)
    """Hidden layers of the encoder, and of the decoder."""
    channels: tuple[Width, ...] = Field((8, 16, 32, 64), min_length=1, max_length=DEEPEST)
    """Channels of the image encoder's layers, each of which but a `patch` halves the side."""
    image_weight: float = Field(1.0, ge=0)
    """Weight of the image's squared error. A learned code sums it over pixels from 0 to 1."""


class LearnedLatent(Section):
    needs = LEARNED_LATENT
    encoder: Annotated[str, BeforeValidator(Kinds(("flat", "limbs"), ("mixed_limbs",)))] = "flat"
    """Of the numbers: one network, or one for each pair of a MuJoCo body's limbs."""
    image_encoder: Annotated[str, BeforeValidator(Kinds(("convolutions",)))] = "convolutions"
    """Of an image. The decoder keeps its `convolutions` whatever this is."""
    convolutions: Literal["strided", "pooled"] = "strided"
    """The image networks: PlaNet's 4×4 kernels of stride 2, or DreamerV3's 5×5 with pooling."""
    free_nats: float = Field(1.0, ge=0)
    """KL divergence below which it gives no gradient."""
    reconstruction_weight: float = Field(30.0, ge=0)
    """Weight of the squared error, summed over readings."""
    representation_weight: float = Field(0.1, ge=0)
    """Weight of the KL divergence that trains the posterior."""


class StridedImages(Section):
    needs = SEEING_LATENT + one_of("convolutions", "strided")
    patch: int = Field(0, ge=0)
    """Above 0, the first layer takes whole squares of this side, which is cheaper."""


class TwoHotHead(Section):
    needs = one_of("reward", "twohot")
    bins: OddCount = 255
    """Bins of a two-hot reward head."""


class OwnEncoder(Section):
    needs = LEARNED_LATENT + own("encoder")
    encoder_args: Arguments = Field(default_factory=dict)
    """Keyword arguments of that class."""


class OwnImageEncoder(Section):
    needs = LEARNED_LATENT + own("image_encoder")
    image_encoder_args: Arguments = Field(default_factory=dict)
    """Keyword arguments of that class."""


class OwnRewardHead(Section):
    needs = own("reward")
    reward_args: Arguments = Field(default_factory=dict)
    """Keyword arguments of that class."""


class WorldSettings(
    OwnRewardHead,
    OwnImageEncoder,
    OwnEncoder,
    TwoHotHead,
    StridedImages,
    CategoricalLatent,
    LearnedLatent,
    SeeingLatent,
    ContinuousLatent,
    PriorEnsemble,
    ObservedLatent,
):
    latent: Literal["observed", "points", "gaussian", "categorical"] = "observed"
    """The stochastic latent: the readings, those and points in an image, or a learned code."""
    deter: int = Field(16, ge=1, le=4 * WIDEST)
    """Size of the recurrent state."""
    blocks: int = Field(0, ge=0)
    """Blocks of DreamerV3's block GRU, or 0 for a plain GRU."""
    hidden: int = Field(128, ge=1, le=WIDEST)
    """Width of the hidden layers."""
    prior_layers: int = Field(3, ge=0, le=DEEPEST)
    """Hidden layers of the prior."""
    head_layers: int = Field(1, ge=0, le=DEEPEST)
    """Hidden layers of the reward head, and of the continue head."""
    norm: Literal["rms", "layer"] = "rms"
    """Normalisation in the hidden layers, but for those of several `priors`, which use `rms`."""
    scale: Literal["standard", "symlog"] = "standard"
    """How readings are scaled: by their running mean and deviation, or by symlog."""
    reward: Annotated[str, BeforeValidator(Kinds(("scalar", "twohot", "sparse")))] = "scalar"
    """The reward head: a standardised number, two-hot over symexp bins, or a chance and a size."""
    soft_continue: bool = False
    """Whether the continue head learns the discount, not 1, for a step that goes on."""
    ensemble: int = Field(0, ge=0, le=64)
    """Predictors of the next state whose disagreement measures novelty: 0, or 2 and more."""
    reward_weight: float = Field(1.0, ge=0)
    """Weight of the reward loss."""
    bonus_weight: float = Field(0.0, ge=0)
    """Above 0, the weight of a head that foresees `replay.novelty` and `replay.boredom`."""
    continue_weight: float = Field(1.0, ge=0)
    """Weight of the continue loss."""
    dynamics_weight: float = Field(5.0, ge=0)
    """Weight of the KL divergence or likelihood that trains the prior."""
    optimizer: OptimizerSettings = OptimizerSettings(rate=2e-3, weight_decay=0.05)

    @property
    def code_size(self) -> int:
        """Numbers in a learned stochastic latent."""
        return self.stoch * (self.classes if self.latent == "categorical" else 1)

    @property
    def shrink(self) -> int:
        """How many times shorter an image's side is after the encoder's layers."""
        return (self.patch or 2) << (len(self.channels) - 1)

    @model_validator(mode="after")
    def _sizes_fit(self) -> Self:
        if self.blocks and self.deter % self.blocks:
            raise ValueError(f"deter ({self.deter}) must be a multiple of blocks ({self.blocks})")
        layers = 2 * self.layers + 2 * self.head_layers + self.prior_layers * self.priors
        weights = layers * self.hidden**2 + 4 * self.deter**2 // (self.blocks or 1)
        if weights + 4 * self.code_size * self.hidden > MOST_WEIGHTS:
            raise ValueError(
                f"a world model can have about {MOST_WEIGHTS:,} weights; lower hidden or deter"
            )
        if self.ensemble == 1:
            raise ValueError("an ensemble of 1 cannot disagree; give 0, or 2 and more")
        return self


class CrossEntropyPlanner(Section):
    needs = above("horizon", 0) + one_of("method", "cem")
    candidates: int = Field(256, ge=1, le=WIDEST)
    """Sequences that are tried in each round."""
    elites: int = Field(32, ge=1)
    """The best sequences of a round, to which the next one's distribution is fitted."""
    rounds: int = Field(4, ge=1, le=32)
    """Rounds for each decision."""
    from_actor: int = Field(0, ge=0)
    """Candidates of the first round that the actor proposes."""


class OwnPlanner(Section):
    needs = above("horizon", 0) + own("method")
    method_args: Arguments = Field(default_factory=dict)
    """Keyword arguments of that class."""


class AnyPlanner(Section):
    needs = above("horizon", 0)
    method: Annotated[str, BeforeValidator(Kinds(("cem",)))] = "cem"
    """How good sequences are sought. `cem` is the cross-entropy method."""
    critic: bool = False
    """Whether the critic's value of its last state counts toward a sequence's score."""
    mix: float = Field(1.0, ge=0, le=1)
    """λ of a sequence's score: below 1, the critic's value of each step stands in for the model."""
    disagreement: float = 0.0
    """Reward per standard deviation of disagreement. Above 0, it applies only while exploring."""


class PlannerSettings(OwnPlanner, CrossEntropyPlanner, AnyPlanner):
    horizon: int = Field(0, ge=0, le=LONGEST_DREAM)
    """Steps of each planned action sequence, or 0 for no planner."""

    @model_validator(mode="after")
    def _candidates_suffice(self) -> Self:
        if max(self.elites, self.from_actor) > self.candidates:
            raise ValueError(f"elites and from_actor cannot exceed candidates ({self.candidates})")
        if self.mix < 1 and not self.critic:
            raise ValueError("mix below 1 needs critic = true")
        return self


class Dreams(Section):
    needs = ACTOR_CRITIC + above("horizon", 0)
    mix: float = Field(1.0, ge=0, le=1)
    """λ of imagined returns: how far they trust the model over the critic."""


class ActionValues(Section):
    needs = Dreams.needs + one_of("value", "action")
    dream_weight: float = Field(1.0, ge=0)
    """Weight of the critics' loss on imagined returns, beside that on real steps."""
    rolled: int = Field(64, ge=0, le=LARGEST_BATCH)
    """Further dreams, which go on from where those of the last update ended."""


class RolledDreams(Section):
    needs = ActionValues.needs + above("rolled", 0)
    roll_steps: int = Field(32, ge=1)
    """Imagined steps after which, on average, such a dream gives way to a new one."""


class StateValues(Section):
    needs = ACTOR_CRITIC + one_of("value", "state")
    replay_weight: float = Field(0.0, ge=0)
    """Weight of the state-value critic's loss on real steps."""


class RealReturns(Section):
    needs = ACTOR_CRITIC + either(one_of("value", "action"), above("replay_weight", 0))
    replay_mix: float = Field(0.0, ge=0, le=1)
    """λ of returns along real steps."""
    critic_to_model: float = Field(0.0, ge=0)
    """Factor on the gradient that the critic's loss on real steps sends into the world model."""


class ActorAndCritic(Section):
    needs = ACTOR_CRITIC
    gradient: Literal["dynamics", "reinforce"] = "dynamics"
    """How the actor learns: by backpropagation through the model, or by REINFORCE."""
    horizon: int = Field(4, ge=0, le=LONGEST_DREAM)
    """Imagined steps."""
    starts: int = Field(1, ge=0)
    """Imagine from this many last steps of each replayed sequence; 0 means from all."""
    actor: tuple[Width, ...] = Field((128, 128), max_length=DEEPEST)
    """Widths of the actor's hidden layers."""
    average_rate: float = Field(0.005, gt=0, le=1)
    """Outside training the policy uses an average of the actor's weights, moved at this rate."""
    squash: Literal["sample", "mean"] = "sample"
    """Where tanh bounds a continuous action: on the sample, or on the mean as in DreamerV3."""
    min_std: float = Field(0.01, gt=0, lt=1)
    """Least standard deviation of a continuous action; the most is 1."""
    unimix: float = Field(0.0, ge=0, lt=1)
    """Share of a discrete action's probability that is spread evenly."""
    entropy_weight: float = Field(0.01, ge=0)
    """Weight of the actor's entropy, or its first value if `target_std` is set."""
    target_std: float = Field(0.15, ge=0, lt=1)
    """The entropy weight adapts to keep this much noise in each action; 0 holds it fixed."""
    cloning: float = Field(0.0, ge=0)
    """Weight of the actor's squared distance from the stored actions. It follows a log's noise."""
    value: Literal["action", "state"] = "action"
    """Two action-value critics held to real steps, or DreamerV3's state-value critic."""
    critic: tuple[Width, ...] = Field((192, 192), max_length=DEEPEST)
    """Widths of a critic's hidden layers."""
    bins: OddCount = 51
    """A critic's bins: even for action values, symexp for state values."""
    slow_rate: float = Field(0.02, gt=0, le=1)
    """Rate at which the slow critics follow."""
    curiosity: float = 0.0
    """Reward for the actor and critic per standard deviation of the ensemble's disagreement."""
    actor_optimizer: OptimizerSettings = OptimizerSettings(rate=7e-4, clip=1.0)
    critic_optimizer: OptimizerSettings = OptimizerSettings()


class OwnBonus(Section):
    needs = own("bonus")
    bonus_args: Arguments = Field(default_factory=dict)
    """Keyword arguments of that class."""


class BehaviorSettings(
    OwnBonus, RealReturns, StateValues, RolledDreams, ActionValues, Dreams, ActorAndCritic
):
    actor_critic: bool = True
    """Whether an actor and a critic are learned. Without them the agent can only plan."""
    discount: float = Field(0.993, gt=0, lt=1)
    """Discount per agent step."""
    bonus: Annotated[str, BeforeValidator(Kinds(("none",)))] = "none"
    """A further reward for the actor, the critic and the planner, which no score includes."""
    planner: PlannerSettings = PlannerSettings()

    @model_validator(mode="after")
    def _critic_fits(self) -> Self:
        if self.value == "state" and not self.horizon:
            raise ValueError("value = 'state' needs a horizon of at least 1")
        if self.replay_weight and self.starts:
            raise ValueError("replay_weight needs starts = 0")
        planner = self.planner
        if not self.actor_critic and (planner.from_actor or planner.critic or not planner.horizon):
            raise ValueError(
                "actor_critic = false needs a planner.horizon, and no planner.from_actor or "
                "planner.critic"
            )
        return self
