"""The one place where settings become parts. The maths below it takes only sizes and tensors."""

import math
from collections.abc import Callable

import numpy as np

from minidreamer import nn
from minidreamer.agent import own
from minidreamer.agent.algorithm import Chooser, Networks, Update
from minidreamer.autograd import Noise, Tensor, Variable
from minidreamer.behavior import ActorCritic, Lookahead, Planner
from minidreamer.behavior.actor import Actor, squash_mean, squash_sample
from minidreamer.behavior.actor_critic import reinforce, through_dynamics
from minidreamer.behavior.critics import ActionCritic, Critic, StateCritic
from minidreamer.behavior.planner import CrossEntropy
from minidreamer.behavior.rolled import RolledStarts
from minidreamer.common.errors import UserError
from minidreamer.common.spec import Spec
from minidreamer.config.agent import (
    BehaviorSettings,
    OptimizerSettings,
    PlannerSettings,
    WorldSettings,
)
from minidreamer.config.kinds import is_own
from minidreamer.world import Bonus, Encoder, RewardHead, WorldModel, images
from minidreamer.world.bonuses import Disagreement, Novelty
from minidreamer.world.cores import BlockCore, Core, GRUCore
from minidreamer.world.encoders import LimbEncoder
from minidreamer.world.heads import ScalarReward, SparseReward, TwoHotReward
from minidreamer.world.masks import MaskHead
from minidreamer.world.model import Network
from minidreamer.world.observed import OnePrior, SeveralPriors
from minidreamer.world.points import POINTS, PointPriors, PointVision
from minidreamer.world.rssm import RSSM, CategoricalRSSM, GaussianRSSM
from minidreamer.world.scales import StandardScale, SymlogScale

_NORMS = {"rms": nn.RMSNorm, "layer": nn.LayerNorm}
_OPTIMIZERS = {"adamw": nn.AdamW, "laprop": nn.LaProp}
_SQUASHES = {"sample": squash_sample, "mean": squash_mean}
_OBJECTIVES = {"dynamics": through_dynamics, "reinforce": reinforce}

type _Senses = tuple[images.Vision | PointVision | None, Network | None, RSSM, Network | None]


def make_networks(
    spec: Spec, world: WorldSettings, behavior: BehaviorSettings, seed: int
) -> Networks:
    rng = np.random.default_rng(seed)
    model = _world(spec, world, behavior, nn.Layers(world.hidden, _NORMS[world.norm], rng))
    return Networks(model, _actor_critic(model, behavior, rng) if behavior.actor_critic else None)


def make_update(
    networks: Networks, world: WorldSettings, settings: BehaviorSettings, seed: int
) -> Update:
    optimizers, rolled = {"world": _optimizer(networks.world, world.optimizer)}, None
    if behavior := networks.behavior:
        optimizers["critic"] = _optimizer(behavior.critic, settings.critic_optimizer)
        optimizers["actor"] = _optimizer(behavior.actor, settings.actor_optimizer)
    if settings.uses("roll_steps"):
        renewal = settings.horizon / settings.roll_steps
        rolled = RolledStarts(settings.rolled, networks.world.latent_size, renewal)
    return Update(networks, optimizers, settings.starts, rolled, settings.critic_to_model, seed)


def make_chooser(
    networks: Networks, settings: PlannerSettings, discount: float, explore: bool, fixed: Tensor
) -> Chooser:
    """The planner, or else the actor. With no noise, a planner draws from the counter `fixed`."""
    if not settings.horizon:
        return networks.act
    disagreement = settings.disagreement if explore else min(settings.disagreement, 0)
    ahead = Lookahead(
        networks.world,
        settings.horizon,
        discount,
        _shares(networks.world, disagreement),
        networks.behavior,
        bootstraps=settings.critic,
        mix=settings.mix,
        explores=explore,
    )
    plan = _planner(networks.world.spec, settings)
    return lambda latents, noise: plan(ahead, latents, noise or Noise(*fixed))


def _planner(spec: Spec, settings: PlannerSettings) -> Callable[..., Tensor]:
    if settings.method == "cem":
        counts = settings.candidates, settings.elites, settings.rounds, settings.from_actor
        return CrossEntropy(*counts)
    planner = own.make(settings.method, Planner, settings.method_args)
    return own.checking(planner, lambda _, latents, noise: (len(latents), spec.actions))


