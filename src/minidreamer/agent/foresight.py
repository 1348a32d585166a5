"""The world model on arrays: the one way to see, imagine and predict outside of an update."""

import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from minidreamer.agent.algorithm import Chooser, Networks
from minidreamer.autograd import Generator, Noise, Tensor, full
from minidreamer.common.spec import Floats
from minidreamer.compiler import jit

_ROWS = (1, 16, 64, 256)  # Batches are padded to these, or cut, so that few programs are compiled.
_MOST_DECODED = 64  # since an image is large


class Future(NamedTuple):
    """What follows each of H actions."""

    latents: Floats  # [H, B, L]
    rewards: Floats  # [H, B], as dreams and plans are paid, but for bonuses
    continues: Floats  # [H, B], the chance that the episode goes on


class Foresight:
    """Time is the first axis, and a batch can have any size."""

    def __init__(self, networks: Networks, chooser: Chooser, device: str) -> None:
        self._world = world = networks.world
        self._generator = generator = Generator(0)
        self.members = world.rssm.members  # priors

        def each(function: Callable[..., Tensor], most: int = _ROWS[-1]) -> Callable[..., Floats]:
            by_rows = _by_rows(lambda *rows: [function(*rows)], device, most)
            return lambda *arrays: by_rows(*arrays)[0]

        self._see = each(functools.partial(networks.see, noise=None))
        self._choose = each(lambda latents: chooser(latents, None), _MOST_DECODED)
        self._likeliest = _by_rows(self._step, device)
        in_turn = functools.partial(_by_rows, device=device, multiple=self.members)
        self._apart = in_turn(lambda x, a: self._step(x, a, _Silence()))
        self._sampled = in_turn(lambda x, a: self._step(x, a, generator.next()))
        # These take latents [..., L] of steps that were seen or imagined.
        self.decode = each(world.decode, _MOST_DECODED)  # -> readings [..., R]
        self.rewards = each(world.rewards)  # -> [...], judged from the state alone
        self.continues = each(lambda latents: world.continues(latents).clip(0, 1))
        self._values = None
        if behavior := networks.behavior:
            self._values = each(lambda latents: behavior.critic.value(latents, behavior.actor))

    def observe(
        self, readings: Floats, actions: Floats, first: Floats, latents: Floats | None = None
    ) -> Floats:
        """Real steps [T, B, ...] -> their likeliest latents [T, B, L], going on from `latents`."""
        if latents is None:
            latents = np.zeros((first.shape[1], self._world.latent_size), np.float32)
        steps = zip(readings, actions, first, strict=True)
        return np.stack([latents := self._see(latents, *step) for step in steps])

    def imagine(
        self,
        latents: Floats,
        actions: Iterable[Floats],
        seed: int | None = None,
        *,
        apart: bool = False,
        drift: Floats | None = None,
    ) -> Future:
        """From latents [B, L] under actions [H, B, A]: the likeliest path, by all priors together.

        If `apart`, row i follows prior i % `members` alone. With a `seed` it does too, and is one
        sample. A `drift` [B, L] is added to the latents after each step.
        """
        step, steps = self._apart if apart else self._likeliest, []
        if seed is not None:
            self._generator.reseed(seed)
            step = self._sampled
        for action in actions:
            latents, *outcome = step(latents, action)
            latents = latents if drift is None else latents + drift
            steps.append((latents, *outcome))
        return Future(*map(np.stack, zip(*steps, strict=True)))

    def dream(self, latents: Floats, steps: int) -> Future:
        """From latents [B, L], with the policy acting on what it imagines."""
        futures = []
        for _ in range(steps):
            futures.append(self.imagine(latents, [self._choose(latents)]))
            latents = futures[-1].latents[0]
        return Future(*map(np.concatenate, zip(*futures, strict=True)))

    def predict(self, readings: Floats, actions: Floats) -> Future:
        """See readings [n + 1, B, R] as an episode's first, under actions [n + H, B, A]."""
        past, future = np.split(actions, [len(readings) - 1])
        first = np.zeros(readings.shape[:2], np.float32)
        first[0] = 1
        seen = self.observe(readings, np.pad(past, [(1, 0), (0, 0), (0, 0)]), first)
        return self.imagine(seen[-1], future)

    def spread(self, latents: Floats, actions: Floats, samples: int = 32) -> Floats:
        """The standard deviation [H, B, R] of the readings, over paths sampled from all priors."""
        paths = self.imagine(latents.repeat(samples, 0), actions.repeat(samples, 1), seed=0)
        by_start = paths.latents.reshape(len(actions), len(latents), samples, -1)
        return np.stack([self.decode(step).std(1, ddof=1) for step in by_start])

    def values(self, latents: Floats) -> Floats | None:
        """[..., L] -> [...], if the agent has a critic."""
        return self._values(latents) if self._values else None

    def _step(self, latents: Tensor, action: Tensor, noise: Noise | None = None) -> list[Tensor]:
        path, rewards = self._world.imagine(latents, lambda _: action, 1, noise)
        return [path[1], rewards[1], self._world.continues(path[1]).clip(0, 1)]


class _Silence(Noise):
    """Every draw is the middle one, so every sample is the likeliest."""

    def __init__(self) -> None:
        pass

    def uniform(self, shape: tuple[int, ...]) -> Tensor:
        return full(shape, 0.5)


def _by_rows(
    function: Callable[..., list[Tensor]], device: str, most: int = _ROWS[-1], multiple: int = 1
) -> Callable[..., list[Floats]]:
    """Compile a function of rows, the first of them latents [N, L], for any leading axes."""
    program = functools.cache(lambda *shapes: jit(function, device).program(*map(np.empty, shapes)))

    def run(*parts: Floats) -> list[Floats]:
        compiled = program(*[part.shape for part in parts])
        compiled.run(parts)
        return [compiled.output(number) for number in range(len(compiled.plan.outputs))]

    def call(*arrays: Floats) -> list[Floats]:
        leading = arrays[0].shape[:-1]
        rows = [x.reshape(-1, *x.shape[len(leading) :]) for x in arrays]
        count = len(rows[0])
        size = next(size for size in _ROWS if size >= min(count, most))
        size += -size % multiple
        if (size,) == leading:
            return run(*arrays)
        chunks = [np.resize(x, (-(-count // size), size, *x.shape[1:])) for x in rows]
        columns = zip(*map(run, *chunks, strict=True), strict=True)
        return [np.concatenate(x)[:count].reshape(leading + x[0].shape[1:]) for x in columns]

    return call
