"""What the acting process and the learning one tell each other."""

from typing import NamedTuple

from minidreamer.common.spec import Steps
from minidreamer.envs.copies import Arrival
from minidreamer.envs.spaces import Floats
from minidreamer.training.explorer import Manner


class Ready(NamedTuple):
    """The learner is compiled, and has written nothing. It awaits the names of weights to send."""

    steps: int  # of the run so far
    stored: int  # in its replay


class Guidance(NamedTuple):
    manner: Manner
    taken: int  # reports so far
    is_idle: bool  # Their updates are all made.
    evaluation: int  # goes up when one is due
    is_over: bool  # A limit or the target is reached.


class Report(NamedTuple):
    """One agent step."""

    arrival: Arrival
    steps: Steps[Floats]  # [1, ...]
    latent: Floats
    is_examined: bool  # Its episode is part of an evaluation.
    seconds: float  # that the decision took


class Farewell(NamedTuple):
    is_early: bool  # The run has not reached its end.
