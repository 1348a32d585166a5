"""From what the user gave to the settings of a new run."""

from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from gymnasium.spaces import Discrete

from minidreamer.common import credentials
from minidreamer.common.errors import UserError
from minidreamer.common.spec import Spec
from minidreamer.config import (
    Config,
    Table,
    draft,
    flatten,
    nest,
    preset_names,
    read_preset,
    read_toml,
    resolve,
)
from minidreamer.config.pace import for_many_steps, pace
from minidreamer.data import has_rewards
from minidreamer.envs import EnvFactory, Interface, describe_target
from minidreamer.envs.exits import exits_as_failures
from minidreamer.envs.modules import module_folder
from minidreamer.envs.origin import Origin
from minidreamer.envs.trust import is_trusted
from minidreamer.envs.vector import Vector
from minidreamer.training import own_parts
from minidreamer.training.cloning import cloning_for
from minidreamer.training.fitting import for_plant
from minidreamer.training.logged import SAMPLED_EPISODES, read_for
from minidreamer.training.migrations import current_settings
from minidreamer.training.opening import interface_for
from minidreamer.training.run import Run
from minidreamer.training.starting import inherited_settings, located
from minidreamer.training.stored_steps import run_at, storage_settings

type Target = str | EnvFactory | None

# Few episodes are soon overfitted, and those that judge it never enter the replay.
_WITH_NO_SIMULATOR: Table = {"training": {"eval_every": 500}, "replay": {"held_out": 0}}
_FEWEST_STATES = 16
_RIG_STEPS = 2000  # A rig with no limit on its steps is paced as for so many.


@exits_as_failures()
def configure(
    target: Target,
    preset: str | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    env_args: Mapping[str, Any] | None = None,
    data: str | Path | None = None,
    *,
    start_from: str | Path | None = None,
    rig: bool = False,
    trust: bool = False,
    origin: Origin | Callable[[Config], Interface] | None = None,
    **training: Any,
) -> Config:
    """Lay the preset, the config file, `settings` and the other arguments over each other.

    Some defaults follow from the spaces, which are those of an environment from `origin`, or of
    the interface that it returns. With none, an environment is made and closed, unless it is a rig.
    """
    task, named = target_layers(target)
    if (preset or start_from) and task:  # It then takes only the environment from the task.
        task = {"env": task["env"]}
    base = [each for each in (preset and read_preset(preset), task) if each]
    over = [_read_config(Path(config), trust) if config else {}, named]
    if data:
        over.append({"data": {"path": str(Path(data).expanduser().absolute())}})
    over += [nest(settings or {}), {"env": {"args": dict(env_args or {})}}, given(**training)]
    over += [{"env": {"rig": True}}] * rig
    if start_from:
        if preset:
            raise UserError("--from brings the settings of its agent. Leave out --preset.")
        base += inherited_settings(Run.find(start_from), draft(*base, *over[:2]).env.id, trust)
        over.append(given(start_from=located(start_from)))
    resolved = draft(*base, *over)  # A preset that fits the environment may still choose a part.
    credentials.remember(resolved.env.args)
    _require_sense(resolved)
    if logged := run_at(resolved.data.path):
        over.insert(0, storage_settings(logged))
        resolved = draft(*base, *over)
    learns_policy = resolved.data.simulator or (
        resolved.data.policy and (logged or has_rewards(resolved.data))
    )
    if start_from and not learns_policy:
        raise UserError("--from starts an agent, and from this log only a model is learned.")
    if not learns_policy:
        return for_plant(resolve(*base, _WITH_NO_SIMULATOR, *over, with_module_folder(resolved)))
    if not start_from and (lighter := for_many_steps(preset or target, resolved)):
        base.append(lighter)
    if resolved.env.rig and not origin:
        raise UserError("env.rig says that there is one instance, so it can only train by itself.")
    with closing(Origin(factory_of(target))) as own:
        if callable(origin := origin or own):
            interface = origin(resolved)
        else:
            interface = interface_for(resolved, origin)
            if isinstance(origin.sole, Vector):
                over.append(_for_vector(resolved, origin.sole))
            if resolved.behavior.actor_critic and not resolved.data.simulator:
                sample = read_for(resolved, origin, SAMPLED_EPISODES)
                over.insert(0, {"behavior": {"cloning": cloning_for(sample, interface)}})
    is_default, spec = not base, interface.spec
    if not base or resolved.world.latent == "observed":  # which cannot take images
        choosing = "tabular" if _numbers_its_states(interface) else "discrete"
        steers = is_default and spec.image and spec.continuous
        seeing = "points" if steers and _suit("points", over) else "pixels"
        fitting = {choosing: not (base or spec.continuous), seeing: spec.image}
        base += [read_preset(name) for name, fits in fitting.items() if fits]
        if not spec.image:
            base.insert(0, pace(resolved, spec.numbers))
    if resolved.env.rig:
        base.append(_for_rig(resolved, spec, is_default))
    if not resolved.data.simulator:
        base.append(_WITH_NO_SIMULATOR)
    resolved = resolve(*base, *over, with_module_folder(resolved))
    if resolved.env.rig and resolved.env.count > 1:
        raise UserError(f"A rig is one instance, so env.count cannot be {resolved.env.count}.")
    return resolved


