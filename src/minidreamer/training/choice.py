"""The one rule for which checkpoint of a run a command takes."""

from typing import NamedTuple

from minidreamer.common.errors import UserError
from minidreamer.config import Config
from minidreamer.training.checkpoint import Checkpoint, Unreadable, is_weight
from minidreamer.training.run import Run


class Choice(NamedTuple):
    saved: Checkpoint  # with the learner's arrays alone
    description: str


def choose(run: Run, config: Config, name: str | None) -> Choice:
    """The named one. By default `best`, unless training has gone on since the last evaluation."""
    if name not in (None, "best", "latest"):
        raise UserError(f"Unknown checkpoint {name!r}. Choose best or latest.")
    has_best, has_latest = (run.checkpoint_path(each).exists() for each in ("best", "latest"))
    if name == "best" and not has_best:
        raise UserError(f"{run.name} has had no evaluation, so it has no best. Choose latest.")
    if name or not (has_best and has_latest):
        return _read(run, config, name or ("best" if has_best else "latest"))
    try:
        latest = _read(run, config, "latest")
    except Unreadable:
        return _read(run, config, "best", " Its latest cannot be read.")
    judged = latest.saved.facts["judged"]
    try:
        best = _read(run, config, "best")
    except Unreadable as error:
        if judged:
            raise Unreadable(f"{error} Or take the other: --checkpoint latest") from None
        return latest
    # After a kill, `best` may be the newer of the two.
    if judged or _age(best.saved) >= _age(latest.saved):
        return best
    passed_over = f" Its best is older ({_standing(best.saved, config)}): --checkpoint best"
    return latest._replace(description=latest.description + passed_over)


def _read(run: Run, config: Config, name: str, remark: str = "") -> Choice:
    saved = run.read(name, config, is_weight)
    standing = _standing(saved, config)
    return Choice(saved, f"Using the {name} checkpoint of {run.name} ({standing}).{remark}")


def _age(saved: Checkpoint) -> tuple[int, int]:
    return saved.facts["steps"], saved.facts.get("updates", 0)


def _standing(saved: Checkpoint, config: Config) -> str:
    facts = saved.facts
    parts = [f"step {facts['steps']:,}"]
    if (score := facts.get("score")) is None:
        parts.append("score not known" if facts["judged"] else "not evaluated yet")
    else:
        parts.append(f"return {score:,.2f}" if config.data.simulator else f"error {-score:.3f}")
    if facts.get("updates") == 0:
        parts.append("untrained")
    return ", ".join(parts)
