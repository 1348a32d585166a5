"""The training loop: iterate, and now and then evaluate, log and save."""

import math
import time
from collections import deque
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from rich.filesize import decimal

from minidreamer.common.errors import UserError
from minidreamer.envs import EnvFailure
from minidreamer.envs.exits import exits_as_failures
from minidreamer.trained import Policy
from minidreamer.training import checkpoint
from minidreamer.training.checkpoint import Arrays, Checkpoint
from minidreamer.training.evaluation import Outcome, Player, RandomPolicy, play, summarise
from minidreamer.training.held_out import held_out_metrics
from minidreamer.training.limits import fraction_done
from minidreamer.training.logs import Logs
from minidreamer.training.progress import Display, say
from minidreamer.training.rollback import Guard
from minidreamer.training.run import Run, shareable
from minidreamer.training.signals import Stuck, deferred_signals
from minidreamer.training.skips import NotLearning, Skips
from minidreamer.training.trainer import Trainer, make_learner

# Above the seeds that `evaluate` starts from, so that `best` is not judged on what chose it.
EVALUATION_SEED = 2**23
_MOST_FAILURES = 3  # of evaluation episodes in a row


class _Interrupted(BaseException):
    """A signal came. Raised only where the run can be saved."""


class _Interruptible:
    """A policy that gives up at a signal, since an episode may be long."""

    def __init__(self, policy: Player, signals: list[int]) -> None:
        self._policy, self._signals = policy, signals

    def reset(self) -> None:
        self._policy.reset()

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if self._signals:
            raise _Interrupted
        return self._policy(*arguments, **keywords)