def _world(
    spec: Spec, settings: WorldSettings, behavior: BehaviorSettings, layers: nn.Layers
) -> WorldModel:
    senses = {"observed": _observed, "points": _points}.get(settings.latent, _learned)
    vision, encoder, rssm, decoder = senses(spec, settings, layers)

    def head(outputs: int, gain: float = 0) -> nn.MLP:
        return layers.mlp(rssm.size, settings.head_layers, outputs, gain)

    reward: RewardHead
    match settings.reward:
        case "scalar":
            reward = ScalarReward(head(1))
        case "twohot":
            reward = TwoHotReward(head(settings.bins))
        case "sparse":
            reward = SparseReward(head(2))
        case name:
            reward = own.make(name, RewardHead, settings.reward_args, rssm.size, layers.rng)
            own.require_shape(reward, (rssm.size,), ())
    survival, bonuses = head(1, gain=1), dict[str, Bonus]()
    if members := settings.ensemble:
        bonuses["ensemble"] = Disagreement(settings.deter, rssm.core.stoch, members, layers)
    if settings.bonus_weight:
        bonuses["novelty"] = Novelty(ScalarReward(head(1)))
    if is_own(behavior.bonus):
        bonuses["own"] = own.make(behavior.bonus, Bonus, behavior.bonus_args, rssm.size, layers.rng)
        own.require_shape(bonuses["own"], (rssm.size,), ())
    terms = ("reconstruction", "image", "reward", "continue", "dynamics", "representation")
    weights = {x: getattr(settings, f"{x}_weight") for x in terms if settings.uses(f"{x}_weight")}
    return WorldModel(
        spec,
        StandardScale(spec.sensed) if settings.scale == "standard" else SymlogScale(),
        vision,
        encoder,
        rssm,
        decoder,
        reward,
        survival,
        alive=behavior.discount if settings.soft_continue else 1.0,
        bonuses=bonuses,
        mask=MaskHead(spec, head(sum(spec.discrete))) if spec.masked else None,
        weights=weights | {"novelty": settings.bonus_weight, "ensemble": 1, "own": 1, "mask": 1},
    )


def _observed(spec: Spec, settings: WorldSettings, layers: nn.Layers) -> _Senses:
    if spec.image:
        raise UserError(
            "world.latent = 'observed' cannot take images. "
            "Set it to 'points', 'gaussian' or 'categorical', or use --preset pixels."
        )
    numbers = spec.sensed
    core, known = _core(numbers, spec, settings, layers), settings.deter + numbers + spec.actions
    rssm: RSSM
    if settings.priors == 1:
        prior = layers.mlp(known, settings.prior_layers, 2 * numbers, gain=0.1)
        rssm = OnePrior(core, prior, settings.min_std)
    else:
        rssm = _priors(SeveralPriors, core, spec, settings, layers)
    return None, lambda x: x, rssm, lambda x: x[..., settings.deter :]


