"""The front door. The command line calls these functions."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from minidreamer.config import Config, Table, nest, preset_names, read_preset, read_toml, resolve
from minidreamer.data import read_episodes, write_episodes
from minidreamer.envs import EnvFactory, Interface, describe_target, make_env
from minidreamer.envs.spaces import Space
from minidreamer.errors import UserError, require_package
from minidreamer.trained import Agent
from minidreamer.training.evaluation import Player, RandomPolicy, play, summarise
from minidreamer.training.logged import open_loop
from minidreamer.training.loop import reached_limit
from minidreamer.training.progress import say, track
from minidreamer.training.recording import record
from minidreamer.training.run import Run
from minidreamer.training.trainer import make_learner

# Few episodes are soon overfitted, and those that judge it never enter the replay.
_WITH_NO_SIMULATOR: Table = {"training": {"eval_every": 500}, "replay": {"held_out": 0}}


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
    over: list[Table] = [read_toml(Path(config))] if config else []
    if target is None:
        over.append({"data": {"simulator": False}})
    elif isinstance(target, str) and target in preset_names():
        task = read_preset(target)
        if "id" not in task.get("env", {}):
            raise UserError(f"{target} names no environment. Use: train ENV_ID --preset {target}")
        # Another preset brings its own agent, and takes only the environment from the task.
        base.append({"env": task["env"]} if preset else task)
    else:
        over.append({"env": describe_target(target)})
    if data:
        over.append({"data": {"path": str(Path(data).expanduser().absolute())}})
    over += [nest(settings or {}), {"env": {"args": dict(env_args or {})}}, _given(**training)]
    resolved = resolve(*base, *over)
    if not (resolved.data.simulator or resolved.data.path):
        raise UserError("Nothing to learn from. Give a TARGET, or logged episodes with --data.")
    if not base or resolved.world.latent == "observed":  # which cannot take images
        spec = Interface(*_spaces(resolved, target), resolved.env.readings).spec
        fitting = {"discrete": not (base or spec.continuous), "pixels": spec.image}
        base += [read_preset(name) for name, fits in fitting.items() if fits]
    if not resolved.data.simulator:
        base.append(_WITH_NO_SIMULATOR)
    return resolve(*base, *over)


def train(
    target: str | EnvFactory | None = None,
    *,
    preset: str | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    env_args: Mapping[str, Any] | None = None,
    steps: int | None = None,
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
        loop.train()
    return load(run.path, env=_factory(target))


def resume(
    run: str | Path,
    *,
    steps: int | None = None,
    minutes: float | None = None,
    env: EnvFactory | None = None,
) -> Agent:
    """Go on from a run's latest checkpoint. `steps` and `minutes` are totals for the whole run.

    `env` is needed only if the run was given a function that cannot be imported.
    """
    if str(run).startswith("pretrained:"):
        raise UserError(f"{run} ships without its replay, so it cannot be resumed.")
    folder = Run.find(run)
    with folder.writing():
        config = resolve(folder.config().table(), _given(steps=steps, minutes=minutes))
        state = folder.read("latest", config) if folder.has_begun else None
        if state and reached_limit(config.training, state.facts):
            taken, seconds = state.facts["steps"], state.facts["seconds"]
            say(
                f"Nothing to do: {run} has had {taken:,} steps in {seconds / 60:.1f} minutes. "
                "To train on, give a larger total with --steps or --minutes."
            )
        else:
            with open_loop(folder, config, env, state) as loop:
                folder.write_config(config)
                loop.train()
    return load(run, env=env)


def load(run: str | Path, *, checkpoint: str | None = None, env: EnvFactory | None = None) -> Agent:
    """The agent of a run folder or of `pretrained:NAME`, on the CPU. No code of the run's is run.

    `checkpoint` is "best" or "latest"; by default the best, once there has been an evaluation.
    """
    folder = Run.find(run)
    if checkpoint not in (None, "best", "latest"):
        raise UserError(f"Unknown checkpoint {checkpoint!r}. Choose best or latest.")
    has_best = folder.checkpoint_path("best").exists()
    if checkpoint == "best" and not has_best:
        raise UserError(f"{run} has had no evaluation, so it has no best. Choose latest.")
    config = folder.config()
    saved = folder.read(checkpoint or ("best" if has_best else "latest"), config, {"learner"})
    interface = Interface.from_json(saved.facts["interface"])
    learner = make_learner(config, interface.spec, "cpu")
    names = learner.weights().keys()
    try:
        learner.load_weights({k: v for k, v in saved.groups["learner"].items() if k in names})
    except ValueError as error:
        raise UserError(f"The checkpoint of {run} does not fit its agent: {error}") from error
    return Agent(config, interface, learner, folder.path, env)


def evaluate(
    agent: Agent,
    episodes: int = 20,
    seed: int = 0,
    env_args: Mapping[str, Any] | None = None,
    video: str | Path | None = None,
) -> dict[str, float]:
    """Play episodes with the seeds `seed`, `seed` + 1, ... and no exploration noise.

    With `video`, the first is also filmed into that new .mp4, .webp or .gif file.
    """
    if video:
        from minidreamer.diagnostics.video import film

        film(agent, Path(video), seed, env_args or {})
    policy, cut = agent.policy(), agent.config.training.eval_length
    with closing(agent.make_env(**env_args or {})) as env:
        return summarise(play(env, policy, each, cut) for each in range(seed, seed + episodes))


def diagnose(
    source: str | Path | Agent,
    *,
    out: str | Path | None = None,
    env_args: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Write a page on where the world model of an agent or a run is wrong. Returns its figures."""
    agent = source if isinstance(source, Agent) else load(source)
    from minidreamer.diagnostics.report import write_report

    return write_report(agent, Path(out) if out else None, env_args or {})


def collect(
    source: str | Path | EnvFactory | Agent,
    *,
    episodes: int,
    out: str | Path,
    seed: int = 0,
    explore: bool = False,
    env_args: Mapping[str, Any] | None = None,
) -> Path:
    """Log episodes of a trained agent or of a run, or else of random actions on a target."""
    if episodes < 1:
        raise UserError(f"episodes must be at least 1, not {episodes}.")
    if isinstance(source, Path) or (isinstance(source, str) and Run.is_named_by(source)):
        source = load(source)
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


def export(source: str | Path | Agent, out: str | Path) -> Path:
    """Write the policy of an agent or of a run, with no exploration noise, to a new ONNX file."""
    require_package("onnx", "Exporting")
    from minidreamer.onnx_export import policy_model

    path = Path(out)
    if path.exists():
        raise UserError(f"{path} exists. Delete it, or choose another --out.")
    agent = source if isinstance(source, Agent) else load(source)
    if not agent.config.behavior.actor_critic:
        raise UserError(
            f"The agent of {agent.run} can only plan, and only an actor can be exported. "
            "Train one with --set behavior.actor_critic=true."
        )
    if agent.config.behavior.planner.horizon:
        say("Note: this agent also plans. Only its actor is exported, as agent.using('actor').")
    model = policy_model(agent)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(model.SerializeToString())
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from None
    return path


def _spaces(config: Config, target: str | EnvFactory | None) -> tuple[Space, Space]:
    if not config.data.simulator:
        return read_episodes(config.data.path, most=1)[:2]
    with closing(make_env(config.env, _factory(target))) as env:
        return env.observation_space, env.action_space


def _given(**training: Any) -> Table:
    return {"training": {key: value for key, value in training.items() if value is not None}}


def _factory(target: str | EnvFactory | None) -> EnvFactory | None:
    return None if isinstance(target, str) else target
