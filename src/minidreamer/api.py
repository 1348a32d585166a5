"""The front door. The command line calls these functions."""

import copy
from collections.abc import Mapping
from contextlib import AbstractContextManager, closing
from pathlib import Path
from typing import Any

from minidreamer.common import credentials
from minidreamer.common.errors import UserError, require_package
from minidreamer.common.files import new_file
from minidreamer.config import (
    Config,
    Table,
    draft,
    nest,
    preset_names,
    read_preset,
    read_toml,
    resolve,
)
from minidreamer.config.pace import for_many_steps, pace
from minidreamer.data import write_episodes
from minidreamer.envs import Env, EnvFactory, Interface, describe_target, make_env
from minidreamer.envs.exits import exits_as_failures
from minidreamer.envs.modules import module_folder
from minidreamer.envs.trust import is_trusted, require_trusted
from minidreamer.trained import Agent
from minidreamer.training.checkpoint import taking_in
from minidreamer.training.choice import choose
from minidreamer.training.evaluation import Player, RandomPolicy, play, summarise
from minidreamer.training.logged import open_loop
from minidreamer.training.migrations import current_settings
from minidreamer.training.opening import interface_for
from minidreamer.training.progress import say, track
from minidreamer.training.recording import record
from minidreamer.training.run import Run
from minidreamer.training.trainer import make_learner

# Few episodes are soon overfitted, and those that judge it never enter the replay.
_WITH_NO_SIMULATOR: Table = {"training": {"eval_every": 500}, "replay": {"held_out": 0}}


@exits_as_failures()
def configure(
    target: str | EnvFactory | None,
    preset: str | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    env_args: Mapping[str, Any] | None = None,
    data: str | Path | None = None,
    **training: Any,
) -> Config:
    """Lay the preset, the config file, `settings` and the other arguments over each other."""
    base: list[Table] = [read_preset(preset)] if preset else []
    over: list[Table] = [_read_config(Path(config))] if config else []
    if target is None:
        over.append({"data": {"simulator": False}})
    elif isinstance(target, str) and target in preset_names():
        task = read_preset(target)
        if "id" not in task.get("env", {}):
            raise UserError(f"{target} names no environment. Use: train ENV_ID --preset {target}")
        # Another preset brings its own agent, and takes only the environment from the task.
        base.append({"env": task["env"]} if preset else task)
    else:
        over.append({"env": {"id": describe_target(target)}})
    if data:
        over.append({"data": {"path": str(Path(data).expanduser().absolute())}})
    over += [nest(settings or {}), {"env": {"args": dict(env_args or {})}}, _given(**training)]
    resolved = draft(*base, *over)  # A preset that fits the environment may still choose a part.
    credentials.remember(resolved.env.args)
    if not (resolved.data.simulator or resolved.data.path):
        raise UserError("Nothing to learn from. Give a TARGET, or logged episodes with --data.")
    if lighter := for_many_steps(preset or target, resolved):
        base.append(lighter)
    if not base or resolved.world.latent == "observed":  # which cannot take images
        spec = interface_for(resolved, _factory(target)).spec
        fitting = {"discrete": not (base or spec.continuous), "pixels": spec.image}
        base += [read_preset(name) for name, fits in fitting.items() if fits]
        if not spec.image:
            base.insert(0, pace(resolved, spec.numbers))
    if not resolved.data.simulator:
        base.append(_WITH_NO_SIMULATOR)
    return resolve(*base, *over, _located(resolved))


