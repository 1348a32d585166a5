"""Putting a run together: its environments tried, its source of steps chosen, its state loaded."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from pickle import PicklingError

from minidreamer.common.errors import UserError
from minidreamer.compiler.cpu.pool import thread_count
from minidreamer.config import Config
from minidreamer.envs import Env, Interface
from minidreamer.envs.contract import Findings, examine, interface_of, require_alike
from minidreamer.envs.copies import Copies
from minidreamer.envs.origin import Origin
from minidreamer.envs.vector import Vector
from minidreamer.envs.vector_copies import VectorCopies
from minidreamer.envs.workers import Cost, Workers, workers_for
from minidreamer.training.checkpoint import Checkpoint, taking_in
from minidreamer.training.logged import SAMPLED_EPISODES, fill, fitted_to, logged_source, read_for
from minidreamer.training.loop import Callback, Loop
from minidreamer.training.progress import say
from minidreamer.training.run import Run
from minidreamer.training.signals import deferred_signals
from minidreamer.training.simulation import Simulation
from minidreamer.training.source import AgentSource, Source
from minidreamer.training.starting import inherited_interface, load_start, rehearsal
from minidreamer.training.stored_steps import read_log
from minidreamer.training.trainer import Trainer

SHARED = "since its copies drive one simulator"


def interface_for(config: Config, origin: Origin) -> Interface:
    """How a new run with these settings will read its observations."""
    if config.data.simulator:
        return interface_of(config.env, origin)
    return fitted_to(read_for(config, origin, SAMPLED_EPISODES), config)


def findings_for(config: Config, origin: Origin, state: Checkpoint | None) -> Findings:
    """The environment is tried, unless the run has begun."""
    if state:
        found = Findings(Interface.from_json(state.facts["interface"]))
        if config.env.rig:
            return found
        with taking_in(Path("The run's latest checkpoint")):
            cost = Cost(*map(float, state.facts["cost"]))
            return found._replace(shares_state=state.facts["envs"]["lends"], cost=cost)
    found = examine(config.env, origin)
    interface = inherited_interface(config, found.interface)
    if origin.sole:
        require_no_body(config, interface)
    return found._replace(interface=interface)


def require_no_body(config: Config, interface: Interface) -> None:
    if config.needs_body and not interface.spec.anatomy:
        raise UserError(
            "replay.mirror and an encoder of limbs probe a spare copy of a MuJoCo body, and there "
            "is none. Set replay.mirror=false and world.encoder=flat."
        )


@contextmanager
def open_simulation(config: Config, origin: Origin, found: Findings) -> Iterator[Simulation]:
    """Its environments are closed on the way out."""
    with ExitStack() as stack:
        spare, interface = stack.enter_context(origin.open(config.env)), found.interface
        interface.require_fit(spare)
        if config.needs_body and not interface.spec.anatomy:
            interface = interface.with_anatomy(spare)
        count = 1 if found.shares_state and not origin.sole else config.env.count
        trainer = Trainer(config, interface, count)
        copies = _copies(config, origin, found._replace(interface=interface), spare, stack)
        yield Simulation(trainer, copies, found.cost)


def _copies(
    config: Config, origin: Origin, found: Findings, spare: Env, stack: ExitStack
) -> Copies:
    settings, interface = config.env, found.interface
    if isinstance(spare, Vector) and spare.count == settings.count:
        return VectorCopies(spare, interface)
    if isinstance(spare, Vector):
        raise UserError(f"This run has {settings.count} copies, and its vector has {spare.count}.")
    if found.shares_state:
        say(f"Note: one copy of {settings.id} both trains and evaluates, {SHARED}.")
        return Copies([spare], spare, interface, settings.action_repeat)
    steps, seed = config.training.steps or math.inf, config.training.seed
    if processes := workers_for(settings, found.cost, steps, thread_count()):
        try:
            with ExitStack() as trial:
                workers = Workers(settings, origin.factory, spare, interface, processes, seed)
                trial.callback(workers.close)
                require_alike(spare, workers.spares[0], settings, interface)
                stack.push(trial.pop_all())
                return workers
        except (UserError, PicklingError, TypeError) as error:
            if settings.workers:
                raise UserError(f"The copies cannot run in env.workers: {error}") from error
            say(f"Note: the copies take turns, as they cannot run in other processes: {error}")
    envs = [stack.enter_context(origin.open(settings)) for _ in range(settings.count)]
    return Copies(envs, spare, interface, settings.action_repeat)


def loop_for(run: Run, source: Source, state: Checkpoint | None) -> Loop:
    """At `state`, or else at the run's start, with what it inherits."""
    loop, config = Loop(run, source), source.config
    if state:
        loop.load(state)
    elif isinstance(source, AgentSource):
        if config.training.start_from:
            load_start(source.trainer)
        if config.data.path and config.data.simulator:
            fill(source.trainer, read_log(config))
        elif config.data.simulator and config.training.start_from and (old := rehearsal(config)):
            fill(source.trainer, old)
            source.trainer.rehearsed = source.trainer.replay.added
    return loop


@contextmanager
def open_training(
    run: Run, config: Config, origin: Origin, state: Checkpoint | None, callback: Callback | None
) -> Iterator[Callable[[], None]]:
    """Gives a function that trains. Until that is called, nothing is written."""

    def train() -> None:
        with deferred_signals() as check:
            loop.train(check, callback)

    with ExitStack() as stack:
        if config.data.simulator:
            found = findings_for(config, origin, state)
            source: Source = stack.enter_context(open_simulation(config, origin, found))
        else:
            source = logged_source(run, config, origin, state)
        loop = loop_for(run, source, state)
        yield train
