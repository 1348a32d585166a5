"""Copies of a slow environment that step side by side, in processes of their own."""

import math
import os
import random
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from queue import SimpleQueue
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from minidreamer.common.processes import Channel, Child, in_background
from minidreamer.config import EnvSettings
from minidreamer.envs import calls, masks
from minidreamer.envs.copies import Arrival, Copies, Copy, Order, numbers_in
from minidreamer.envs.exits import Outside, exits_as_failures
from minidreamer.envs.interface import Interface
from minidreamer.envs.make import Env, EnvFactory, EnvFailure, close_quietly, make_env, portable

MOST_WORKERS = 32
_LEAST_STEP = 0.001  # seconds; a message there and back takes a tenth of it
_LEAST_SAVING = 3.0  # seconds; a worker takes about one to start
_PATIENCE = 10  # times the slowest answer so far, if that is longer than `env.timeout`
_CLOSING_SECONDS = 5.0
_TICK = 0.1  # seconds
_SPARE = -1  # the index of a worker's copy for evaluation


class Cost(NamedTuple):
    """Of one simulator step, in seconds."""

    wall: float = 0.0
    busy: float = 0.0  # for a core of this process


def workers_for(settings: EnvSettings, cost: Cost, steps: float, cores: int) -> int:
    """How many processes pay for so many more steps. With 0, the copies stay in this one."""
    if settings.workers is not None:
        return min(settings.workers, settings.count)
    if cost.wall * settings.action_repeat < _LEAST_STEP:
        return 0
    filling = round(cores * cost.wall / max(cost.busy, 1e-9))  # So many keep the cores busy.
    most = min(settings.count, MOST_WORKERS, filling)
    if most < 2 or steps * cost.wall * (1 - 1 / most) < _LEAST_SAVING:
        return 0
    # Copies wait for the worker that has the most, so they are dealt out evenly if they can be.
    even = range(most, min(settings.count, MOST_WORKERS) + 1)
    return min(even, key=lambda count: math.ceil(settings.count / count) * count)


class Workers(Copies, Outside):
    """Each also has a spare copy for evaluation, for which `local` gives all but the steps."""

    def __init__(
        self,
        settings: EnvSettings,
        factory: EnvFactory | None,
        local: Env,
        interface: Interface,
        processes: int,
        seed: int,
    ) -> None:
        self.count, self._timeout = settings.count, settings.timeout
        self._workers: list[_Worker] = []
        self._closed = threading.Event()
        self._is_watched = False  # A simulator may take long to load.
        serve = partial(_serve, settings, portable(settings, factory), interface.to_json())
        try:
            for number in range(processes):
                indices = range(number, self.count, processes)
                self._workers.append(_Worker(partial(serve, indices, [seed, number])))
            in_background(self._watch)
            for worker in self._workers:
                worker.answer("An environment's")
                worker.slowest = 0
        except BaseException:
            self.close()
            raise
        self.spares = [_Spare(local, worker) for worker in self._workers]

    def tell(self, index: int, order: Order, argument: Any) -> None:
        self._workers[index % len(self._workers)].send((index, order, argument))

    def ask(self, index: int) -> Arrival:
        self._is_watched = True
        arrival: Arrival = self._workers[index % len(self._workers)].answer(
            f"Environment {index}'s"
        )
        return arrival

    def on_spares[Result](
        self, play: Callable[[int, int], Result], seeds: Sequence[int]
    ) -> Iterable[Result]:
        threads = ThreadPoolExecutor(len(self.spares))
        try:
            return list(threads.map(play, range(len(self.spares)), seeds))
        finally:
            threads.shutdown(wait=False)  # One that waits on a hung worker ends when that does.

    def _watch(self) -> None:
        """It counts ticks, so that time in which all of us were suspended does not count."""
        while not self._closed.wait(_TICK):
            slowest = max(each.slowest for each in self._workers)
            limit = max(self._timeout, _PATIENCE * slowest) if self._is_watched else math.inf
            for worker in self._workers:
                worker.tick(limit)

    def close(self) -> None:
        self._closed.set()
        for worker in self._workers:
            worker.send(None)
        deadline = time.monotonic() + _CLOSING_SECONDS
        with ExitStack() as stack:
            for worker in self._workers:
                stack.callback(worker.close_by, deadline)


class _Worker(Child):
    def __init__(self, work: Callable[[Channel], None]) -> None:
        super().__init__(
            work, {"OPENBLAS_NUM_THREADS": os.environ.get("OPENBLAS_NUM_THREADS", "1")}
        )
        self.slowest = 0.0
        self._waited, self._is_awaited, self._has_hung = 0.0, False, False

    def answer(self, whose: str) -> Any:
        self._waited, self._is_awaited = 0.0, True
        answer = self.receive()
        self._is_awaited = False
        if self._has_hung:
            raise EnvFailure(
                f"{whose} process gave no answer in {self._waited:,.0f} s, and was stopped. "
                "If a step can take so long, raise env.timeout in the run's config.toml."
            )
        if answer is None:
            raise EnvFailure(f"{whose} process {self.describe_end()}.")
        if isinstance(answer, Exception):
            raise answer
        self.slowest = max(self.slowest, self._waited)
        return answer

    def tick(self, limit: float) -> None:
        if self._is_awaited and not self._has_hung:
            self._waited += _TICK
            if self._waited > limit:
                self._has_hung = True
                self.kill()

    def close_by(self, deadline: float) -> None:
        self.close(0 if self._is_awaited else max(0, deadline - time.monotonic()))


class _Spare(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, local: Env, worker: _Worker) -> None:
        super().__init__(local)
        self._worker = worker

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        return self._call("reset", seed)

    def step(self, action: Any) -> Any:
        return self._call("step", action)

    def _call(self, method: str, argument: Any) -> Any:
        self._worker.send((_SPARE, method, argument))
        return self._worker.answer("its")


def _serve(
    settings: EnvSettings,
    factory: EnvFactory | None,
    stored: dict[str, Any],
    indices: range,
    seed: list[int],
    channel: Channel,
) -> None:
    orders = SimpleQueue[Any]()

    def take(order: Any) -> None:
        orders.put(order)
        if order is None:  # If the parent was killed, nobody else would end a step that hangs.
            time.sleep(2 * _CLOSING_SECONDS)
            os._exit(1)

    channel.listen(take)
    # As the user's script may have done in its own process.
    np.random.seed(seed)  # noqa: NPY002
    random.seed(str(seed))
    interface = Interface.from_json(stored)
    with ExitStack() as stack:

        @cache
        def env(index: int) -> Env:
            stack.callback(close_quietly, made := make_env(settings, factory))
            return made

        copies = {i: Copy(env(i), interface, settings.action_repeat, i) for i in indices}
        channel.send("ready")
        for index, order, argument in iter(orders.get, None):
            try:
                with exits_as_failures():
                    if index == _SPARE:
                        channel.send(_play(env(index), order, argument, interface))
                    else:
                        channel.send(copies[index].obey(order, argument))
            except Exception as error:
                channel.send(EnvFailure.raised("", error))


def _play(env: Env, method: str, argument: Any, interface: Interface) -> tuple[Any, ...]:
    """With no more of `info` than evaluation reads, since the rest may not bear pickling."""
    *result, info = getattr(calls, method)(env, argument)
    mask = masks.reader(env)(info) if interface.spec.masked else None
    return *result, numbers_in(info) | {masks.KEY: mask}
