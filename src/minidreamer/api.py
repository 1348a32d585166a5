"""The front door. The command line calls these functions."""

import copy
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import gymnasium

from minidreamer.agent import Learner
from minidreamer.common.errors import UserError, require_package
from minidreamer.common.files import new_file
from minidreamer.config import Config, resolve
from minidreamer.data import write_episodes
from minidreamer.envs import Env, EnvFactory, Interface, make_env
from minidreamer.envs.exits import exits_as_failures
from minidreamer.envs.origin import Origin
from minidreamer.envs.trust import require_trusted
from minidreamer.plant import Plant
from minidreamer.rigs.driving import open_rig
from minidreamer.trained import Agent
from minidreamer.training.checkpoint import Checkpoint, taking_in
from minidreamer.training.choice import choose
from minidreamer.training.configuring import (
    configure,
    factory_of,
    given,
    target_layers,
    with_module_folder,
)
from minidreamer.training.evaluation import Player, RandomPolicy, play, summarise
from minidreamer.training.loop import Callback
from minidreamer.training.opening import open_training
from minidreamer.training.own_parts import require_trusted_parts
from minidreamer.training.progress import say, track
from minidreamer.training.recording import record
from minidreamer.training.run import Run
from minidreamer.training.sample import sample_of
from minidreamer.training.signals import unwinding
from minidreamer.training.trainer import make_learner


@contextmanager
def guarded() -> Iterator[None]:
    """For whatever makes environments: no exit passes for success, or leaves one open."""
    with unwinding(), exits_as_failures():
        yield


@guarded()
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
    observations: str | Sequence[str] | None = None,
    actions: str | Sequence[str] | None = None,
    reward: str | None = None,
    episode: str | None = None,
    time: str | None = None,
    rig: bool = False,
    start_from: str | Path | None = None,
    callback: Callback | None = None,
    trust: bool = False,
) -> Agent:
    """Train on a preset, a Gymnasium id, `module:callable` or a function that makes an environment.

    `settings` holds dotted keys such as `{"replay.batch": 16}`, or nested tables. Returns the
    agent that `load` would. Ctrl-C saves the run before it raises `KeyboardInterrupt`.
    `data` is a log or a run: a warm start, or with no `target` all that is learned. For a table,
    `observations`, `actions`, `reward`, `episode` and `time` name its columns.
    With `rig`, there is one instance of the environment, which learning never delays.
    `start_from` is a run whose weights to start from; someone else's own parts need `trust`.
    `callback` gets each row of the log, and stops the run by returning True.
    """
    columns = {"observations": observations, "actions": actions, "reward": reward}
    columns |= {"episode": episode, "time": time}
    named = {f"data.{key}": x for key, x in columns.items() if x is not None}
    options: dict[str, Any] = {"steps": steps, "minutes": minutes, "seed": seed, "device": device}
    options |= {"start_from": start_from, "rig": rig, "trust": trust}
    if out:
        Run(Path(out)).require_empty()  # before a rig is touched
    with closing(Origin(factory_of(target))) as origin:
        layers = preset, config, named | dict(settings or {}), env_args, data
        resolved = configure(target, *layers, origin=origin, **options)
        name = target if isinstance(target, str) else resolved.env.id
        run = Run(Path(out)) if out else Run.unused(name or Path(resolved.data.path).name)
        with _opened(run, resolved, origin, None, callback) as begin, run.writing():
            run.require_empty()  # Another process may have taken it while the agent was built.
            run.write_config(resolved)
            run.adopt(resolved)
            begin()
    is_spent = isinstance(origin.factory, gymnasium.Env)  # An instance is closed by now.
    return _open(run, None, None if is_spent else origin.factory, trust=True)[0]


