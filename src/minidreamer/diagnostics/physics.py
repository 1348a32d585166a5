"""Whether a MuJoCo body obeys physics in the model: contacts, symmetry, limits and balance."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from minidreamer.diagnostics.accuracy import AHEAD
from minidreamer.diagnostics.findings import IMAGINED, REAL, WORLDS, Finding, Panel, Series, percent
from minidreamer.diagnostics.statistics import margin, mean, quartiles, ratio
from minidreamer.diagnostics.study import Study
from minidreamer.envs.body import Body

_LIMIT_SLACK, _FLOOR_SLACK = np.radians(15), 0.05
_FALLEN = 0.75  # of the usual real height
_AROUND = np.arange(-6, 7)  # steps from a touchdown


def physics(study: Study) -> Iterator[Finding]:
    """The checks that this body and its readings allow."""
    if not (body := study.body):
        return
    if pairs := [pair for pair in body.pairs if set(pair) <= study.groups.keys()]:
        yield sides(study, pairs)
    if not body.can_pose:
        return
    touching = np.isfinite(body.clearances(body.pose(study.real.readings[None])[0]))
    if (landing := (touching & ~np.roll(touching, 1, 0)).any(1) & (study.age > 0)).any():
        yield contacts(study, landing)
    worlds = {
        "real": study.real.readings[:, : study.spec.numbers][study.future],
        "imagined": study.numbers_in(study.imagined.latents),
        "dreamed": study.numbers_in(study.dreamed.latents),
    }
    yield violations(study, body, worlds)
    if touching.any():
        yield balance(study, {name: body.height(body.pose(x)) for name, x in worlds.items()})


def contacts(study: Study, landing: Any) -> Finding:
    """`landing` [N] marks the steps in which a part of the body has come to touch the floor."""
    near = landing | np.roll(landing, 1) | np.roll(landing, -1)
    at = np.flatnonzero(landing)
    inside = (_AROUND[:, None] > -study.age[at]) & (_AROUND[:, None] <= study.remaining[at])
    numbers: dict[str, Any] = {}
    panels, phrases = [], []
    for name in (x for x in ("positions", "velocities") if x in study.groups):
        errors = study.pool(study.one_step_errors, name)
        here, away = mean(errors[landing]), mean(errors[~near])
        numbers[name] = {"at_touchdown": here, "away": away, "ratio": ratio(here, away)}
        around = np.where(inside, errors.take(at + _AROUND[:, None], mode="clip"), np.nan)
        series = [
            Series("model", _AROUND, mean(around, 1), IMAGINED, "marked", quartiles(around)),
            Series("away from touchdowns", _AROUND, np.full(len(_AROUND), away), REAL, "dashed"),
        ]
        x_label, marks = "model steps after a touchdown", ("touchdown", [0])
        panels.append(Panel(name, x_label, "one-step error", series, marks, from_zero=True))
        phrases.append(f"{numbers[name]['ratio']:.1f} times as large for {name}")
    ratios = np.array([each["ratio"] for each in numbers.values()])
    text = f"When a part of the body lands, the one-step error is {' and '.join(phrases)}."
    if np.isnan(ratios).all():
        verdict, text = "Some part is always landing, so there is nothing to compare with.", ""
    elif ratios.max() > 1.25:
        verdict = "Impacts are harder for the model than the motion between them."
    else:
        verdict = "Impacts are little harder for the model than the motion between them."
    caption = f"Over {len(at):,} touchdowns. Away means more than one step from any."
    numbers["touchdowns"] = len(at)
    return Finding("contacts", "Contacts", verdict, text, numbers, False, panels, caption)


def sides(study: Study, pairs: list[tuple[str, str]]) -> Finding:
    """In the joints' own units, since one side may move more than the other."""
    episodes = study.episode[study.starts]
    numbers, panels, phrases = {}, [], []
    for pair in pairs:
        left, right = (study.pool(study.model_errors, part, raw=True) for part in pair)
        gaps = [mean((left - right)[:, episodes == each]) for each in np.unique(episodes)]
        differs = bool(abs(np.mean(gaps)) > margin(gaps))
        numbers[" / ".join(pair)] = {"left": mean(left), "right": mean(right), "differs": differs}
        (low, better), (high, worse) = sorted(zip((mean(left), mean(right)), pair, strict=True))
        phrases.append(
            f"The {worse} errs {ratio(high, low) - 1:.0%} more than the {better}."
            if differs
            else f"The {pair[0]} and the {pair[1]} err alike, within the scatter of episodes."
        )
        series = [
            Series(side, study.steps, mean(errors, 1), colour, band=quartiles(errors))
            for side, errors, colour in (("left", left, "#1f9a86"), ("right", right, "#c2527f"))
        ]
        panels.append(Panel(" and ".join(pair), AHEAD, "error, radians", series, from_zero=True))
    verdict = (
        "The sides err unequally: the gait is lopsided, or the model has learned each side apart."
        if any(each["differs"] for each in numbers.values())
        else "The model knows both sides equally well."
    )
    return Finding(
        "sides", "Left against right", verdict, " ".join(phrases), numbers, panels=panels
    )


