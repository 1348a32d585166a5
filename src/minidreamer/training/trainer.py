"""The learner with its replay: the part of training that is the same whatever supplies steps."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
from rich.filesize import decimal

from minidreamer.agent import Learner
from minidreamer.common.errors import UserError
from minidreamer.common.machine import free_memory
from minidreamer.common.spec import Spec, Steps
from minidreamer.compiler import DeviceError
from minidreamer.config import Config
from minidreamer.envs import Interface
from minidreamer.envs.spaces import Floats
from minidreamer.replay import Replay, step_bytes
from minidreamer.training import own_parts
from minidreamer.training.checkpoint import Checkpoint
from minidreamer.training.explorer import Manner
from minidreamer.training.search import has_signal


def make_learner(config: Config, spec: Spec, device: str) -> Learner:
    own_parts.put_on_path(config)
    try:
        return Learner(spec, config.world, config.behavior, config.training.seed, device)
    except DeviceError as error:
        raise UserError(str(error)) from error


class Trainer:
    def __init__(self, config: Config, interface: Interface, streams: int) -> None:
        self.config, self.interface, self.streams, spec = config, interface, streams, interface.spec
        self.learner = make_learner(config, spec, config.training.device)
        self.step_bytes = step_bytes(config.replay, spec, self.learner.latent_size)
        self.views = 1 + config.replay.mirror  # stored for each step
        self.replay_bytes = self._require_memory()
        self.replay = Replay(config.replay, spec, self.learner.latent_size, streams * self.views)
        self.rng = np.random.default_rng(config.training.seed)
        self._mirror = self.learner.actor(count=streams) if config.replay.mirror else None
        self._found = False  # whether the rewards have said anything about the state
        self._tracked = 0  # steps stored when the range of their rewards was last taken
        self.rehearsed = 0  # steps of another run, of which one is forgotten for each new one
        self.updates = 0
        self.metrics: Mapping[str, float] = {}  # of the last update

    @property
    def agent_steps(self) -> int:
        return (self.replay.added - self.rehearsed) // self.views

    @property
    def can_learn(self) -> bool:
        return self.agent_steps >= self.config.training.random_steps and self.replay.ready

    @property
    def is_warming_up(self) -> bool:
        """On logged steps, before the first one of its own."""
        return bool(self.config.data.path) and self.updates < self.config.data.updates

    @property
    def _searches(self) -> bool:
        return not self._found and self.agent_steps < self.config.training.search_steps

    def manner(self, at_random: bool) -> Manner:
        settings = self.config.training
        if at_random and not settings.start_from:
            return Manner.SEARCH if settings.hold_random else Manner.RANDOM
        return Manner.SEARCH if self._tracked and self._searches else Manner.ACTOR

    def _require_memory(self) -> int:
        steps = None if self.config.data.path else self.config.training.steps
        limit = (steps or math.inf) / self.config.env.action_repeat * self.views
        needed = int(min(self.config.replay.capacity, limit)) * self.step_bytes
        free = free_memory()
        if needed > free:
            raise UserError(
                f"The replay would need {decimal(needed)} of memory, and {decimal(free)} is free. "
                f"Set replay.capacity below {free // self.step_bytes:,}."
            )
        return needed

    def store(self, steps: Steps[Floats], latent: Floats) -> None:
        """One step [N, ...] of every stream."""
        if self._mirror and (body := self.interface.spec.anatomy):
            image = steps._replace(
                readings=body.readings(steps.readings), action=body.actions(steps.action)
            )
            seen = self._mirror.watch(image.readings, image.action, image.first)
            steps = Steps(*map(np.concatenate, zip(steps, image, strict=True)))
            latent = np.concatenate([latent, seen])
        self.replay.add(steps, latent)
        self.replay.forgotten = min(self.rehearsed, self.replay.added - self.rehearsed)

    def update(self) -> None:
        with self.updating():
            pass

    @contextmanager
    def updating(self) -> Iterator[None]:
        """One update, which native threads work on while the body of the `with` runs."""
        if self.replay.added >= self._tracked + min(self._tracked, self.replay.capacity) // 50 + 1:
            self._track()
        batch = self.replay.sample(self.rng)
        pending = self.learner.start_update(batch)
        try:
            yield
        finally:
            latents, self.metrics = pending.result()
            self.replay.refresh(batch, latents)
            self.updates += 1

    def compile(self) -> None:
        """Now, and not at the first update."""
        self.learner.update_program(self.replay.blank())

    def _track(self) -> None:
        """Look over all stored rewards. It is done seldom enough to cost the same at any size."""
        steps, bonus = self.replay.outcomes(actions=self._searches)
        self.learner.track(steps, bonus)
        if self._searches:
            self._found = has_signal(steps)
        self._tracked = self.replay.added

    def state(self) -> Checkpoint:
        """All but the replay."""
        groups = {"learner": self.learner.state()}
        if self._mirror:
            groups["mirror"] = self._mirror.state()
        facts = {
            "rng": self.rng.bit_generator.state,
            "updates": self.updates,
            "streams": self.streams,
            "tracked": self._tracked,
            "found": self._found,
            "rehearsed": (self.rehearsed, self.replay.forgotten),
        }
        return Checkpoint(groups, facts)

    def load(self, state: Checkpoint) -> None:
        try:
            self.learner.load(state.groups["learner"])
        except ValueError as error:
            raise UserError(f"The checkpoint does not fit this agent: {error}") from error
        if self._mirror:
            self._mirror.load(state.groups["mirror"])
        self.rng.bit_generator.state, self.updates = state.facts["rng"], state.facts["updates"]
        self._tracked, self._found = state.facts["tracked"], state.facts["found"]
        self.rehearsed, self.replay.forgotten = map(int, state.facts["rehearsed"])