@guarded()
def resume(
    run: str | Path,
    *,
    steps: int | str | None = None,
    minutes: float | None = None,
    env: EnvFactory | None = None,
    callback: Callback | None = None,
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
        require_trusted_parts(stored, folder.path, trust)
        config = resolve(stored.table(), given(steps=steps, minutes=minutes))
        if trust and not env:
            folder.adopt(stored)
        state = folder.read("latest", config) if folder.has_begun else None
        if state and folder.is_finished(config, state.facts):
            taken, seconds = state.facts["steps"], state.facts["seconds"]
            say(
                f"Nothing to do: {run} has had {taken:,} steps in {seconds / 60:.1f} minutes. "
                "To train on, give a larger total with --steps or --minutes"
                + ", or a higher training.target_return"
                * (config.training.target_return is not None)
                + "."
            )
        else:
            if config.data.simulator and not env:
                if not trust:
                    require_trusted(config.env, folder.path)
                config = resolve(config.table(), with_module_folder(config))
                folder.adopt(config)
            with (
                closing(Origin(env)) as origin,
                _opened(folder, config, origin, state, callback) as begin,
            ):
                folder.write_config(config)
                begin()
    return _open(folder, None, env, trust)[0]


def load(
    run: str | Path,
    *,
    checkpoint: str | None = None,
    env: EnvFactory | None = None,
    trust: bool = False,
) -> Agent:
    """The agent of a run folder or of `pretrained:NAME`, on the CPU.

    `checkpoint` is "best" or "latest"; by default the best, unless training has gone on since the
    last evaluation. Someone else's run imports and calls nothing without `trust`.
    """
    folder = Run.find(run)
    agent, description = _open(folder, checkpoint, env, trust)
    say(description)
    _point_to_newer(folder)
    return agent


@guarded()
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


@guarded()
def diagnose(
    source: str | Path | Agent,
    *,
    out: str | Path | None = None,
    env_args: Mapping[str, Any] | None = None,
    data: str | Path | None = None,
    episodes: int | None = None,
    checkpoint: str | None = None,
    trust: bool = False,
) -> dict[str, Any]:
    """Write a page on where the world model of an agent or a run is wrong. Returns its figures."""
    if episodes is not None:
        _require_episodes(episodes)
    agent = _agent(source, checkpoint, trust)
    from minidreamer.diagnostics.report import write_report

    return write_report(agent, Path(out) if out else None, env_args or {}, data, episodes)


@guarded()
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
    with ExitStack() as stack:
        if isinstance(source, Agent):
            config, policy = source.config, source.policy(seed, explore)
            env = stack.enter_context(closing(source.make_env(**env_args or {})))
        else:
            config = resolve(*target_layers(source), {"env": {"args": dict(env_args or {})}})
            env = stack.enter_context(closing(make_env(config.env, factory_of(source))))
            policy = RandomPolicy(Interface.of(env, masked=True), config.env.action_repeat, seed)
        seeds = track(range(seed, seed + episodes), "Collecting")
        played = (record(env, policy, each, config.training.eval_length) for each in seeds)
        return write_episodes(out, played, env.observation_space, env.action_space)


def export(
    source: str | Path | Agent,
    out: str | Path,
    *,
    checkpoint: str | None = None,
    trust: bool = False,
) -> Path:
    """Write the policy of an agent or of a run, with no exploration noise, to a new ONNX file."""
    require_package("onnx", "Exporting")
    from minidreamer.onnx_export import policy_model

    with new_file(Path(out)) as partial:
        agent = _agent(source, checkpoint, trust)
        if not agent.config.behavior.actor_critic:
            raise UserError(
                f"The agent of {agent.run} can only plan, and only an actor can be exported. "
                "Train one with --set behavior.actor_critic=true."
            )
        if agent.config.behavior.planner.horizon:
            say("Note: this agent also plans. Only its actor is exported, as agent.using('actor').")
        partial.write_bytes(policy_model(agent).SerializeToString())
    return Path(out)


def _opened(
    run: Run, config: Config, origin: Origin, state: Checkpoint | None, callback: Callback | None
) -> AbstractContextManager[Callable[[], None]]:
    return (open_rig if config.env.rig else open_training)(run, config, origin, state, callback)


def _open(
    run: Run, checkpoint: str | None, env: EnvFactory | None, trust: bool
) -> tuple[Agent, str]:
    """The agent, and which checkpoint it is of."""
    config = run.config()
    require_trusted_parts(config, run.path, trust)
    saved, description = choose(run, config, checkpoint)
    with taking_in(run.path):
        interface = Interface.from_json(saved.facts["interface"])
        learned: Learner | Plant
        if config.data.simulator or config.data.policy:
            learned = make_learner(config, interface.spec, "cpu")
            learned.load_weights(saved.groups["learner"])
        else:
            learned = Plant.from_weights(saved.groups["learner"])
    stored = functools.cache(lambda: sample_of(run, config, interface))
    return Agent(config, interface, learned, run.path, env, trust, stored), description


def _agent(source: str | Path | Agent, checkpoint: str | None, trust: bool) -> Agent:
    if not isinstance(source, Agent):
        return load(source, checkpoint=checkpoint, trust=trust)
    if checkpoint:
        raise UserError("An agent has its weights already. Give checkpoint= with a run's path.")
    return copy.replace(source, trust=source.trust or trust)


def _point_to_newer(run: Run) -> None:
    if newer := run.newer_sibling():
        say(f"Note: {newer.name} is a newer run beside it.")


def _require_episodes(episodes: int) -> None:
    if episodes < 1:
        raise UserError(f"episodes must be at least 1, not {episodes}.")