class Loop:
    """Whatever can change the weights is timed in steps, not seconds, so that runs repeat."""

    _score_name = "return"

    def __init__(self, run: Run, trainer: Trainer) -> None:
        self._run = run
        self._trainer = trainer
        self._settings = trainer.config.training
        self._repeat = trainer.config.env.action_repeat
        self._policy = Policy(trainer.learner, trainer.interface, self._repeat, 0, explore=False)
        self._seconds = 0.0
        self._log_size = 0
        self._scores: deque[float] = deque(maxlen=20)
        self._evaluated_at = 0.0
        self._evaluation_steps = 0.0  # the cost of the last evaluation
        self._best_score = -math.inf  # of the `best` checkpoint
        self._inherited: Checkpoint | None = None  # a `best` that was judged before this resume
        self._judged: tuple[int, float] | None = None  # the updates and the score when evaluated
        self._skips = Skips()
        self._guard: Guard | None = None
        self._guarded: Arrays = {}

    @property
    def _steps(self) -> int:
        return self._trainer.collector.steps

    def load(self, state: Checkpoint) -> None:
        """Go on from the `latest` checkpoint."""
        with checkpoint.taking_in(self._run.checkpoint_path("latest")):
            facts = state.facts
            fresh = self._trainer.state().facts | {"skips": asdict(self._skips)}
            checkpoint.require_like(facts, fresh)
            if lost := self._trainer.load(state):
                say(
                    f"Starting {lost} episodes afresh: they cannot be played back from their seeds."
                )
            self._run.load_replay(self._trainer.replay, facts)
            self._seconds = facts["seconds"]
            self._log_size = int(facts["log_size"])
            self._evaluated_at, self._evaluation_steps = map(float, facts["evaluation"])
            self._guard = Guard(**facts["guard"]) if facts["guard"] else None
            self._guarded = state.groups.get("guarded", {})
            self._skips = Skips(**facts.get("skips", {}))
            if "score" in facts:
                self._judged = (self._trainer.updates, facts["score"])
        self._inherited = self._run.whole_best(self._trainer.config)
        if self._inherited:
            self._best_score = self._inherited.facts["score"]
        else:
            self._run.set_aside("best")

    def train(self) -> None:
        """Until a limit, a signal or a failure of the environment. Each leaves a checkpoint."""
        trainer = self._trainer
        config = trainer.config
        source = config.env.id if config.data.simulator else Path(config.data.path).name
        start = f" from step {self._steps:,}" if self._steps else ""
        for note in trainer.interface.observations.notes():
            say(f"Note: {note}.")
        say(
            f"Training on {source} in {self._run.path}{start}: "
            f"{trainer.learner.parameter_count:,} parameters, "
            f"replay of up to {decimal(trainer.replay_bytes)}."
        )
        self._logs = Logs(self._run.metrics_path, self._log_size, self._steps)
        self._logged = (self._steps, self._seconds)
        self._started = time.monotonic() - self._seconds
        resume = f"Go on with: minidreamer resume {self._run.path}"
        with deferred_signals() as self._signals, closing(self._logs), Display() as display:
            if not self._run.checkpoint_path("latest").exists():
                self._save(exact=False)
            try:
                with exits_as_failures():
                    self._advance(display)
                    self._require_learning()
                    self._evaluate(guarded=bool(self._budgets_due()))
            except (_Interrupted, Stuck) as stop:
                if isinstance(stop, Stuck):
                    say("The environment did not answer, so its last step is dropped.")
                self._save(exact=True)
                say(f"Stopped and saved at step {self._steps:,}. {resume}")
            except NotLearning as error:
                self._save(exact=True)
                raise NotLearning(f"Stopped at step {self._steps:,}: {error}") from None
            except EnvFailure as error:
                self._save(exact=True)
                raise EnvFailure(f"{error}\nSaved at step {self._steps:,}. {resume}") from error
            else:
                self._save(exact=True)
                say(f"Finished at step {self._steps:,}. {self._verdict()}")

    def _verdict(self) -> str:
        if not self._trainer.updates:
            return "Nothing was learned: the run ended within training.random_steps."
        return f"The best evaluation had a return of {self._best_score:,.2f}."

    def _advance(self, display: Display) -> None:
        settings = self._settings
        saved = self._seconds
        shown = (self._steps, self._seconds)
        # The limit on steps waits for the end of a turn.
        while fraction_done(settings, self._steps * self._trainer.settled, self._seconds) < 1:
            if self._signals:
                raise _Interrupted
            spacing = max(settings.eval_every, self._evaluation_steps / settings.eval_share)
            is_due = self._steps >= self._evaluated_at + spacing and self._trainer.updates
            if (is_due and self._trainer.settled) or self._budgets_due():
                self._evaluate(guarded=True)
            self._iterate()
            if self._skips.is_due(self._trainer.updates):
                self._require_learning()
            self._seconds = time.monotonic() - self._started
            if self._seconds >= self._logged[1] + settings.log_seconds:
                self._log()
            if self._seconds >= shown[1] + display.period:
                self._show(display, speed=(self._steps - shown[0]) / (self._seconds - shown[1]))
                shown = (self._steps, self._seconds)
            if self._seconds >= saved + settings.save_seconds:
                self._save(exact=False)
                saved = time.monotonic() - self._started

    def _require_learning(self) -> None:
        self._count_skips()
        self._skips.require_few(self._trainer.updates)

    def _count_skips(self) -> None:
        self._skips.skipped = int(self._trainer.metrics.get("skipped", self._skips.skipped))

    def _budgets_due(self) -> list[int]:
        budgets = self._settings.budgets if self._trainer.settled else ()
        return [budget for budget in budgets if self._evaluated_at < budget <= self._steps]

    def _iterate(self) -> None:
        trainer, data = self._trainer, self._trainer.config.data
        if data.path and trainer.updates < data.updates:
            trainer.update()
        else:
            trainer.iterate()

    def _show(self, display: Display, speed: float) -> None:
        settings = self._settings
        if settings.collect_steps_per_iteration:  # A turn's updates take no steps.
            speed = self._steps / self._seconds
        by_steps = ((settings.steps or math.inf) - self._steps) / max(speed, 1e-3)
        by_time = (settings.minutes or math.inf) * 60 - self._seconds
        score = fmean(self._scores) if self._scores else math.nan
        done = fraction_done(settings, self._steps, self._seconds)
        left = max(0, min(by_steps, by_time))
        display.show(self._steps, self._score_name, score, speed, done, left)

    def _evaluate(self, guarded: bool) -> None:
        """The closing evaluation is not `guarded`, so that stopping changes nothing to come."""
        settings, learner = self._settings, self._trainer.learner
        self._log()
        if self._inherited:
            self._judge_anew(self._inherited)
        if guarded and self._guard is None:
            random = self._play(RandomPolicy(self._trainer.interface, self._repeat))
            self._guard = Guard(random["return_mean"], random["return_std"])
        summary = self._play(self._policy)
        score = summary["return_mean"]
        row = {f"eval/{name}": value for name, value in summary.items()}
        if self._trainer.config.replay.held_out:
            row |= held_out_metrics(learner, self._trainer.replay)
        self._keep_if_best(score)
        snapshots = [{"budget": budget} for budget in self._budgets_due()]
        if guarded and self._guard:
            self._evaluated_at = self._steps
            self._evaluation_steps = summary["length_mean"] * summary["episodes"]
            match self._guard.judge(score, settings.rollback_fraction, settings.rollback_patience):
                case "keep":
                    self._guarded = learner.weights()
                case "restore":
                    learner.load_weights(self._guarded)
                    self._judged = (self._trainer.updates, self._guard.best)
                    row["rollback"] = 1
                    say(f"Rolled back from a return of {score:,.2f} to {self._guard.best:,.2f}.")
        for snapshot in snapshots or [{}]:
            self._write(row | snapshot)

    def _judge_anew(self, best: Checkpoint) -> None:
        """The environment may have changed in any way while the run was stopped."""
        trainer, path = self._trainer, self._run.checkpoint_path("best")
        learner = make_learner(trainer.config, trainer.interface.spec, self._settings.device)
        with checkpoint.taking_in(path):
            learner.load_weights(best.groups["learner"])
        policy = Policy(learner, trainer.interface, self._repeat, 0, explore=False)
        score = self._play(policy)["return_mean"]
        if score != self._best_score:
            say(f"The best weights scored {self._best_score:,.2f} before, and {score:,.2f} now.")
            # Saved first, so that no kill leaves the old scores in the guard alone.
            self._guard, self._judged = None, None
            self._save(exact=False)
        facts = best.facts | {"config": shareable(trainer.config), "score": score}
        checkpoint.write(path, best._replace(facts=facts))
        self._inherited, self._best_score = None, score

    def _keep_if_best(self, score: float) -> None:
        self._judged = (self._trainer.updates, score)
        if score >= self._best_score:
            self._best_score = score
            weights, facts = self._trainer.learner.weights(), self._facts() | {"score": score}
            best = Checkpoint({"learner": weights}, facts)
            checkpoint.write(self._run.checkpoint_path("best"), best)

    def _play(self, policy: Player) -> dict[str, float]:
        """An episode in which the environment fails gives way to the next seed's."""
        settings, env = self._settings, self._trainer.spare_env
        policy = _Interruptible(policy, self._signals)
        outcomes: list[Outcome] = []
        seed, failures_in_a_row = EVALUATION_SEED, 0
        while len(outcomes) < settings.eval_episodes:
            try:
                with exits_as_failures():
                    outcomes.append(play(env, policy, seed, settings.eval_length))
                failures_in_a_row = 0
            except EnvFailure as error:
                failures_in_a_row += 1
                if failures_in_a_row == _MOST_FAILURES:
                    raise
                say(f"{error}\nPlaying another seed in its place.")
            seed += 1
        failed = seed - EVALUATION_SEED - len(outcomes)
        return summarise(outcomes) | ({"episodes_failed": failed} if failed else {})

    def _log(self) -> None:
        steps, seconds = self._logged
        if (self._steps == steps and self._trainer.settled) or self._seconds == seconds:
            return
        row = {"steps_per_second": (self._steps - steps) / (self._seconds - seconds)}
        if finished := self._trainer.collector.finished:
            scores = [episode.score for episode in finished]
            row["train/episodes"] = len(finished)
            row["train/return_mean"] = fmean(scores)
            row["train/length_mean"] = fmean(episode.length for episode in finished)
            self._scores.extend(scores)
            finished.clear()
        self._write(row | {name: float(value) for name, value in self._trainer.metrics.items()})
        self._logged = (self._steps, self._seconds)

    def _write(self, row: dict[str, float]) -> None:
        clocks = {"minutes": self._seconds / 60, "updates": self._trainer.updates}
        self._logs.write(self._steps, clocks | row)

    def _facts(self) -> dict[str, Any]:
        return {
            "config": shareable(self._trainer.config),
            "interface": self._trainer.interface.to_json(),
            "steps": self._steps,
            "seconds": self._seconds,
            "updates": self._trainer.updates,
        }

    def _save(self, exact: bool) -> None:
        self._log()
        state = self._trainer.state()
        if any(np.isnan(array).any() for array in state.groups["learner"].values()):
            raise UserError(
                f"The agent's weights hold NaN at step {self._steps:,}, so they were not saved. "
                "Train again with lower learning rates."
            )
        state.groups["guarded"] = self._guarded
        self._count_skips()
        if self._judged and self._judged[0] == self._trainer.updates:
            state.facts["score"] = self._judged[1]
        state.facts.update(
            self._facts(),
            judged="score" in state.facts,
            skips=asdict(self._skips),
            log_size=self._logs.size(),
            evaluation=(self._evaluated_at, self._evaluation_steps),
            guard=self._guard and asdict(self._guard),
        )
        self._run.save(state, self._trainer.replay, exact)
