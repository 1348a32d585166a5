"""Steps from environments that wait for the agent, so that a seeded run repeats exactly."""

import threading
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from typing import Any

from minidreamer.agent import Learner
from minidreamer.compiler.cpu.pool import thread_count
from minidreamer.envs import Collector, EnvFailure
from minidreamer.envs.copies import Copies
from minidreamer.envs.exits import exits_as_failures
from minidreamer.envs.workers import Cost, Workers
from minidreamer.trained import Policy
from minidreamer.training.checkpoint import Arrays, Checkpoint
from minidreamer.training.evaluation import Outcome, Player, RandomPolicy, play, summarise
from minidreamer.training.explorer import Explorer
from minidreamer.training.lanes import Lanes
from minidreamer.training.progress import say
from minidreamer.training.source import AgentSource, Check, Judgement
from minidreamer.training.trainer import Trainer, make_learner

# Above the seeds that `evaluate` starts from, so that `best` is not judged on what chose it.
EVALUATION_SEED = 2**23
_MOST_FAILURES = 3  # of evaluation episodes in a row


class Simulation(AgentSource):
    """Between calls, every step so far is with the trainer and the next action is chosen."""

    def __init__(self, trainer: Trainer, copies: Copies, cost: Cost) -> None:
        config, interface = trainer.config, trainer.interface
        self._collector = Collector(copies, interface, config.env, trainer.rng)
        super().__init__(trainer, config.env.id)
        self.tally = self._collector.tally
        self.copies, self._cost, self._settings = copies, cost, config.training
        share = config.training.random_share
        self._explorer = Explorer(trainer.learner, interface, copies.count, share, trainer.rng)
        busy = len(copies.spares) * cost.busy / (cost.wall or 1)
        self._fills_cores = isinstance(copies, Workers) and busy > thread_count() - 0.5
        self._lanes = Lanes(copies.count)
        self._policies = self._policies_of(trainer.learner)
        self._unlearned = 0.0  # agent steps that no update has been made for
        self._owed = 0.0  # updates of this turn that are still to make

    @property
    def settled(self) -> bool:
        """False in the middle of a turn: of its whole episodes, or of the updates that follow."""
        in_turns = self._settings.collect_steps_per_iteration
        return not (in_turns and (self._unlearned or self._owed >= 1))

    def advance(self) -> None:
        trainer, settings = self.trainer, self._settings
        if trainer.is_warming_up:
            trainer.update()
        elif settings.collect_steps_per_iteration:
            self._go_on_with_turn()
        else:
            self._unlearned += self.copies.count * trainer.can_learn
            due, self._unlearned = divmod(self._unlearned, settings.steps_per_update)
            self._step(int(due), at_random=trainer.agent_steps < settings.random_steps)

    def _step(self, updates: int, at_random: bool) -> None:
        """Workers that wait step during all the updates, and local copies during the last."""
        trainer, collector = self.trainer, self._collector
        while updates and self._fills_cores:  # Threads that share a core hold each other up.
            trainer.update()
            updates -= 1
        collector.begin(self._explorer.action)
        for _ in range(updates - 1):
            trainer.update()
        with trainer.updating() if updates else nullcontext():
            steps, endings = collector.finish()
        latent = self._explorer.see(steps, trainer.manner(at_random))
        for row in self._lanes.line_up(steps, latent, endings):
            trainer.store(*row)

    def _go_on_with_turn(self) -> None:
        """One update while any is owed, and otherwise one step of the environment."""
        trainer, settings = self.trainer, self._settings
        if self._owed >= 1:
            self._owed -= 1
            return trainer.update()
        at_random, before = settings.random_steps > 0 and not trainer.updates, self.steps
        self._step(0, at_random)
        self._unlearned += self.steps > before
        quota = settings.random_steps if at_random else settings.collect_steps_per_iteration
        # An episode that never ends must not hold up learning for ever.
        wait = 0 if self._collector.between_episodes else settings.eval_length
        if self._unlearned >= quota + wait and trainer.replay.ready:
            earned = self._unlearned * settings.train_collect_ratio
            self._owed += settings.gradient_updates_per_iteration or earned
            self._unlearned = 0

    def judge(self, check: Check) -> Judgement:
        summary = self._play(self._policies, check)
        judgement = Judgement.of(summary, self.trainer.learner.weights(), self.updates)
        if self.copies.lends:  # A vector environment steps all of its copies to play one.
            judgement = judgement._replace(steps=judgement.steps * self.copies.count)
        return self.with_held_out(judgement)

    def judge_again(self, weights: Arrays, check: Check) -> float:
        trainer = self.trainer
        learner = make_learner(trainer.config, trainer.interface.spec, self._settings.device)
        learner.load_weights(weights)
        return self._play(self._policies_of(learner), check)["return_mean"]

    def chance(self, check: Check) -> tuple[float, float]:
        interface, repeat = self.trainer.interface, self.trainer.config.env.action_repeat
        summary = self._play(lambda slot, seed: RandomPolicy(interface, repeat, seed), check)
        return summary["return_mean"], summary["return_std"]

    def _policies_of(self, learner: Learner) -> Callable[[int, int], Player]:
        interface, repeat = self.trainer.interface, self.trainer.config.env.action_repeat
        in_slot = cache(lambda slot: Policy(learner, interface, repeat, 0, explore=False))
        return lambda slot, seed: in_slot(slot)

    def _play(self, policy_for: Callable[[int, int], Player], check: Check) -> dict[str, float]:
        """An episode in which the environment fails gives way to the next seed's."""
        settings, turn = self._settings, threading.Lock()
        self._collector.is_disturbed = self.copies.lends

        def attempt(slot: int, seed: int) -> Outcome | EnvFailure:
            with turn:
                policy = _Interruptible(policy_for(slot, seed), check, turn)
            try:
                with exits_as_failures():
                    return play(self.copies.spares[slot], policy, seed, settings.eval_length)
            except EnvFailure as error:
                return error

        outcomes: list[Outcome] = []
        failures = in_a_row = 0
        while missing := settings.eval_episodes - len(outcomes):
            seed = EVALUATION_SEED + len(outcomes) + failures
            for result in self.copies.on_spares(attempt, range(seed, seed + missing)):
                if isinstance(result, Outcome):
                    outcomes.append(result)
                    in_a_row = 0
                    continue
                failures, in_a_row = failures + 1, in_a_row + 1
                if in_a_row == _MOST_FAILURES:
                    raise result
                say(f"{result}\nPlaying another seed in its place.")
        return summarise(outcomes) | ({"episodes_failed": failures} if failures else {})

    def state(self) -> Checkpoint:
        state, (arrays, envs), explorer = super().state(), self._collector.state(), self._explorer
        arrays["next_action"] = explorer.action
        state.groups.update(actor=explorer.actor.state(), envs=arrays)
        state.facts.update(envs=envs, unlearned=self._unlearned, owed=self._owed)
        state.facts.update(holds=explorer.holds.tolist(), cost=self._cost)
        return state

    def load(self, state: Checkpoint) -> None:
        super().load(state)
        groups, facts = state
        self._explorer.actor.load(groups["actor"])
        self._explorer.action = groups["envs"]["next_action"]
        self._explorer.holds[:] = facts["holds"]
        self._unlearned, self._owed = facts["unlearned"], facts["owed"]
        if lost := self._collector.load(groups["envs"], facts["envs"]):
            say(f"Starting {lost} episodes afresh: they cannot be played back from their seeds.")


class _Interruptible:
    """A policy that gives up at a signal, since an episode may be long. One decides at a time."""

    def __init__(self, policy: Player, check: Check, turn: threading.Lock) -> None:
        self._policy, self._check, self._turn = policy, check, turn
        self.takes_mask = policy.takes_mask

    def reset(self) -> None:
        self._policy.reset()

    def __call__(self, observation: Any, mask: Any = None) -> Any:
        self._check()
        with self._turn:
            return self._policy(observation, mask)