def violations(study: Study, body: Body, worlds: dict[str, Any]) -> Finding:
    """`worlds` holds readings [H, B, R]."""
    checks: dict[str, dict[str, Any]] = {"joint_limits": {}, "floor": {}}
    for world, readings in worlds.items():
        qpos, depth = body.pose(readings), np.zeros(study.valid.shape)
        depth[study.valid] = -body.clearances(qpos[study.valid]).min(1)
        checks["joint_limits"][world] = study.masked(body.beyond_limits(qpos) > _LIMIT_SLACK)
        checks["floor"][world] = study.masked(depth > _FLOOR_SLACK)
    numbers = {name: {world: mean(x) for world, x in each.items()} for name, each in checks.items()}
    titles = (
        f"a joint over {np.degrees(_LIMIT_SLACK):.0f}° past its limit",
        f"a part over {100 * _FLOOR_SLACK:.0f} cm into the floor",
    )
    alarming = any(each["dreamed"] > each["real"] + 0.1 for each in numbers.values())
    verdict = (
        "Long dreams reach poses that cannot exist, so keep the imagined horizon short."
        if alarming
        else "The policy's dreams mostly keep to poses that can exist."
    )
    text = "MuJoCo's limits and floors are soft, so only clear breaches count."
    table = _table("Poses with", dict(zip(titles, numbers.values(), strict=True)))
    panels = [
        Panel(title, AHEAD, "% of branches", _by_world(study, flags, 100), from_zero=True)
        for title, flags in zip(titles, checks.values(), strict=True)
    ]
    return Finding(
        "violations", "Impossible poses", verdict, text, numbers, alarming, panels, "", table
    )


def balance(study: Study, heights: dict[str, Any]) -> Finding:
    """`heights` holds the root's [H, B]. Only branches that really go on to the end count."""
    heights = {world: x[:, study.valid[-1]] for world, x in heights.items()}
    low = _FALLEN * np.median(heights["real"])
    fallen = {world: np.minimum.accumulate(x) < low for world, x in heights.items()}
    shares = {world: flags.mean(1) for world, flags in fallen.items()}
    checked = sorted({min(20, len(study.steps)), len(study.steps)})
    rows = {f"{n} steps": {world: x[n - 1] for world, x in shares.items()} for n in checked}
    real, imagined, dreamed = (shares[world][-1] for world in WORLDS)
    if dreamed > real + 0.1 and dreamed > imagined - 0.1:
        verdict = "The imagined body falls when the real one does not, even with the policy acting."
    elif imagined > real + 0.1:
        verdict = "The imagined body falls more under replayed actions, which cannot correct it."
    else:
        verdict = "The imagined body stays up about as well as the real one."
    bands = [
        each._replace(band=quartiles(x))
        for each, x in zip(_by_world(study, heights), heights.values(), strict=True)
    ]
    panels = [
        Panel("height of the root", AHEAD, "metres", bands),
        Panel(
            "fallen so far", AHEAD, "% of branches", _by_world(study, fallen, 100), from_zero=True
        ),
    ]
    text = f"It has fallen once its root is below {_FALLEN:.0%} of the usual real height."
    table = _table("Fallen within", rows)
    return Finding("fallen", "Staying upright", verdict, text, shares, False, panels, "", table)


def _table(heading: str, rows: dict[str, dict[str, float]]) -> list[list[str]]:
    cells = [[name, *(percent(row[world], 1) for world in WORLDS)] for name, row in rows.items()]
    return [[heading, *(label for label, _ in WORLDS.values())], *cells]


def _by_world(study: Study, values: dict[str, Any], scale: float = 1) -> list[Series]:
    return [
        Series(label, study.steps, scale * mean(values[world], 1), colour)
        for world, (label, colour) in WORLDS.items()
    ]