@exits_as_failures()
def train(
    target: str | EnvFactory | None = None,
    *,
    preset: str | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    env_args: Mapping[str, Any] | None = None,
    steps: int | str | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    device: str | None = None,
    out: str | Path | None = None,
    data: str | Path | None = None,
) -> Agent:
    """Train on a preset, a Gymnasium id, `module:callable` or a function that makes an environment.

    `settings` holds dotted keys such as `{"replay.batch": 16}`, or nested tables. Returns the
    agent of the run's best checkpoint. Ctrl-C saves the run before it raises `KeyboardInterrupt`.
    `data` is a folder of logged episodes: a warm start, or with no `target` all that is learned.
    """
    training = {"steps": steps, "minutes": minutes, "seed": seed, "device": device}
    resolved = configure(target, preset, config, settings, env_args, data, **training)
    name = target if isinstance(target, str) else resolved.env.id or Path(resolved.data.path).name
    run = Run(Path(out)) if out else Run.unused(name)
    run.require_empty()
    with open_loop(run, resolved, _factory(target)) as loop, run.writing():
        run.require_empty()  # Another process may have taken it while the agent was built.
        run.write_config(resolved)
        run.adopt(resolved)
        loop.train()
    return _open(run, None, _factory(target), trust=True)[0]


@exits_as_failures()
def resume(
    run: str | Path,
    *,
    steps: int | str | None = None,
    minutes: float | None = None,
    env: EnvFactory | None = None,
    trust: bool = False,
) -> Agent:
    """Go on from a run's latest checkpoint. `steps` and `minutes` are totals for the whole run.

    `env` stands in for the environment that the run names. With `trust`, someone else's run may
    make that one, and is the user's own from then on.
    """
    if str(run).startswith("pretrained:"):
        raise UserError(f"{run} ships without its replay, so it cannot be resumed.")
    folder = Run.find(run)
    folder.require_resumable()
    _point_to_newer(folder)
    with folder.writing():
        stored = folder.config()
        config = resolve(stored.table(), _given(steps=steps, minutes=minutes))
        if trust and not env:
            folder.adopt(stored)
        state = folder.read("latest", config) if folder.has_begun else None
        if state and folder.is_finished(config, state.facts):
            taken, seconds = state.facts["steps"], state.facts["seconds"]
            say(
                f"Nothing to do: {run} has had {taken:,} steps in {seconds / 60:.1f} minutes. "
                "To train on, give a larger total with --steps or --minutes."
            )
        else:
            if config.data.simulator and not env:
                if not trust:
                    require_trusted(config.env, folder.path)
                config = resolve(config.table(), _located(config))
                folder.adopt(config)
            with open_loop(folder, config, env, state) as loop:
                folder.write_config(config)
                loop.train()
    return _open(folder, None, env, trust)[0]


def load(
    run: str | Path,
    *,
    checkpoint: str | None = None,
    env: EnvFactory | None = None,
    trust: bool = False,
) -> Agent:
    """The agent of a run folder or of `pretrained:NAME`, on the CPU. No code of the run's is run.

    `checkpoint` is "best" or "latest"; by default the best, unless training has gone on since the
    last evaluation. With `trust`, the agent may make the environment of someone else's run.
    """
    folder = Run.find(run)
    agent, description = _open(folder, checkpoint, env, trust)
    say(description)
    _point_to_newer(folder)
    return agent


@exits_as_failures()
def evaluate(
    agent: str | Path | Agent,
    episodes: int = 20,
    seed: int = 0,
    env_args: Mapping[str, Any] | None = None,
    video: str | Path | None = None,
    *,
    checkpoint: str | None = None,
    trust: bool = False,
) -> dict[str, float]:
    """Play an agent or a run with the seeds `seed`, `seed` + 1, ... and no exploration noise.

    With `video`, the first episode is also filmed into that new .mp4, .webp or .gif file.
    """
    _require_episodes(episodes)
    agent = _agent(agent, checkpoint, trust)
    opened: AbstractContextManager[Env]
    if video:
        from minidreamer.diagnostics.video import filming

        opened = filming(agent, Path(video), env_args or {})
    else:
        opened = closing(agent.make_env(**env_args or {}))
    with opened as env:
        policy, cut = agent.policy(), agent.config.training.eval_length
        return summarise(play(env, policy, each, cut) for each in range(seed, seed + episodes))


@exits_as_failures()
def diagnose(
    source: str | Path | Agent,
    *,
    out: str | Path | None = None,
    env_args: Mapping[str, Any] | None = None,
    checkpoint: str | None = None,
    trust: bool = False,
) -> dict[str, Any]:
    """Write a page on where the world model of an agent or a run is wrong. Returns its figures."""
    agent = _agent(source, checkpoint, trust)
    from minidreamer.diagnostics.report import write_report

    return write_report(agent, Path(out) if out else None, env_args or {})


