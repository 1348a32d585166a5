"""Training on an environment of which there is one instance."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

from minidreamer.config import Config
from minidreamer.envs import Env, EnvFailure, calls, masks
from minidreamer.envs.collector import TRAINING_SEEDS
from minidreamer.envs.origin import Origin
from minidreamer.rigs.pilot import Pilot
from minidreamer.training.checkpoint import Checkpoint
from minidreamer.training.loop import Callback
from minidreamer.training.opening import findings_for
from minidreamer.training.run import Run
from minidreamer.training.signals import Interrupted, Stuck, deferred_signals


@contextmanager
def open_rig(
    run: Run, config: Config, origin: Origin, state: Checkpoint | None, callback: Callback | None
) -> Iterator[Callable[[], None]]:
    """As `open_training`."""
    interface = findings_for(config, origin, state).interface
    with origin.open(config.env) as env:
        interface.require_fit(env)
        with closing(Pilot(run, config, interface, callback)) as pilot:
            yield partial(_train, pilot, env, origin)


def _train(pilot: Pilot, env: Env, origin: Origin) -> None:
    pilot.begin()
    with deferred_signals() as check:
        is_early = True
        try:
            _drive(pilot, env, check)
            is_early = False
        except Interrupted, Stuck:
            pass
        finally:
            pilot.leave(is_early)
            try:
                origin.close()  # at once, since its last action may still be in force
            finally:
                pilot.close()


def _drive(pilot: Pilot, env: Env, check: Callable[[], None]) -> None:
    mask_in = masks.reader(env) if pilot.takes_mask else lambda info: None
    action: Any = None
    ended = True
    while not pilot.done:
        check()
        try:
            if ended:
                observation, info = calls.reset(env, int(pilot.rng.integers(*TRAINING_SEEDS)))
                action, ended = pilot.reset(observation, mask=mask_in(info)), False
            else:
                *_, terminated, truncated, info = result = calls.step(env, action)
                action, ended = pilot.step(*result, mask=mask_in(info)), terminated or truncated
        except Exception as error:
            if error is pilot.failure:
                raise
            raise EnvFailure.raised(f"The rig failed after step {pilot.steps:,}", error) from error