def target_layers(target: Target) -> tuple[Table, Table]:
    """The preset that `target` names, and what it says that goes over a config file."""
    if target is None:
        return {}, {"data": {"simulator": False}}
    if not (isinstance(target, str) and target in preset_names()):
        return {}, {"env": {"id": describe_target(target)}}
    if "id" not in (task := read_preset(target)).get("env", {}):
        raise UserError(f"{target} names no environment. Use: train ENV_ID --preset {target}")
    return task, {}


def given(**training: Any) -> Table:
    return {"training": {key: value for key, value in training.items() if value is not None}}


def factory_of(target: Target) -> EnvFactory | None:
    return None if isinstance(target, str) else target


def with_module_folder(config: Config) -> Table:
    return {"env": {"path": module_folder(config.env)}} | own_parts.located(config)


def _numbers_its_states(interface: Interface) -> bool:
    """An observation with only a few values is more likely a cue, which calls for memory."""
    space = interface.observations.space
    return isinstance(space, Discrete) and int(space.n) >= _FEWEST_STATES


def _require_sense(config: Config) -> None:
    if config.data.simulator:
        return
    if not config.data.path:
        raise UserError("Nothing to learn from. Give a TARGET, or logged episodes with --data.")
    if config.env.rig or config.training.target_return is not None:
        raise UserError("--rig and training.target_return need a TARGET to play in.")


def _suit(preset: str, over: list[Table]) -> bool:
    """Whether the user's settings keep the latent of this preset, and it has them all."""
    layer = read_preset(preset)
    chosen = draft(layer, *over)
    lacking = dict(chosen.unused()).keys() & {key for each in over for key in flatten(each)}
    return chosen.world.latent == layer["world"]["latent"] and not lacking


def _for_rig(config: Config, spec: Spec, is_default: bool) -> Table:
    """Its steps are dear, so those of an evaluation are few, and are learned from as well."""
    episodes = 1 if config.training.target_return is None else 3  # One may be lucky.
    training = {"eval_episodes": episodes, "eval_every": 1000, "eval_share": 0.2}
    layer: Table = {"env": {"count": 1}, "training": training | {"rollback_patience": 0}}
    short = given(steps=config.training.steps or _RIG_STEPS) | {"data": {"path": ""}}
    paced = pace(resolve(config.table(), short), spec.numbers)["training"]
    if (
        (is_default or config.training.start_from)
        and config.world.latent == "observed"
        and not spec.image
    ):
        layer["training"]["steps_per_update"] = paced["steps_per_update"]
    if is_default:
        layer["training"]["random_steps"] = paced["random_steps"]
    if is_default and spec.continuous and not spec.image:
        # A real plant lags, and hardly moves under white noise.
        layer["training"]["hold_random"] = True
        layer["world"] = {"memory": "always"}
    return layer


def _for_vector(config: Config, vector: Vector) -> Table:
    if config.env.action_repeat > 1 or config.env.rig:
        raise UserError(
            "A vector environment steps all of its copies at once, so it can neither repeat "
            "actions nor be a rig. Set env.action_repeat=1, and leave out --rig."
        )
    return {"env": {"count": vector.count}}


def _read_config(path: Path, trust: bool) -> Table:
    """Someone else's run gives its settings, and has no say in what is imported."""
    table = current_settings(read_toml(path))
    if run := Run.owning(path):
        table |= own_parts.taken_from(run.config(), run.path, trust)
    if run and isinstance(env := table.get("env"), dict):
        stored = run.config().env
        if ":" not in stored.id or not is_trusted(stored, run.path):
            env.pop("path", None)
        if not is_trusted(stored, run.path):
            env.pop("id", None)
    return table
