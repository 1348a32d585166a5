"""Acting in the caller's process, while a child of it learns and saves."""

import gc
import math
import threading
import time
from collections import deque
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from minidreamer.common.errors import UserError
from minidreamer.common.processes import Child, Outbox
from minidreamer.compiler.cpu.pool import thread_count
from minidreamer.config import Config
from minidreamer.envs import Interface, calls, masks
from minidreamer.envs.copies import Arrival, numbers_in
from minidreamer.envs.spaces import Floats
from minidreamer.rigs.cores import acting_core, stay_on
from minidreamer.rigs.decider import Decider
from minidreamer.rigs.feed import learn
from minidreamer.rigs.messages import Farewell, Guidance, Ready, Report
from minidreamer.rigs.rhythm import Rhythm
from minidreamer.training.explorer import Manner
from minidreamer.training.loop import Callback
from minidreamer.training.progress import say
from minidreamer.training.run import Run


class Pilot:
    """Give it each observation of one plant, and it returns the action to take."""

    def __init__(
        self, run: Run, config: Config, interface: Interface, callback: Callback | None
    ) -> None:
        """Nothing is written until `begin`."""
        self._settings, self._repeat = config.training, config.env.action_repeat
        self._interface, self._callback = interface, callback
        self.takes_mask = interface.spec.masked
        self.slowest = 0.0  # seconds that a decision has taken
        self._news = threading.Condition()
        self._weights = deque[Floats](maxlen=1)
        self._guidance = Guidance(Manner.RANDOM, -1, False, 0, False)
        self.failure: BaseException | None = None
        self._is_content = self._is_leaving = self._is_running = self._is_examined = False
        self._reported = self._evaluation = self._to_examine = self._length = self._longest = 0
        self._rhythm = Rhythm(config.training.real_time)
        self._has_waited = config.training.real_time is False
        self._wants_mask = config.env.mask and bool(interface.spec.discrete)
        self._returned = 0.0  # when the caller last got an action
        self._held: Arrival | None = None  # an action's simulator steps so far
        self._listener: threading.Thread | None = None
        self._core, self._undo = acting_core(), ExitStack()
        work = partial(learn, run.path, config, interface.to_json(), self._core)
        threads = max(1, thread_count() - (self._settings.real_time is not False))
        self._child = Child(work, {"MINIDREAMER_THREADS": str(threads)})
        try:
            self._decider = Decider(config, interface)
            if not isinstance(ready := self._child.receive(), Ready):
                raise ready or self._death()
        except BaseException:
            self._child.close(0)
            raise
        self.steps = ready.steps
        self._decider.seed(self._settings.seed, ready.stored)
        self.rng = self._decider.rng

    def begin(self) -> None:
        self._outbox = Outbox(self._child)
        self._listener = self._child.listen(self._hear)
        self._outbox.put(self._decider.names)
        gc.collect()
        gc.freeze()  # A full collection of what is here by now takes longer than a control period.
        self._undo.callback(gc.unfreeze)
        self._await_updates()

    @property
    def done(self) -> bool:
        """Whether a limit or the target is reached, or the callback has said so."""
        limit = self._settings.steps or math.inf
        return self.steps >= limit or self._guidance.is_over or self._is_content

    def reset(
        self, observation: Any, *, mask: Any = None, info: Mapping[str, Any] | None = None
    ) -> Any:
        """Begin an episode, and return its first action."""
        started, self._is_running = time.perf_counter(), False
        arrival = Arrival(self._read(observation, mask, info or {}))
        if self._held:
            self._decide(self._held._replace(ended=True), started)
        return self._decide(arrival, started)

    def step(
        self,
        observation: Any,
        reward: float,
        terminated: bool = False,
        truncated: bool = False,
        info: Mapping[str, Any] | None = None,
        *,
        mask: Any = None,
    ) -> Any:
        """Take in what the last action led to, and return the next. At an end, it is the same."""
        started, info = time.perf_counter(), info or {}
        if not self._is_running:
            raise UserError("No episode is under way. Begin one with reset(observation).")
        self._is_running = False  # If this step is refused, the next would not follow the last.
        self.steps, self._length = self.steps + 1, self._length + 1
        self._rhythm.add(started - self._returned)
        if self._rhythm.began_fast:  # Only then, since whatever a tied thread starts is tied too.
            stay_on(self._core, self._undo)
        readings = self._read(observation, mask, info)
        held = self._held or Arrival(readings)
        paid, ends = calls.as_reward(reward), (bool(terminated), bool(terminated or truncated))
        arrival = Arrival(readings, held.paid + paid, held.length + 1, *ends, numbers_in(info))
        if arrival.ended or arrival.length == self._repeat or self._is_forbidden(readings):
            return self._decide(arrival, started)
        self._held, self._is_running, self._returned = arrival, True, time.perf_counter()
        return self._command

    def _read(self, observation: Any, mask: Any, info: Mapping[str, Any]) -> Floats:
        given = info.get(masks.KEY) if mask is None and self._wants_mask else mask
        if given is not None and not self.takes_mask:
            raise UserError(
                "This run began with no action mask. Give online() masked=True, or let a rig's "
                "reset return the mask too."
            )
        return self._interface.observations.encode_finite(observation, given)

    def _is_forbidden(self, readings: Floats) -> bool:
        mask = self._interface.mask_in(readings[None])
        return mask is not None and self._interface.actions.forbidden(self._decider.action, mask)[0]

    def _decide(self, arrival: Arrival, started: float) -> Any:
        if self.failure:
            raise self.failure
        if not self._rhythm.keeps_time:
            if not self._has_waited:
                say(
                    "Note: the plant steps too fast to be keeping real time, so its actions wait "
                    "for learning. If it cannot wait, set training.real_time=true."
                )
            self._has_waited = True
            self._await_updates()
            started = time.perf_counter()
        if self._weights:
            self._decider.load(self._weights.pop())
        if not arrival.length:
            self._begin_episode()
        manner = None if self._is_examined else self._guidance.manner
        steps, latent = self._decider.see(arrival, manner)
        if not arrival.ended:
            self._command = self._interface.actions.decode(self._decider.action)[0]
        self._held, self._is_running = None, not arrival.ended
        self._reported += 1
        self._returned = time.perf_counter()
        seconds = self._returned - started
        self.slowest = max(self.slowest, seconds)
        self._outbox.put(Report(arrival, steps, latent, self._is_examined, seconds))
        return self._command

    def _begin_episode(self) -> None:
        """Evaluate when that is due, and in the last episodes that fit within the limit."""
        guidance, count = self._guidance, self._settings.eval_episodes
        self._longest, self._length = max(self._longest, self._length), 0
        left = (self._settings.steps or math.inf) - self.steps
        is_last = self._longest <= left < (count + 1) * self._longest
        is_due = guidance.evaluation > self._evaluation or is_last
        if is_due and not self._to_examine and guidance.manner is not Manner.RANDOM:
            self._evaluation, self._to_examine = guidance.evaluation, count
        self._is_examined = self._to_examine > 0
        self._to_examine -= self._is_examined

    def _await_updates(self) -> None:
        def is_due() -> bool:
            guidance = self._guidance
            return bool(self.failure) or (guidance.is_idle and guidance.taken == self._reported)

        with self._news:
            while not self._news.wait_for(is_due, 1):  # On Windows no signal ends a longer wait.
                pass
        if self.failure:
            raise self.failure

    def _hear(self, message: Any) -> None:
        if isinstance(message, np.ndarray):
            self._weights.append(message)
        elif isinstance(message, Guidance):
            self._guidance = message
        elif isinstance(message, dict):
            try:
                self._is_content |= bool(self._callback and self._callback(message))
            except BaseException as error:
                self._callback, self.failure = None, error
        elif message or not self._is_leaving or self._child.has_failed():
            self.failure = self.failure or message or self._death()
        with self._news:
            self._news.notify_all()

    def _death(self) -> UserError:
        return UserError(f"The learning process {self._child.describe_end()}.")

    def leave(self, is_early: bool) -> None:
        """Take no more steps. The learner begins to save the run."""
        if self._listener and not self._is_leaving:
            if self._held and not self.failure:  # Its steps count.
                self._decide(self._held, time.perf_counter())
            self._is_leaving, self._is_running = True, False
            self._outbox.put(Farewell(is_early))
            self._undo.close()

    def close(self) -> None:
        """Wait until the run is saved."""
        self.leave(is_early=False)
        listener, self._listener = self._listener, None
        try:
            if listener:
                self._outbox.close()
                listener.join()
        finally:
            self._child.close(0)
        if listener and self._reported:
            say(f"The slowest decision took {1000 * self.slowest:.2f} ms.")
        if listener and self.failure:
            raise self.failure
