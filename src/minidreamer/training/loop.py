"""The training loop: iterate, and now and then evaluate, log and save."""

import math
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict
from typing import Any

import numpy as np

from minidreamer.common.errors import UserError
from minidreamer.envs import EnvFailure
from minidreamer.envs.exits import exits_as_failures
from minidreamer.training import checkpoint
from minidreamer.training.checkpoint import Arrays, Checkpoint
from minidreamer.training.limits import fraction_done, meets_target
from minidreamer.training.logs import Logs, Row
from minidreamer.training.progress import Display, say
from minidreamer.training.rollback import Guard
from minidreamer.training.run import Run, shareable
from minidreamer.training.signals import Interrupted, Stuck
from minidreamer.training.skips import NotLearning, Skips
from minidreamer.training.source import Check, Source

type Callback = Callable[[Row], object]  # A true result stops the run.


class Loop:
    """Whatever can change the weights is timed in steps, not seconds, so that runs repeat."""

    def __init__(self, run: Run, source: Source) -> None:
        self._run, self._source, self._settings = run, source, source.config.training
        self._seconds = 0.0
        self._log_size = 0
        self._evaluated_at = 0.0
        self._evaluation_steps = 0.0  # the cost of the last evaluation
        self._best_score = -math.inf  # of the `best` checkpoint
        self._inherited: Checkpoint | None = None  # a `best` that was judged before this resume
        self._judged: tuple[int, float] | None = None  # the updates and the score when evaluated
        self._is_content = False  # with the target return, or as the callback says
        self._failure: Exception | None = None  # of the callback
        self._skips = Skips()
        self._guard: Guard | None = None
        self._guarded: Arrays = {}

    @property
    def _steps(self) -> int:
        return self._source.steps

    def load(self, state: Checkpoint) -> None:
        """Go on from the `latest` checkpoint."""
        with checkpoint.taking_in(self._run.checkpoint_path("latest")):
            facts = state.facts
            checkpoint.require_like(
                facts, self._state().facts | {"config": None, "interface": None}
            )
            self._source.load(state)
            if replay := self._source.replay:
                self._run.load_replay(replay, facts)
            self._seconds = facts["seconds"]
            self._log_size = int(facts["log_size"])
            self._evaluated_at, self._evaluation_steps = map(float, facts["evaluation"])
            self._guard = Guard(**facts["guard"]) if facts["guard"] else None
            self._guarded = state.groups.get("guarded", {})
            self._skips = Skips(**facts.get("skips", {}))
            if "score" in facts:
                self._judged = (self._source.updates, facts["score"])
        self._inherited = self._run.whole_best(self._source.config)
        if self._inherited:
            self._best_score = self._inherited.facts["score"]
        else:
            self._run.set_aside("best")

    def train(self, check: Check, callback: Callback | None = None) -> None:
        """Until a limit, a signal or a failure of the environment. Each leaves a checkpoint."""
        source, self._check, self._callback = self._source, check, callback
        start = f" from step {self._steps:,}" if self._steps else ""
        source.prepare(self._run)
        for note in source.interface.observations.notes():
            say(f"Note: {note}.")
        say(f"Training on {source.name} in {self._run.path}{start}: {source.describe()}.")
        self._logs = Logs(self._run.metrics_path, self._log_size, self._steps)
        self._logged = (self._steps, self._seconds)
        self._started = time.monotonic() - self._seconds
        resume = f"Go on with: {self._run.resume_command}"
        with closing(self._logs), Display() as display:
            if not self._run.checkpoint_path("latest").exists():
                self._save(exact=False)
            try:
                with exits_as_failures():
                    self._advance(display)
                    self._require_learning()
                    if not (self._failure or (self._is_judged and self._is_content)):
                        self._evaluate(guarded=bool(self._budgets_due()))
            except (Interrupted, Stuck) as stop:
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
        if self._failure:
            raise self._failure

    def _verdict(self) -> str:
        if not self._source.updates:
            return "Nothing was learned: the run ended within training.random_steps."
        if self._best_score == -math.inf:
            return "No whole episode was left to evaluate it on."
        return self._source.verdict(self._best_score)

    @property
    def _is_judged(self) -> bool:
        return self._judged is not None and self._judged[0] == self._source.updates

    def _is_over(self) -> bool:
        source = self._source
        # The limit on steps waits for the end of a turn.
        done = fraction_done(self._settings, self._steps * source.settled, self._seconds)
        return source.is_exhausted or ((done >= 1 or self._is_content) and source.stop())

    def _is_evaluation_due(self) -> bool:
        settings, scores = self._settings, self._source.tally.scores
        spacing = max(settings.eval_every, self._evaluation_steps / settings.eval_share)
        if scores and meets_target(settings, scores[-1]):  # Then it may take half of all steps.
            spacing = max(1, self._evaluation_steps)
        is_due = self._steps >= self._evaluated_at + spacing and self._source.updates > 0
        return (is_due and self._source.settled) or bool(self._budgets_due())

    def _advance(self, display: Display) -> None:
        settings = self._settings
        saved = self._seconds
        shown = (self._steps, self._seconds)
        while not self._is_over():
            self._check()
            if self._source.can_judge(self._is_evaluation_due()):
                self._evaluate(guarded=True)
                if self._is_content and self._is_over():
                    return
            self._source.advance()
            if self._skips.is_due(self._source.updates):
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
        self._skips.require_few(self._source.updates)

    def _count_skips(self) -> None:
        self._skips.skipped = int(self._source.metrics.get("skipped", self._skips.skipped))

    def _budgets_due(self) -> list[int]:
        budgets = self._settings.budgets if self._source.settled else ()
        return [budget for budget in budgets if self._evaluated_at < budget <= self._steps]

    def _show(self, display: Display, speed: float) -> None:
        settings = self._settings
        if settings.collect_steps_per_iteration:  # A turn's updates take no steps.
            speed = self._steps / self._seconds
        by_steps = ((settings.steps or math.inf) - self._steps) / max(speed, 1e-3)
        by_time = (settings.minutes or math.inf) * 60 - self._seconds
        done = fraction_done(settings, self._steps, self._seconds)
        left = max(0, min(by_steps, by_time))
        score = self._source.tally.recent_score
        display.show(self._steps, self._source.score_name, score, speed, done, left)

    def _evaluate(self, guarded: bool) -> None:
        """The closing evaluation is not `guarded`, so that stopping changes nothing to come."""
        settings, source = self._settings, self._source
        self._log()
        if self._inherited:
            self._judge_anew(self._inherited)
        if guarded and self._guard is None and (chance := source.chance(self._check)):
            self._guard = Guard(*chance)
        if not (judgement := source.judge(self._check)):
            return
        score, row, weights, updates, steps = judgement
        self._judged = (updates, score)
        self._is_content |= meets_target(settings, score)
        if score >= self._best_score:
            self._best_score, facts = score, self._facts() | {"score": score, "updates": updates}
            best = Checkpoint({"learner": weights}, facts)
            checkpoint.write(self._run.checkpoint_path("best"), best)
        snapshots = [{"budget": budget} for budget in self._budgets_due()]
        if guarded:
            self._evaluated_at, self._evaluation_steps = self._steps, steps
        if guarded and self._guard:
            match self._guard.judge(score, settings.rollback_fraction, settings.rollback_patience):
                case "keep":
                    self._guarded = weights
                case "restore":
                    source.restore(self._guarded)
                    self._judged = (self._source.updates, self._guard.best)
                    row["rollback"] = 1
                    say(f"Rolled back from a return of {score:,.2f} to {self._guard.best:,.2f}.")
        for snapshot in snapshots or [{}]:
            self._write(row | snapshot)

    def _judge_anew(self, best: Checkpoint) -> None:
        """The environment may have changed in any way while the run was stopped."""
        path, self._inherited = self._run.checkpoint_path("best"), None
        with checkpoint.taking_in(path):
            score = self._source.judge_again(best.groups["learner"], self._check)
        if score is None:
            return
        if score != self._best_score:
            say(f"The best weights scored {self._best_score:,.2f} before, and {score:,.2f} now.")
            # Saved first, so that no kill leaves the old scores in the guard alone.
            self._guard, self._judged = None, None
            self._save(exact=False)
        facts = best.facts | {"config": shareable(self._source.config), "score": score}
        checkpoint.write(path, best._replace(facts=facts))
        self._best_score = score

    def _log(self) -> None:
        steps, seconds = self._logged
        if (self._steps == steps and self._source.settled) or self._seconds == seconds:
            return
        row = {"steps_per_second": (self._steps - steps) / (self._seconds - seconds)}
        row |= self._source.tally.report()
        self._write(row | {name: float(value) for name, value in self._source.metrics.items()})
        self._logged = (self._steps, self._seconds)

    def _write(self, row: dict[str, float]) -> None:
        clocks = {"minutes": self._seconds / 60, "updates": self._source.updates}
        written = self._logs.write(self._steps, clocks | row)
        try:
            self._is_content |= bool(self._callback and self._callback(written))
        except Exception as error:  # It is raised once the run is saved.
            self._callback, self._failure, self._is_content = None, error, True

    def _facts(self) -> dict[str, Any]:
        return {
            "config": shareable(self._source.config),
            "interface": self._source.interface.to_json(),
            "steps": self._steps,
            "seconds": self._seconds,
            "updates": self._source.updates,
        }

    def _state(self) -> Checkpoint:
        self._count_skips()
        groups, facts = self._source.state()
        facts.update(
            self._facts(),
            exhausted=self._source.is_exhausted,
            settled=self._source.settled,
            judged=self._is_judged,
            skips=asdict(self._skips),
            evaluation=(self._evaluated_at, self._evaluation_steps),
            guard=self._guard and asdict(self._guard),
        )
        if self._judged and self._is_judged:
            facts["score"] = self._judged[1]
        return Checkpoint(groups | {"guarded": self._guarded}, facts)

    def _save(self, exact: bool) -> None:
        self._log()
        state = self._state()
        if any(np.isnan(array).any() for array in state.groups["learner"].values()):
            raise UserError(
                f"The agent's weights hold NaN at step {self._steps:,}, so they were not saved. "
                "Train again with lower learning rates."
            )
        state.facts["log_size"] = self._logs.size()
        self._run.save(state, self._source.replay, exact)