def _points(spec: Spec, settings: WorldSettings, layers: nn.Layers) -> _Senses:
    if not spec.image:
        raise UserError("world.latent = 'points' needs an image. Set it to 'observed'.")
    numbers, deter = spec.sensed, settings.deter
    pyramid = images.Pyramid(spec.image, settings.channels, settings.patch)
    stoch = numbers + 2 * POINTS + settings.stoch
    sketcher = layers.mlp(deter + stoch, settings.layers, spec.pixels // pyramid.cell**2, gain=0)
    vision = PointVision(pyramid, settings.stoch, sketcher, layers)
    rssm = _priors(PointPriors, _core(stoch, spec, settings, layers), spec, settings, layers)
    if not numbers:
        return vision, None, rssm, None
    return vision, lambda x: x, rssm, lambda x: x[..., deter : deter + numbers]


def _priors(
    kind: type[SeveralPriors], core: Core, spec: Spec, settings: WorldSettings, layers: nn.Layers
) -> SeveralPriors:
    known, hidden = core.deter + core.stoch + spec.actions, [layers.width] * settings.prior_layers
    priors = nn.MLPs(settings.priors, known, hidden, 2 * (core.stoch + 1), layers.rng, gain=0.1)
    # A head of another kind was asked for to be used.
    pays, memory = settings.reward == "scalar", Variable(settings.memory == "always")
    return kind(core, priors, settings.min_std, pays, memory)


def _learned(spec: Spec, settings: WorldSettings, layers: nn.Layers) -> _Senses:
    numbers, deter, stoch = spec.sensed, settings.deter, settings.code_size
    for key, has_input in (("encoder", numbers), ("image_encoder", spec.image)):
        if is_own(getattr(settings, key)) and not has_input:
            raise UserError(
                f"world.{key} would be ignored: the observations hold nothing for it. "
                "world.encoder reads their numbers, and world.image_encoder their image."
            )
    encoder = _encoder(spec, settings, layers) if numbers else None
    vision = _vision(spec, settings, layers) if spec.image else None
    embedding = (layers.width if encoder else 0) + (vision.outputs if vision else 0)
    core = _core(stoch, spec, settings, layers)
    statistics = stoch if settings.latent == "categorical" else 2 * stoch
    prior = layers.mlp(deter, settings.prior_layers, statistics)
    shared = core, prior, layers.mlp(deter + embedding, 1, statistics), settings.free_nats
    rssm = (
        CategoricalRSSM(*shared, settings.classes, settings.unimix)
        if settings.latent == "categorical"
        else GaussianRSSM(*shared, settings.min_std)
    )
    decoder = layers.mlp(rssm.size, settings.layers, numbers) if numbers else None
    return vision, encoder, rssm, decoder


def _core(stoch: int, spec: Spec, settings: WorldSettings, layers: nn.Layers) -> Core:
    sizes = settings.deter, stoch, spec.actions, layers
    return BlockCore(*sizes, settings.blocks) if settings.blocks else GRUCore(*sizes)


def _encoder(spec: Spec, settings: WorldSettings, layers: nn.Layers) -> Network:
    if is_own(settings.encoder):
        sizes = spec.sensed, layers.width, layers.rng
        encoder: Encoder = own.make(settings.encoder, Encoder, settings.encoder_args, *sizes)
        own.require_shape(encoder, (spec.sensed,), (layers.width,))
        return encoder
    if spec.anatomy and settings.encoder != "flat":
        return LimbEncoder(spec.anatomy, settings.layers, layers, settings.encoder == "mixed_limbs")
    return layers.mlp(spec.sensed, settings.layers, None)


def _vision(spec: Spec, settings: WorldSettings, layers: nn.Layers) -> images.Vision:
    pyramid = images.Pyramid(spec.image, settings.channels, settings.patch)
    deter, stoch = settings.deter, settings.code_size
    strided, outputs = settings.convolutions == "strided", layers.width
    encoder: Encoder
    if is_own(name := settings.image_encoder):
        args = settings.image_encoder_args
        encoder = own.make(name, Encoder, args, spec.image, outputs, layers.rng)
        own.require_shape(encoder, spec.image, (outputs,), leading=(3,))
    elif strided:
        encoder = images.StridedEncoder(pyramid, layers)
    else:
        encoder, outputs = images.PooledEncoder(pyramid, layers), math.prod(pyramid.top)
    decoder = (
        images.StridedDecoder(deter + stoch, pyramid, layers)
        if strided
        else images.PooledDecoder(deter, stoch, settings.blocks or 1, pyramid, layers)
    )
    return images.Vision(spec.image, encoder, outputs, decoder)


def _actor_critic(
    world: WorldModel, settings: BehaviorSettings, rng: np.random.Generator
) -> ActorCritic:
    spec, rssm = world.spec, world.rssm
    actor = Actor(
        spec,
        rssm.relevant,
        nn.MLP(rssm.size, settings.actor, spec.continuous + spec.actions, rng, gain=0.01),
        settings.average_rate,
        _SQUASHES[settings.squash],
        settings.min_std,
        settings.unimix,
    )
    return ActorCritic(
        actor,
        _critic(world, settings, rng),
        _OBJECTIVES[settings.gradient],
        settings.horizon,
        feedback=settings.value == "action" and settings.gradient == "dynamics",
        bonuses=_shares(world, settings.curiosity),
        entropy_weight=Variable(settings.entropy_weight),
        target_std=settings.target_std,
        cloning=settings.cloning,
    )


def _critic(world: WorldModel, settings: BehaviorSettings, rng: np.random.Generator) -> Critic:
    def network(actions: int) -> nn.MLP:
        return nn.MLP(world.rssm.size + actions, settings.critic, settings.bins, rng, gain=0)

    rates = settings.slow_rate, settings.discount, settings.mix, settings.replay_mix
    if settings.value == "state":
        return StateCritic(world.rssm.relevant, [network(0)], *rates, settings.replay_weight)
    twins = [network(world.spec.actions) for _ in range(2)]
    return ActionCritic(world.rssm.relevant, twins, *rates, settings.dream_weight)


def _shares(world: WorldModel, disagreement: float) -> dict[str, float]:
    """Every bonus counts in full, but for the ensemble's."""
    shares = {name: 1.0 for name in world.bonuses if name != "ensemble"}
    return shares | {"ensemble": disagreement} if disagreement else shares


def _optimizer(part: nn.Module, settings: OptimizerSettings) -> nn.Optimizer:
    return _OPTIMIZERS[settings.kind](
        part.parameters(),
        settings.rate,
        (0.9, settings.beta2),
        settings.clip,
        settings.weight_decay,
        settings.warmup,
        settings.cooling,
    )
