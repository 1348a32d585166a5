"""The learner inside a loop of the user's own."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import gymnasium

from minidreamer.common.errors import UserError
from minidreamer.config import nest, resolve
from minidreamer.envs import Interface
from minidreamer.envs.spaces import Space, with_spaces
from minidreamer.rigs.pilot import Pilot
from minidreamer.training.configuring import configure, given
from minidreamer.training.loop import Callback
from minidreamer.training.opening import require_no_body
from minidreamer.training.own_parts import require_trusted_parts
from minidreamer.training.run import Run
from minidreamer.training.starting import inherited_interface


@contextmanager
def online(
    observation_space: Space,
    action_space: Space,
    *,
    out: str | Path | None = None,
    masked: bool = False,
    preset: str | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    steps: int | str | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    device: str | None = None,
    data: str | Path | None = None,
    start_from: str | Path | None = None,
    callback: Callback | None = None,
    trust: bool = False,
) -> Iterator[Pilot]:
    """A learner to call at each step: `reset(observation)` and `step(...)` return the action.

    It goes on with the run in `out`, if there is one, and saves it however the block is left.
    `masked` says that those calls will get a `mask=`. The rest is as for `train`, but that a limit
    only sets the learner's `done`.
    """
    for space in (observation_space, action_space):
        if not isinstance(space, gymnasium.Space):
            raise UserError(
                f"Give Gymnasium spaces, such as spaces.Box(-1, 1, (3,)), not {space!r}."
            )
    plant = with_spaces(observation_space, action_space)
    training: dict[str, Any] = {"steps": steps, "minutes": minutes, "seed": seed, "device": device}
    run = Run(Path(out)) if out else Run.unused("online")
    # Not `with`, since an OSError of the user's loop is no failure to write.
    holding = ExitStack()
    try:
        if run.config_path.exists():
            run.require_resumable()
            require_trusted_parts(run.config(), run.path, trust)
            holding.enter_context(run.writing())
            resolved = resolve(run.config().table(), nest(settings or {}), given(**training))
            if not resolved.env.rig:
                raise UserError(
                    f"{run.path} is no rig's run. Give it as start_from=, with a new out=."
                )
        else:
            run.require_empty()
            resolved = configure(
                "",
                preset,
                config,
                settings,
                data=data,
                start_from=start_from,
                rig=True,
                trust=trust,
                origin=lambda config: Interface.fitted(plant, (), config.env, masked),
                **training,
            )
        if run.has_begun:
            interface = Interface.from_json(run.latest_facts(resolved)["interface"])
        else:
            interface = Interface.fitted(plant, (), resolved.env, masked)
            interface = inherited_interface(resolved, interface)
        interface.require_fit(plant)
        require_no_body(resolved, interface)
        with closing(Pilot(run, resolved, interface, callback)) as pilot:
            if not run.config_path.exists():
                holding.enter_context(run.writing())
                run.require_empty()
                run.adopt(resolved)
            with run.explaining():
                run.write_config(resolved)
            pilot.begin()
            yield pilot
    finally:
        holding.close()
