"""Which of the past a model looks at: how many rows, and which delayed actions."""

from typing import Any, NamedTuple

import numpy as np

from minidreamer.plant.record import Array, Past, Record

SAMPLE = 10_000  # rows that a regression is made on
_LONGEST_DELAY, _LONGEST_WINDOW, _MOST_FEATURES = 200, 24, 384
_ROWS_PER_FEATURE = 50
_LEAST_VARIANCE = 0.02  # of a pattern of standardised actions


class Layout(NamedTuple):
    readings: int
    actions: int
    window: int  # rows of readings from which the state is told
    delays: list[int]  # for each action, the steps for which it does nothing

    @property
    def width(self) -> int:
        """The rows of the past that matter."""
        return self.window + max(self.delays)

    @property
    def inputs(self) -> int:
        return self.actions + int(np.count_nonzero(self.delays))

    @property
    def features(self) -> int:
        return len(self.ages())

    def flatten(self, past: Past) -> Array:
        """[B, F]: the window of readings, and then each action as far back as it can show there."""
        parts = [past.readings[:, -self.window :].reshape(len(past.known), -1)]
        for action, delay in enumerate(self.delays):
            parts.append(past.actions[:, past.readings.shape[1] - self.window - delay :, action])
        return np.concatenate(parts, 1)

    def ages(self) -> Any:
        """[F], how many rows back each feature lies."""
        ages = [np.arange(self.window)[::-1].repeat(self.readings)]
        return np.concatenate(ages + [np.arange(self.window + d - 1, 0, -1) for d in self.delays])

    def sieve(self, features: Any) -> Any:
        """[F, F], which removes the patterns of past actions that these features [N, F] lack.

        A log of smooth actions says nothing about rough ones, such as a controller may take. Left
        in, they would meet large weights that only cancel on smooth ones.
        """
        start, sieve = self.window * self.readings, np.eye(self.features)
        actions = np.float64(features[:, start:])
        variances, patterns = np.linalg.eigh(actions.T @ actions / len(actions))
        shown = patterns[:, variances > _LEAST_VARIANCE]
        sieve[start:, start:] = shown @ shown.T
        return sieve

    def waiting(self, features: Array) -> Array:
        """[B, F] -> [B, D], the actions that have yet to take effect, each kind oldest first."""
        sizes = [self.window + delay - 1 for delay in self.delays]
        ends = self.window * self.readings + np.cumsum(sizes)
        return np.hstack(
            [features[:, end - d : end] for end, d in zip(ends, self.delays, strict=True)]
        )

    def drive(self, waiting: Array, actions: Array) -> tuple[Array, Array]:
        """Coming actions [H, B, A] as inputs [H, B, I], and what is waiting after them.

        An action with a delay goes in twice: at once, and late.
        """
        inputs, left, start = [actions], [waiting[:, :0]], 0
        for action, delay in enumerate(self.delays):
            if delay:
                line = np.concatenate([waiting[:, start : start + delay].T, actions[..., action]])
                inputs.append(line[:-delay, :, None])
                left.append(line[-delay:].T)
                start += delay
        return np.concatenate(inputs, -1), np.hstack(left)


def regress(inputs: Any, targets: Any, ridge: float = 1e-8) -> Any:
    """Least squares in float64: [N, I] and [N, O] -> [I, O]."""
    inputs = np.asarray(inputs, np.float64)
    gram = inputs.T @ inputs + ridge * len(inputs) * np.eye(inputs.shape[1])
    return np.linalg.solve(gram, inputs.T @ targets)


def choose_layout(record: Record) -> Layout:
    """For a record of standardised columns."""
    readings, actions = record.readings.shape[1], record.actions.shape[1]
    room = min(_MOST_FEATURES, max(len(record) // _ROWS_PER_FEATURE, 12)) // (readings + actions)
    window = max(min(_LONGEST_WINDOW, room, record.reach // 4), min(2, record.reach))
    delays = [dead_time(record, action, min(window, 8)) for action in range(actions)]
    for action in np.argsort(delays):  # Past the room for them, the longest are left to the states.
        delays[action] *= sum(d for d in delays if d <= delays[action]) <= _MOST_FEATURES
    layout = Layout(readings, actions, window, delays)
    return layout._replace(window=1) if _tells_all(record, layout) else layout


def dead_time(record: Record, action: int, window: int) -> int:
    """The steps for which an action adds nothing to a linear prediction, before it clearly does."""
    longest = min(_LONGEST_DELAY, len(record) // 20, record.reach // 3)
    if longest < max(window, 3):
        return 0
    moments = record.moments(longest, 1, SAMPLE // 2)
    own = record.actions[moments[:, None] + np.arange(-longest, 1), action]
    recent = moments[:, None] - np.arange(window)
    others = record.readings[recent], np.delete(record.actions[recent], action, 2)
    known: list[Any] = [np.ones((len(own), 1)), *(x.reshape(len(own), -1) for x in others), own]
    inputs, targets = np.hstack(known), np.float64(record.readings[moments + 1])
    if (free := len(inputs) - inputs.shape[1]) < inputs.shape[1]:
        return 0
    # Row i of `gains` is what column i explains beyond those before it.
    factor = np.linalg.cholesky(inputs.T @ inputs + 1e-7 * len(inputs) * np.eye(inputs.shape[1]))
    if factor[-1, -1] ** 2 < 0.01 * len(inputs):  # So smooth an action hides when it takes effect.
        return 0
    gains = np.square(np.linalg.solve(factor, inputs.T @ targets))
    left = np.maximum(np.square(targets).sum(0) - gains.sum(0), 1e-9 * len(inputs))
    evidence = (gains[::-1][: longest + 1] / left * free).max(1)  # χ² with one degree, by delay
    delay = int((evidence > max(20, evidence.max() / 20)).argmax())
    return delay if delay > 1 and evidence.max() > 50 else 0


def _tells_all(record: Record, layout: Layout) -> bool:
    """Whether one row fixes the next, by a regression on random features."""
    moments = record.moments(max(layout.delays), 1, SAMPLE // 2)
    late = [record.actions[moments - delay, action] for action, delay in enumerate(layout.delays)]
    now = np.column_stack([record.readings[moments], record.actions[moments], *late])
    rng, count = np.random.default_rng(0), min(200, len(moments) // 8)
    mixed = now @ rng.normal(0, 0.7 / np.sqrt(now.shape[1]), (now.shape[1], count))
    inputs = np.column_stack([now, np.tanh(mixed + rng.normal(size=count)), np.ones(len(now))])
    change = record.readings[moments + 1] - record.readings[moments]
    half = len(moments) // 2
    missed = inputs[half:] @ regress(inputs[:half], change[:half]) - change[half:]
    return bool(half) and bool((abs(missed).mean(0) <= 0.03 * abs(change).mean(0) + 1e-5).all())
