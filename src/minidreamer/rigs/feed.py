"""The learning process: steps come as they are taken, and weights go back."""

from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np

from minidreamer.common import credentials
from minidreamer.common.processes import Channel, Outbox
from minidreamer.config import Config
from minidreamer.envs import Interface
from minidreamer.envs.tally import Play
from minidreamer.rigs.cores import give_way
from minidreamer.rigs.messages import Farewell, Guidance, Ready, Report
from minidreamer.training.checkpoint import Arrays, Checkpoint
from minidreamer.training.evaluation import Outcome, success_in, summarise
from minidreamer.training.opening import loop_for
from minidreamer.training.progress import say
from minidreamer.training.run import Run
from minidreamer.training.signals import Interrupted
from minidreamer.training.source import AgentSource, Check, Judgement
from minidreamer.training.trainer import Trainer

_IDLE_SECONDS = 0.25  # between looks at the clock, while no step comes


def learn(
    path: Path, config: Config, interface: dict[str, Any], core: int | None, channel: Channel
) -> None:
    """Go on with the run at `path`, or begin it. `core` is left to the acting thread."""
    if config.training.real_time is not False:
        give_way(core)
    credentials.remember(config.env.args)
    run = Run(path)
    trainer = Trainer(config, Interface.from_json(interface), 1)
    with run.explaining(), closing(Outbox(channel)) as outbox, ExitStack() as stack:
        feed = Feed(trainer, outbox, lambda: stack.enter_context(run.writing()))
        loop = loop_for(run, feed, run.read("latest", config) if run.has_begun else None)
        trainer.compile()
        outbox.put(Ready(feed.steps, trainer.replay.added))
        if isinstance(names := channel.receive(), list):
            feed.connect(channel, names)
            loop.train(lambda: None, outbox.put)


class Feed(AgentSource):
    """Updates that there is no time for are owed, and made when the steps pause."""

    def __init__(self, trainer: Trainer, outbox: Outbox, take_lock: Callable[[], object]) -> None:
        super().__init__(trainer, trainer.config.env.id or "your own loop")
        self._outbox, self._take_lock = outbox, take_lock
        self._settings = trainer.config.training
        self._inbox = SimpleQueue[Report | Farewell | None]()
        self._episode = Play(ended=True)
        self._taken = self._evaluation = 0
        self._earned = self._made = 0.0  # updates
        self._is_over = self._was_due = False
        self._guidance: Guidance | None = None  # the last that was sent
        self._sent = -1  # the updates behind the weights that were last sent
        self._examined: tuple[Arrays, int] | None = None  # weights, and the updates behind them
        self._outcomes: list[Outcome] = []
        self._judgement: Judgement | None = None

    def connect(self, channel: Channel, names: list[str]) -> None:
        variables = self.trainer.learner.networks.variables()
        self._shared = [variables[name] for name in names]
        channel.listen(self._inbox.put)

    def advance(self) -> None:
        if self.trainer.is_warming_up:
            return self.trainer.update()
        is_idle = self._made + 1 > self._earned
        if is_idle or self._outbox.empty():
            self._guide(is_idle)
        if not is_idle:
            self.trainer.update()
            self._made += 1
        with suppress(Empty):
            self._take(self._inbox.get(is_idle, _IDLE_SECONDS))
            while not (self.is_exhausted or self._judgement):
                self._take(self._inbox.get_nowait())

    def _guide(self, is_idle: bool) -> None:
        trainer = self.trainer
        manner = trainer.manner(trainer.agent_steps < self._settings.random_steps)
        guidance = Guidance(manner, self._taken, is_idle, self._evaluation, self._is_over)
        if guidance != self._guidance:
            if not self._examined:
                self._send_weights()
            self._outbox.put(guidance)
            self._guidance = guidance

    def _send_weights(self) -> None:
        if self._sent != self.trainer.updates:
            self._outbox.put(np.concatenate([x.numpy().ravel() for x in self._shared]))
            self._sent = self.trainer.updates

    def _take(self, message: Report | Farewell | None) -> None:
        if not isinstance(message, Report):
            return self._end(message)
        arrival, steps, latent, is_examined, seconds = message
        if arrival.length:
            self.tally.add(self._episode, arrival)
            self.tally.note("train/reward_mean", arrival.paid / arrival.length)
        else:
            self._begin_episode(is_examined)
        self.tally.peak("slowest_decision_ms", 1000 * seconds)
        self._earned += self.trainer.can_learn / self._settings.update_spacing
        self._taken += 1
        self.trainer.store(steps, latent)
        if arrival.ended:
            self._end_episode(arrival.terminated, success_in(arrival.numbers))

    def _begin_episode(self, is_examined: bool) -> None:
        if self._episode.actions and not self._episode.ended:  # The user's loop has cut it.
            self.tally.finish(self._episode)
            self._end_episode(False, None)
        self._episode = Play()
        if is_examined and not self._examined:
            self._send_weights()
            self._examined = self.trainer.learner.weights(), self.trainer.updates
        elif not is_examined:
            self._conclude()

    def _end_episode(self, terminated: bool, success: bool | None) -> None:
        if self._examined:
            score, length = self._episode.score, self._episode.length
            self._outcomes.append(Outcome(score, length, terminated, not terminated, success, None))
            if len(self._outcomes) == self._settings.eval_episodes:
                self._conclude()

    def _conclude(self) -> None:
        if self._examined and self._outcomes:
            self._judgement = Judgement.of(summarise(self._outcomes), *self._examined)
        self._examined, self._outcomes = None, []

    def _end(self, farewell: Farewell | None) -> None:
        self.is_exhausted = True
        if farewell is None:  # The acting process was killed, and its hold on the run with it.
            self._take_lock()
        if farewell is None or farewell.is_early:
            raise Interrupted
        self._conclude()
        if self._made + 1 < self._earned / 2:
            say(
                f"Note: there was time for {self._made:,.0f} of {self._earned:,.0f} updates. If "
                "the plant can wait for its actions, set training.real_time=false."
            )

    def can_judge(self, is_due: bool) -> bool:
        self._evaluation += is_due and not self._was_due
        self._was_due = is_due and not self._judgement
        return self._judgement is not None

    def judge(self, check: Check) -> Judgement | None:
        judgement, self._judgement = self._judgement, None
        return judgement and self.with_held_out(judgement)

    def stop(self) -> bool:
        self._is_over = True
        return False

    def load(self, state: Checkpoint) -> None:
        super().load(state)
        self.tally.steps = state.facts["steps"]
