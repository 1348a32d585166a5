"""Why an agent may not be learning: its model's grip on actions, returns and rare events."""

from typing import Any

import numpy as np

from minidreamer.agent.foresight import Future
from minidreamer.diagnostics.accuracy import AHEAD
from minidreamer.diagnostics.findings import (
    DREAMED,
    IMAGINED,
    MUTED,
    Finding,
    Panel,
    Series,
    percent,
)
from minidreamer.diagnostics.statistics import mean, quartiles, ratio
from minidreamer.diagnostics.study import Study
from minidreamer.envs.spaces import Floats

_ACTION_STEPS = 10
_RETURN_STEPS = 15  # Dreamer's horizon


def actions(study: Study) -> Finding:
    steps = study.steps[:_ACTION_STEPS]
    taken = study.real.action[study.future[: len(steps)]]
    pool = study.real.action[study.age > 0]
    shuffled = pool[np.random.default_rng(0).integers(len(pool), size=taken.shape[:2])]
    misled = study.model.imagine(study.latents[study.starts], shuffled).latents
    right = study.pool(study.model_errors[: len(steps)])
    wrong = study.pool(study.errors_of(misled))
    factor = mean(wrong) / max(mean(right), 1e-9)
    if stuck := np.isclose(shuffled, taken, atol=0.02).all(-1).mean() > 0.9:
        verdict = "The policy nearly always takes the same action, so this cannot be told."
    elif factor < 1.1:
        verdict = "The model all but ignores actions, so a policy can learn little inside it."
    else:
        verdict = "The model has learned that actions matter."
    series = [
        Series(label, steps, mean(errors, 1), colour, band=quartiles(errors))
        for label, errors, colour in (("real", right, IMAGINED), ("shuffled", wrong, MUTED))
    ]
    return Finding(
        "actions",
        "Does the model respond to actions?",
        verdict,
        f"With shuffled actions, its error is {factor:.3g} times that with the real ones.",
        {"error": mean(right), "shuffled_error": mean(wrong), "ratio": factor},
        alarming=stuck or factor < 1.1,
        panels=[Panel("error by actions", AHEAD, "mean absolute error", series, from_zero=True)],
    )


def returns(study: Study) -> Finding:
    """Branches that a time limit cuts short are left out; those that terminate earn no more."""
    steps = min(_RETURN_STEPS, len(study.steps))
    valid, future = study.valid[:steps], study.future[:steps]
    known = valid[-1] | (study.real.terminal[future[-1]] > 0)
    real = (study.real.reward[future] * valid).sum(0)[known] * study.reward_scale
    imagined, dreamed = (
        _expected_return(x, steps)[known] * study.reward_scale
        for x in (study.imagined, study.dreamed)
    )
    gap = dreamed.mean() - real.mean()
    exploits = _too_hopeful(dreamed, real)
    text = (
        f"Over {steps} steps, the policy earns {dreamed.mean():.4g} in its dream and "
        f"{real.mean():.4g} in the real episodes; for the real actions, the model expects "
        f"{imagined.mean():.4g}."
    )
    if not exploits:
        verdict = "There is no sign that the policy exploits the model."
    elif dreamed.mean() - imagined.mean() > gap / 2:
        verdict = "The policy finds rewards that exist only in the model: try a shorter horizon."
    else:
        verdict = "The model is too hopeful whoever acts: look at its rewards and episode ends."
    numbers = {"steps": steps, "real": real.mean(), "imagined": imagined.mean()}
    numbers |= {"dreamed": dreamed.mean(), "exploits": exploits}
    panels = [
        _scatter("real actions", f"return of {steps} steps", real, imagined, IMAGINED),
        _scatter("policy acting", f"return of {steps} steps", real, dreamed, DREAMED),
    ]
    if (values := study.model.values(study.latents)) is not None:
        both = _discounted_returns(study, values), values
        earned, values = (x[study.starts] * study.reward_scale for x in both)
        numbers |= {"value": values.mean(), "discounted_return": earned.mean()}
        text += (
            f" The critic values these states at {values.mean():.4g}, and the discounted return "
            f"that followed was {earned.mean():.4g}."
        )
        if _too_hopeful(values, earned):
            verdict += " The critic expects clearly more than the policy earns."
        panels.append(_scatter("critic", "discounted return", earned, values, MUTED))
    caption = "One dot for each branch point. Dots above the diagonal are too hopeful."
    title = "Is the policy exploiting the model?"
    return Finding("returns", title, verdict, text, numbers, exploits, panels, caption)