@exits_as_failures()
def collect(
    source: str | Path | EnvFactory | Agent,
    *,
    episodes: int,
    out: str | Path,
    seed: int = 0,
    explore: bool = False,
    env_args: Mapping[str, Any] | None = None,
    checkpoint: str | None = None,
    trust: bool = False,
) -> Path:
    """Log episodes of a trained agent or of a run, or else of random actions on a target."""
    _require_episodes(episodes)
    if isinstance(source, Path | Agent) or (isinstance(source, str) and Run.is_named_by(source)):
        source = _agent(source, checkpoint, trust)
    policy: Player
    if isinstance(source, Agent):
        config, env = source.config, source.make_env(**env_args or {})
        policy = source.policy(seed, explore)
    else:
        config = configure(source, env_args=env_args)
        env = make_env(config.env, _factory(source))
        policy = RandomPolicy(Interface.of(env), config.env.action_repeat, seed)
    with closing(env):
        seeds = track(range(seed, seed + episodes), "Collecting")
        played = (record(env, policy, each, config.training.eval_length) for each in seeds)
        return write_episodes(out, played, env.observation_space, env.action_space)


def export(source: str | Path | Agent, out: str | Path, *, checkpoint: str | None = None) -> Path:
    """Write the policy of an agent or of a run, with no exploration noise, to a new ONNX file."""
    require_package("onnx", "Exporting")
    from minidreamer.onnx_export import policy_model

    with new_file(Path(out)) as partial:
        agent = _agent(source, checkpoint, trust=False)
        if not agent.config.behavior.actor_critic:
            raise UserError(
                f"The agent of {agent.run} can only plan, and only an actor can be exported. "
                "Train one with --set behavior.actor_critic=true."
            )
        if agent.config.behavior.planner.horizon:
            say("Note: this agent also plans. Only its actor is exported, as agent.using('actor').")
        partial.write_bytes(policy_model(agent).SerializeToString())
    return Path(out)


def _open(
    run: Run, checkpoint: str | None, env: EnvFactory | None, trust: bool
) -> tuple[Agent, str]:
    """The agent, and which checkpoint it is of."""
    config = run.config()
    saved, description = choose(run, config, checkpoint)
    with taking_in(run.path):
        interface = Interface.from_json(saved.facts["interface"])
        learner = make_learner(config, interface.spec, "cpu")
        learner.load_weights(saved.groups["learner"])
    return Agent(config, interface, learner, run.path, env, trust), description


def _agent(source: str | Path | Agent, checkpoint: str | None, trust: bool) -> Agent:
    if not isinstance(source, Agent):
        return load(source, checkpoint=checkpoint, trust=trust)
    if checkpoint:
        raise UserError("An agent has its weights already. Give checkpoint= with a run's path.")
    return copy.replace(source, trust=source.trust or trust)


def _point_to_newer(run: Run) -> None:
    if newer := run.newer_sibling():
        say(f"Note: {newer.name} is a newer run beside it.")


def _read_config(path: Path) -> Table:
    """Someone else's run gives its settings, and has no say in what is imported."""
    table = current_settings(read_toml(path))
    if (run := Run.owning(path)) and isinstance(env := table.get("env"), dict):
        stored = run.config().env
        if ":" not in stored.id or not is_trusted(stored, run.path):
            env.pop("path", None)
        if not is_trusted(stored, run.path):
            env.pop("id", None)
    return table


def _located(config: Config) -> Table:
    return {"env": {"path": module_folder(config.env)}}


def _require_episodes(episodes: int) -> None:
    if episodes < 1:
        raise UserError(f"episodes must be at least 1, not {episodes}.")


def _given(**training: Any) -> Table:
    return {"training": {key: value for key, value in training.items() if value is not None}}


def _factory(target: str | EnvFactory | None) -> EnvFactory | None:
    return None if isinstance(target, str) else target
