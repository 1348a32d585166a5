"""Acting, simulating and learning: the part of training that lives in memory."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext

import numpy as np
import psutil
from rich.filesize import decimal

from minidreamer.agent import Learner
from minidreamer.common.errors import UserError
from minidreamer.common.spec import Spec, Steps
from minidreamer.compiler import DeviceError
from minidreamer.config import Config
from minidreamer.envs import Collector, Env, Interface
from minidreamer.envs.spaces import Floats
from minidreamer.replay import Replay, step_bytes
from minidreamer.training.checkpoint import Checkpoint
from minidreamer.training.search import Search


def make_learner(config: Config, spec: Spec, device: str) -> Learner:
    try:
        return Learner(spec, config.world, config.behavior, config.training.seed, device)
    except DeviceError as error:
        raise UserError(str(error)) from error


class Trainer:
    """Between iterations, every step so far is in the replay and the next action is chosen."""

    def __init__(
        self, config: Config, envs: list[Env], spare_env: Env, interface: Interface
    ) -> None:
        self.config = config
        self.spare_env = spare_env  # for evaluation
        self.interface = interface
        if config.needs_body and not interface.spec.anatomy:
            self.interface = self.interface.with_anatomy(spare_env)
        spec = self.interface.spec
        self.learner = make_learner(config, spec, config.training.device)
        self.step_bytes = step_bytes(config.replay, spec, self.learner.latent_size)
        self.views = 1 + config.replay.mirror  # stored for each step
        self.replay_bytes = self._require_memory()
        self.replay = Replay(config.replay, spec, self.learner.latent_size, len(envs) * self.views)
        self._rng = np.random.default_rng(config.training.seed)
        self.collector = Collector(envs, self.interface, config.env, self._rng)
        actor_seed = int(self._rng.integers(2**24))
        self._actor = self.learner.actor(count=len(envs), seed=actor_seed, explore=True)
        self._actors = {"actor": self._actor}
        if config.replay.mirror:
            self._actors["mirror"] = self.learner.actor(count=len(envs))
        self._search = Search(config.training.search_steps, self.interface, len(envs), self._rng)
        self._action = np.zeros((len(envs), spec.actions), np.float32)
        self._unlearned = 0.0  # agent steps that no update has been made for
        self._owed = 0.0  # updates of this turn that are still to make
        self._tracked = 0  # steps stored when the range of their rewards was last taken
        self.updates = 0
        self.metrics: Mapping[str, float] = {}  # of the last update

    @property
    def _agent_steps(self) -> int:
        return self.replay.added // self.views

    def _require_memory(self) -> int:
        steps = None if self.config.data.path else self.config.training.steps
        limit = (steps or math.inf) / self.config.env.action_repeat * self.views
        needed = int(min(self.config.replay.capacity, limit)) * self.step_bytes
        free = psutil.virtual_memory().available
        if needed > free:
            raise UserError(
                f"The replay would need {decimal(needed)} of memory, and {decimal(free)} is free. "
                f"Set replay.capacity below {free // self.step_bytes:,}."
            )
        return needed

    @property
    def settled(self) -> bool:
        """False in the middle of a turn: of its whole episodes, or of the updates that follow."""
        in_turns = self.config.training.collect_steps_per_iteration
        return not (in_turns and (self._unlearned or self._owed >= 1))

    def iterate(self) -> None:
        """Step every environment once, and make the updates that this earns."""
        settings, count = self.config.training, len(self._action)
        if settings.collect_steps_per_iteration:
            return self._go_on_with_turn()
        if self._agent_steps >= settings.random_steps and self.replay.ready:
            self._unlearned += count
        due, self._unlearned = divmod(self._unlearned, settings.steps_per_update)
        for _ in range(int(due) - 1):
            self.update()
        with self._updating() if due else nullcontext():
            steps = self.collector.step(self._action)
        self._take_in(steps, at_random=self._agent_steps < settings.random_steps)

    def _go_on_with_turn(self) -> None:
        """One update while any is owed, and otherwise one step of the environment."""
        settings = self.config.training
        if self._owed >= 1:
            self._owed -= 1
            return self.update()
        at_random = settings.random_steps > 0 and not self.updates
        steps = self.collector.step(self._action)
        self._take_in(steps, at_random)
        self._unlearned += 1 - float(steps.first[0])
        quota = settings.random_steps if at_random else settings.collect_steps_per_iteration
        # An episode that never ends must not hold up learning for ever.
        wait = 0 if self.collector.between_episodes else settings.eval_length
        if self._unlearned >= quota + wait and self.replay.ready:
            earned = self._unlearned * settings.train_collect_ratio
            self._owed += settings.gradient_updates_per_iteration or earned
            self._unlearned = 0

    def _take_in(self, steps: Steps[Floats], at_random: bool) -> None:
        """Store the steps that were just collected, and choose the next actions."""
        seen, count = (steps.readings, steps.action, steps.first), len(self._action)
        if at_random:
            latent = self._actor.watch(*seen)
            self._action = self.interface.actions.random(count, self._rng)
        elif self._search.goes_on(self._agent_steps):
            latent = self._actor.watch(*seen)
            self._action = self._search.act(steps.action)
        else:
            self._action, latent = self._actor(*seen)
            if share := self.config.training.random_share:
                random = self._rng.random(count) < share
                self._action[random] = self.interface.actions.random(int(random.sum()), self._rng)
        self.store(steps, latent)

    def store(self, steps: Steps[Floats], latent: Floats) -> None:
        """One step [N, ...] of every stream."""
        if self.config.replay.mirror and (body := self.interface.spec.anatomy):
            image = steps._replace(
                readings=body.readings(steps.readings), action=body.actions(steps.action)
            )
            seen = self._actors["mirror"].watch(image.readings, image.action, image.first)
            steps = Steps(*map(np.concatenate, zip(steps, image, strict=True)))
            latent = np.concatenate([latent, seen])
        self.replay.add(steps, latent)

    def update(self) -> None:
        with self._updating():
            pass

    @contextmanager
    def _updating(self) -> Iterator[None]:
        """One update, which native threads work on while the body of the `with` runs."""
        if self.replay.added >= self._tracked + min(self._tracked, self.replay.capacity) // 50 + 1:
            self._track()
        batch = self.replay.sample(self._rng)
        pending = self.learner.start_update(batch)
        try:
            yield
        finally:
            latents, self.metrics = pending.result()
            self.replay.refresh(batch, latents)
            self.updates += 1

    def _track(self) -> None:
        """Look over all stored rewards. It is done seldom enough to cost the same at any size."""
        steps, bonus = self.replay.outcomes(actions=not self._search.found)
        self.learner.track(steps, bonus)
        self._search.look_at(steps)
        self._tracked = self.replay.added

    def state(self) -> Checkpoint:
        """All but the replay."""
        env_arrays, env_facts = self.collector.state()
        groups = {
            "learner": self.learner.state(),
            **{name: actor.state() for name, actor in self._actors.items()},
            "envs": env_arrays | {"next_action": self._action},
        }
        facts = {
            "envs": env_facts,
            "rng": self._rng.bit_generator.state,
            "unlearned": self._unlearned,
            "owed": self._owed,
            "tracked": self._tracked,
            "search": self._search.state(),
            "settled": self.settled,
            "updates": self.updates,
        }
        return Checkpoint(groups, facts)

    def load(self, state: Checkpoint) -> int:
        """Returns the number of episodes that could not be taken up where they were."""
        Interface.from_json(state.facts["interface"]).require_fit(self.spare_env)
        try:
            self.learner.load(state.groups["learner"])
        except ValueError as error:
            raise UserError(f"The checkpoint does not fit this agent: {error}") from error
        for name, actor in self._actors.items():
            actor.load(state.groups[name])
        self._search.load(state.facts["search"])
        self._action = state.groups["envs"]["next_action"]
        self._rng.bit_generator.state = state.facts["rng"]
        self._unlearned = state.facts["unlearned"]
        self._owed = state.facts["owed"]
        self._tracked = state.facts["tracked"]
        self.updates = state.facts["updates"]
        return self.collector.load(state.groups["envs"], state.facts["envs"])