def events(study: Study) -> Finding:
    """Of predictions one step ahead, at every step."""
    moved = study.age > 0
    rewards, continues = (x[0, moved] for x in study.foreseen[1:])
    paid = study.real.reward[moved]
    levels, counts = np.unique(paid, return_counts=True)
    if sparse := counts.max() > len(paid) / 2:
        usual = levels[counts.argmax()]
        unusual = np.abs(paid - usual)[paid != usual]
        least = np.median(unusual) / 2 if len(unusual) else max(abs(usual), 1) / 2
        kind = f"rewards other than {usual * study.reward_scale:.3g}"
        rewarded = paid != usual, np.abs(rewards - usual) >= least
    else:
        least = np.quantile(paid, 0.9, method="lower")
        least = (least + levels[levels < least].max(initial=levels[0])) / 2
        kind, rewarded = "the highest tenth of rewards", (paid > least, rewards > least)
    ended = study.real.terminal[moved] > 0, continues < 0.5
    scores = {"rewards": _detection(*rewarded), "ends": _detection(*ended)}

    table, missed, invented = [["", "Real", "Predicted", "Both", "Precision", "Recall"]], [], []
    for name, score in zip((kind, "episode ends"), scores.values(), strict=True):
        real, predicted, both, precision, recall = score.values()
        table.append(
            [name, *map(str, (real, predicted, both)), percent(precision), percent(recall)]
        )
        if sparse or name != kind:  # The top of a dense reward has no sharp edge to miss.
            missed += [name] * bool(real >= 5 and recall < 0.5)
            invented += [name] * bool(predicted >= 5 and precision < 0.5)
    error = mean(np.abs(rewards - paid))
    if unpaid := len(levels) == 1 and not ended[0].any():
        verdict = "Every step paid the same and none ended, so the policy found nothing to learn."
    elif missed:
        verdict = f"The model mostly misses {' and '.join(missed)}, so dreams teach little of them."
    elif invented:
        verdict = f"The model often predicts {' and '.join(invented)} that do not come."
    elif error > max(mean(np.abs(paid - paid.mean())), 0.1 * abs(paid.mean())):
        verdict = "The model predicts rewards no better than their average does."
    else:
        verdict = "The model has the rewards about right, and no trouble with ends shows here."
    scores["rewards"]["mean_absolute_error"] = error = error * study.reward_scale
    text = (
        f"One step ahead, over {len(paid):,} steps, its rewards are off by {error:.3g} on average."
    )
    title, alarming = "Does the model see rewards and ends?", bool(missed or unpaid)
    return Finding("events", title, verdict, text, scores, alarming, table=table)


def _too_hopeful(expected: Any, real: Any) -> bool:
    return bool(expected.mean() - real.mean() > max(0.5 * real.std(), 0.1 * abs(real.mean())))


def _detection(happened: Any, predicted: Any) -> dict[str, Any]:
    real, alarms, hits = (int(x.sum()) for x in (happened, predicted, happened & predicted))
    rates = {"precision": ratio(hits, alarms), "recall": ratio(hits, real)}
    return {"real": real, "predicted": alarms, "both": hits, **rates}


def _expected_return(future: Future, steps: int) -> Any:
    """[B]. A reward counts by the chance that the episode has lasted until it."""
    rewards, continues = future.rewards[:steps], future.continues[:steps]
    return rewards[0] + (rewards[1:] * continues[:-1].cumprod(0)).sum(0)


def _discounted_returns(study: Study, values: Floats) -> Any:
    """[N]. Past a time limit, the critic's own values [N] stand in."""
    real = study.real
    earned = values * (1 - real.terminal)
    for step in np.flatnonzero(study.remaining)[::-1]:
        earned[step] = real.reward[step + 1] + study.discount * earned[step + 1]
    return earned


def _scatter(title: str, quantity: str, real: Any, expected: Any, colour: str) -> Panel:
    ends = np.array([min(real.min(), expected.min()), max(real.max(), expected.max())])
    series = [Series("", ends, ends, MUTED, "dashed"), Series("", real, expected, colour, "dots")]
    return Panel(title, f"real {quantity}", "expected", series)
