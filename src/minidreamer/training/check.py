"""A quick look at an environment, and at what training on it will cost."""

import time
from collections.abc import Iterator

from rich.filesize import decimal

from minidreamer.config import Config, Table, resolve
from minidreamer.envs.contract import Findings
from minidreamer.envs.origin import Origin
from minidreamer.envs.workers import Workers
from minidreamer.training.evaluation import Outcome, RandomPolicy, play, summarise, time_limit
from minidreamer.training.opening import SHARED, findings_for, open_simulation
from minidreamer.training.simulation import Simulation
from minidreamer.training.trainer import Trainer

_SECONDS = 1.0  # for each of the two measurements
_MOST_EPISODES = 100
_LONGEST_EPISODE = 2000


def check(config: Config, origin: Origin) -> Iterator[tuple[str, str]]:
    """Pairs of a topic and a finding, each as soon as it is known. A rig is not stepped."""
    found = findings_for(config, origin, None)
    interface, env = found.interface, config.env
    copies = f"1 copy, {SHARED}" if found.shares_state else f"{env.count} copies"
    yield (
        "Environment",
        f"{env.id}, {'a rig' if env.rig else copies}, action repeat {env.action_repeat}",
    )
    yield "Inputs", "\n".join(interface.observations.describe())
    yield "Actions", "\n".join(interface.actions.describe() + ["masked"] * interface.spec.masked)
    if env.rig:
        yield from _sizes(Trainer(config, interface, 1))
        return
    if not origin.sole:
        yield "Seeds", _seeds(found)
    with open_simulation(_learning_at_once(config), origin, found) as simulation:
        if isinstance(simulation.copies, Workers):
            yield "Workers", f"{len(simulation.copies.spares)} processes step the copies"
        yield from _random_play(simulation)
        yield from _sizes(simulation.trainer)
        yield "Time", _time(simulation)


def _seeds(found: Findings) -> str:
    advice = (
        "so runs will not repeat and a resume starts new episodes.\n"
        "In reset, call super().reset(seed=seed), and draw from self.np_random."
    )
    if not found.repeats:
        return f"it ignores its seed: the same seed gave different steps, {advice}"
    if found.remembers:
        return f"it ignores its seed, or keeps state from one episode to the next, {advice}"
    if not found.varies:
        return "two seeds gave the same first steps: it is not random, or it ignores its seed"
    return "the same seed gives the same steps"


def _learning_at_once(config: Config) -> Config:
    """The same work for each step, but with no random start, and no turns to wait through."""
    changes: Table = {"random_steps": 0, "steps_per_update": config.training.update_spacing}
    changes |= {"collect_steps_per_iteration": 0}
    changes |= {"gradient_updates_per_iteration": None, "train_collect_ratio": 1}
    return resolve(config.table(), {"training": changes})


def _random_play(simulation: Simulation) -> Iterator[tuple[str, str]]:
    env = simulation.copies.spares[0]
    policy = RandomPolicy(simulation.interface, simulation.config.env.action_repeat)
    outcomes: list[Outcome] = []
    started, seconds = time.perf_counter(), 0.0
    while seconds < _SECONDS and len(outcomes) < _MOST_EPISODES:
        outcomes.append(play(env, policy, len(outcomes), _LONGEST_EPISODE))
        seconds = time.perf_counter() - started
    summary, count = summarise(outcomes), len(outcomes)
    terminated = sum(each.terminated for each in outcomes)
    unended = int(summary.get("episodes_cut", 0))
    ends = f"of {count}, {terminated} terminated and {count - terminated - unended} were truncated"
    if unended:
        ends += f"; {unended} had not ended after {_LONGEST_EPISODE:,} steps"
    limit = f"time limit {time_limit(env) or 'not declared'}"
    yield "Episodes", f"{ends}; mean length {summary['length_mean']:,.0f}; {limit}"
    yield "Random policy", f"return {summary['return_mean']:,.2f} ± {summary['return_std']:,.2f}"
    speed = summary["length_mean"] * count / seconds
    yield "Simulator", f"{speed:,.0f} steps a second, the random policy included"


def _sizes(trainer: Trainer) -> Iterator[tuple[str, str]]:
    state = sum(array.nbytes for array in trainer.learner.state().values())
    weights = sum(array.nbytes for array in trainer.learner.weights().values())
    steps_kept = trainer.replay_bytes // trainer.step_bytes
    latents = steps_kept * trainer.replay.latent_bytes
    yield "Model", f"{trainer.learner.parameter_count:,} parameters"
    yield "Memory", f"{decimal(trainer.replay_bytes)} for a replay of {steps_kept:,} agent steps"
    yield "Disk", f"about {decimal(trainer.replay_bytes + latents + state + 2 * weights)}"


def _time(simulation: Simulation) -> str:
    while simulation.updates < 2:  # The first ones compile.
        simulation.advance()
    steps, updates, started = simulation.steps, simulation.updates, time.perf_counter()
    while time.perf_counter() - started < _SECONDS or simulation.updates == updates:
        simulation.advance()
    speed = (simulation.steps - steps) / (time.perf_counter() - started)
    settings = simulation.config.training
    by_steps = settings.steps / speed / 60 if settings.steps else None
    minutes = min(limit for limit in (by_steps, settings.minutes) if limit)
    run = f"{speed * minutes * 60:,.0f} steps in {minutes:,.1f} minutes"
    return f"training at {speed:,.0f} steps a second: about {run}"
