"""Seeing every run of a sweep to its end, wherever it trains."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any

from minidreamer.common.errors import UserError, require_package
from minidreamer.common.files import require_no_link
from minidreamer.common.machine import core_count
from minidreamer.compiler.cpu.pool import chosen_threads
from minidreamer.config import Config, Table
from minidreamer.envs import EnvFactory
from minidreamer.sweeps import worker
from minidreamer.sweeps.grid import is_finished, lay_out
from minidreamer.training.configuring import configure
from minidreamer.training.progress import say
from minidreamer.training.run import Run

_ATTEMPTS = 5  # at a run whose process keeps being killed


def sweep(
    target: str | EnvFactory | None = None,
    *,
    seeds: int,
    out: str | Path,
    grid: Mapping[str, Sequence[Any]] | None = None,
    workers: int | None = None,
    ray: str | None = None,
    settings: Mapping[str, Any] | None = None,
    **arguments: Any,
) -> list[Path]:
    """Train `seeds` runs for each combination of the values in `grid`, and return their folders.

    `ray` is the address of a cluster. Other `arguments` are those of `train`. Calling it again
    finishes only what is missing.
    """

    def configure_point(point: Table) -> Config:
        return configure(target, settings={**(settings or {}), **point}, **arguments)

    folder, runs = Run(Path(out)), lay_out(Path(out), grid or {}, seeds, configure_point)
    if folder.config_path.exists():
        raise UserError(f"{out} holds a run, not a sweep. Choose another --out.")
    for config in runs.values():
        _require_importable(config)
    with ExitStack() as stack:
        missing = {path: each for path, each in runs.items() if not is_finished(Run(path), each)}
        say(f"{len(missing)} of {len(runs)} runs are to do in {out}.")
        if not missing:
            return list(runs)
        cores = chosen_threads() or core_count()
        workers = min(workers or (len(missing) if ray else cores), len(missing))
        attempt: Callable[[Path], worker.Attempt]
        if ray:
            require_package("ray", "A sweep on a cluster")
            from minidreamer.sweeps import cluster

            stack.enter_context(cluster.connected(ray))
            attempt = cluster.attempt
        else:
            attempt = partial(worker.attempt, threads=max(1, cores // workers))
        stack.enter_context(folder.writing())
        _finish_all(missing, attempt, workers)
    return list(runs)


def _require_importable(config: Config) -> None:
    for name in (config.env.id, *(part for part, _ in config.own_parts)):
        if "<" in name or name.startswith("__main__:"):
            raise UserError(
                f"Other processes cannot import {name}. Move it into a module of its own."
            )


def _finish_all(
    runs: dict[Path, Config], attempt: Callable[[Path], worker.Attempt], workers: int
) -> None:
    stop, failures = Event(), []
    with ThreadPoolExecutor(workers) as pool:
        try:
            futures = {pool.submit(_finish, *each, attempt, stop): each[0] for each in runs.items()}
            for count, future in enumerate(_as_completed(futures), 1):
                try:
                    outcome = future.result()
                except UserError as error:
                    outcome = "failed"
                    failures.append(f"{futures[future]}: {error}")
                say(f"[{count}/{len(runs)}] {futures[future]}: {outcome}")
        except KeyboardInterrupt:
            say("Stopping. The same command goes on from here.")
            raise
        finally:
            stop.set()
    if failures:
        raise UserError(
            f"{len(failures)} of {len(runs)} runs failed; the same command tries them again. "
            f"Each has a {worker.LOG}. The first was {failures[0]}"
        )


def _as_completed(futures: Iterable[Future[str]]) -> Iterator[Future[str]]:
    """On Windows, Ctrl-C does not end a wait that has no time limit."""
    left = set(futures)
    while left:
        done, left = wait(left, worker.POLL_SECONDS, FIRST_COMPLETED)
        yield from done


def _finish(
    path: Path, config: Config, attempt: Callable[[Path], worker.Attempt], stop: Event
) -> str:
    if stop.is_set():
        return "stopped"
    run, status = Run(path), None
    with run.writing():
        run.write_config(config)
        run.adopt(config)
        require_no_link(path / worker.LOG)
    for _ in range(_ATTEMPTS):
        with closing(attempt(path)) as statuses:
            for status in statuses:  # noqa: B007
                if stop.is_set():
                    return "stopped"
        if status is not None and status >= 0:
            last_words = (path / worker.LOG).read_text("utf-8", "replace").strip().split("\n")[-1]
            if status:
                raise UserError(last_words)
            return last_words
        say(f"{path} lost its worker, and goes on from its last checkpoint.")
    raise UserError(f"its worker was killed {_ATTEMPTS} times; it may need more memory.")
