"""A new run that starts from another's weights."""

import re
from pathlib import Path

from minidreamer.common.errors import UserError
from minidreamer.config import Config, Table, flatten, nest
from minidreamer.data import Dataset
from minidreamer.envs import Interface
from minidreamer.envs.spaces import with_spaces
from minidreamer.training import own_parts
from minidreamer.training.checkpoint import taking_in
from minidreamer.training.choice import Choice, choose
from minidreamer.training.progress import say
from minidreamer.training.run import Run, changes
from minidreamer.training.stored_steps import beginnings, stored_steps
from minidreamer.training.trainer import Trainer

_READING = r"env\.(readings|pixels|image_size|action_repeat|repeat_reward|mask)"
# What a run of any length, on any environment, takes over.
_AGENT = re.compile(
    rf"format|{_READING}|(world|behavior)\..*|replay\.(?!capacity).*"
    r"|training\.(random_share|.*_per_iteration|train_collect_ratio)"
)
_PACED = re.compile(r"env\.count|replay\.capacity|training\.steps_per_update")
_START: Table = {"training": {"random_steps": 0, "search_steps": 0}}
_REHEARSED, _LONGEST_REHEARSED = 2000, 500  # agent steps: in all, and of an episode


def inherited_settings(run: Run, target: str, trust: bool) -> list[Table]:
    """Layers in place of a preset. The pace of a default agent follows the new run's length."""
    stored = run.config()
    if not stored.data.policy:
        raise UserError(f"Cannot start from {run.name}: it holds a model alone, and no agent.")
    parts = own_parts.taken_from(stored, run.path, trust)
    is_paced = stored.world.latent == "observed" and stored.behavior.gradient == "dynamics"
    is_paced &= not stored.training.collect_steps_per_iteration
    flat = flatten(stored.table()).items()
    kept = {k: x for k, x in flat if _AGENT.fullmatch(k) or (_PACED.fullmatch(k) and not is_paced)}
    return [
        nest(kept | parts | {"env.rig": stored.env.rig and stored.env.id == target}),
        _START,
    ]


def located(name: str | Path) -> str:
    """A name that finds the run from any folder."""
    run = Run.find(name)
    return run.name if run.name.startswith("pretrained:") else str(run.path.absolute())


def inherited_interface(config: Config, own: Interface) -> Interface:
    """That of the run to start from, if any, provided that it fits where `own` does."""
    if not config.training.start_from:
        return own
    run, choice = _chosen(config)
    with taking_in(run.path):
        interface = Interface.from_json(choice.saved.facts["interface"])
    try:
        interface.require_fit(with_spaces(own.observations.space, own.actions.space))
        if interface.spec.masked != own.spec.masked:
            raise UserError(f"It had {'an' if interface.spec.masked else 'no'} action mask.")
    except UserError as error:
        raise UserError(f"Cannot start from {run.name}. {error}") from None
    return interface


def load_start(trainer: Trainer) -> None:
    run, (saved, description) = _chosen(trainer.config)
    try:
        trainer.learner.load_weights(saved.groups["learner"])
    except ValueError as error:
        others = re.compile(r"(?!world\.|behavior\.).*")
        keys = ", ".join(key for key, *_ in changes(run.config(), trainer.config, others))
        raise UserError(
            f"The weights of {run.name} do not fit with {keys} changed: {error}."
        ) from None
    say(description)


def rehearsal(config: Config) -> Dataset | None:
    """Some of the old run's steps. On the first new ones alone, the agent unlearns all else."""
    run, repeat = Run.find(config.training.start_from), config.env.action_repeat
    steps = min(_REHEARSED, config.replay.capacity // 8)
    try:
        stored = stored_steps(run, config)
    except UserError:  # It was passed on without its replay.
        return None
    return beginnings(stored, steps * repeat, _LONGEST_REHEARSED * repeat) if steps else None


def _chosen(config: Config) -> tuple[Run, Choice]:
    run = Run.find(config.training.start_from)
    stored = run.config()
    for key, before, now in changes(stored, config, re.compile(rf"(?!{_READING}$).*")):
        raise UserError(f"Cannot start from {run.name}: it has {key} = {before!r}, not {now!r}.")
    return run, choose(run, stored, None)
