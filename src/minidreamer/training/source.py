"""Whatever supplies steps, as the training loop sees it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import NamedTuple, Self

from rich.filesize import decimal

from minidreamer.config import Config
from minidreamer.envs import Interface
from minidreamer.envs.tally import Tally
from minidreamer.replay import Replay
from minidreamer.training.checkpoint import Arrays, Checkpoint
from minidreamer.training.held_out import held_out_metrics
from minidreamer.training.run import Run
from minidreamer.training.trainer import Trainer

type Check = Callable[[], None]  # raises if the run is to stop now


class Judgement(NamedTuple):
    score: float  # More is better.
    row: dict[str, float]  # for the log
    weights: Arrays
    updates: int  # that had made those weights
    steps: float = 0.0  # what it cost

    @classmethod
    def of(cls, summary: dict[str, float], weights: Arrays, updates: int) -> Self:
        """Of episodes that were played."""
        row = {f"eval/{name}": value for name, value in summary.items()}
        steps = summary["length_mean"] * summary["episodes"]
        return cls(summary["return_mean"], row, weights, updates, steps)


class Source(ABC):
    """It takes steps, has them learned from, and judges what was learned."""

    score_name = "return"
    is_exhausted = False  # No more steps will come.
    replay: Replay | None = None

    def __init__(self, config: Config, interface: Interface, name: str) -> None:
        self.config, self.interface, self.name, self.tally = config, interface, name, Tally()

    @property
    def steps(self) -> int:
        return self.tally.steps

    @property
    @abstractmethod
    def updates(self) -> int: ...

    @property
    @abstractmethod
    def metrics(self) -> Mapping[str, float]:
        """Of the last update."""

    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    def advance(self) -> None:
        """Do a little: take steps, update, or both."""

    @abstractmethod
    def judge(self, check: Check) -> Judgement | None: ...

    @abstractmethod
    def state(self) -> Checkpoint:
        """All but the replay, with the weights in the group "learner"."""

    @abstractmethod
    def load(self, state: Checkpoint) -> None: ...

    @property
    def settled(self) -> bool:
        """False while a limit on steps, or an evaluation, has to wait."""
        return True

    def can_judge(self, is_due: bool) -> bool:
        return is_due

    def judge_again(self, weights: Arrays, check: Check) -> float | None:
        """The score that older weights get now, unless that would take dear steps."""
        return None

    def chance(self, check: Check) -> tuple[float, float] | None:
        """The mean and deviation of a random policy's score. Without it nothing is restored."""
        return None

    def restore(self, weights: Arrays) -> None:
        raise NotImplementedError

    def stop(self) -> bool:
        """Whether it has stopped. If not, it will be exhausted when it has."""
        return True

    def prepare(self, run: Run) -> None:  # noqa: B027
        """Write what the run needs beside its checkpoints."""

    def verdict(self, best: float) -> str:
        return f"The best evaluation had a return of {best:,.2f}."


class AgentSource(Source):
    """One that feeds an agent's trainer."""

    def __init__(self, trainer: Trainer, name: str) -> None:
        super().__init__(trainer.config, trainer.interface, name)
        self.trainer, self.replay = trainer, trainer.replay

    @property
    def updates(self) -> int:
        return self.trainer.updates

    @property
    def metrics(self) -> Mapping[str, float]:
        return self.trainer.metrics

    def describe(self) -> str:
        parameters, size = self.trainer.learner.parameter_count, self.trainer.replay_bytes
        return f"{parameters:,} parameters, replay of up to {decimal(size)}"

    def restore(self, weights: Arrays) -> None:
        self.trainer.learner.load_weights(weights)

    def with_held_out(self, judgement: Judgement) -> Judgement:
        if self.config.replay.held_out:
            judgement.row.update(held_out_metrics(self.trainer.learner, self.trainer.replay))
        return judgement

    def state(self) -> Checkpoint:
        return self.trainer.state()

    def load(self, state: Checkpoint) -> None:
        self.trainer.load(state)
