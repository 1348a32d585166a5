"""How well the world model predicts episodes that it was not trained on."""

import math
from collections import defaultdict

import numpy as np

from minidreamer.agent import Learner
from minidreamer.agent.foresight import Future
from minidreamer.agent.scoring import misses
from minidreamer.common.spec import Spec
from minidreamer.envs.spaces import Floats
from minidreamer.replay import Replay

EPISODES = 16  # the latest of those that are held out
HORIZONS = (0, 1, 5, 10)  # At 0 the model has seen the step itself.


def held_out_metrics(learner: Learner, replay: Replay) -> dict[str, float]:
    """From every step of whole episodes, imagine on under the real actions."""
    slots, real = replay.held_out_episodes(EPISODES)
    if not real.any():
        return {}
    columns: dict[int, dict[str, list[Floats]]] = defaultdict(lambda: defaultdict(list))
    model, latent = learner.foresight, None
    for t in range(len(slots)):
        ahead = replay.gather(slots[t : t + HORIZONS[-1] + 1])
        seen = model.observe(ahead.readings[:1], ahead.action[:1], ahead.first[:1], latent)
        latent, path = seen[0], Future(seen, model.rewards(seen), model.continues(seen))
        if len(ahead.action) > 1:
            future = model.imagine(latent, ahead.action[1:])
            path = Future(*map(np.concatenate, zip(path, future, strict=True)))
        for horizon in [each for each in HORIZONS if each < len(ahead.action)]:
            truth = ahead.readings[horizon]
            found = _errors(learner.spec, model.decode(path.latents[horizon]), truth, "error")
            if horizon:
                found |= _errors(learner.spec, ahead.readings[0], truth, "no_change_error")
            found |= {"paid": ahead.reward[horizon], "reward": path.rewards[horizon]}
            found |= {"ended": ahead.terminal[horizon], "end": 1 - path.continues[horizon]}
            for name, values in found.items():
                columns[horizon][name].append(values[real[t + horizon]])
    metrics = {"held_out/episodes": float(real[0].sum())}
    for horizon, lists in columns.items():
        summary = _summarise({name: np.concatenate(parts) for name, parts in lists.items()})
        metrics |= {f"held_out/h{horizon}/{name}": value for name, value in summary.items()}
    return metrics


def _errors(spec: Spec, guess: Floats, truth: Floats, name: str) -> dict[str, Floats]:
    """Mean squared errors [N] of the numbers in their own units, and of pixels from 0 to 1."""
    numbers, pixels = np.hsplit(misses(spec, guess, truth, power=2), [spec.numbers])
    parts = {"reading": numbers, "image": pixels}
    return {f"{kind}_{name}": x.mean(1) for kind, x in parts.items() if x.size}


def _summarise(columns: dict[str, Floats]) -> dict[str, float]:
    paid, reward, ended, end = (columns.pop(name) for name in ("paid", "reward", "ended", "end"))
    columns["reward_error"] = np.square(reward - paid)
    summary = {name: float(errors.mean()) for name, errors in columns.items()}
    # A reward counts as predicted from half the size of a typical one.
    typical = np.abs(paid).sum() / np.count_nonzero(paid) if paid.any() else math.inf
    events = {"reward": (np.abs(reward) > typical / 2, paid != 0), "end": (end > 0.5, ended > 0)}
    for name, (predicted, happened) in events.items():
        hits = np.count_nonzero(predicted & happened)
        for rate, total in (("precision", predicted.sum()), ("recall", happened.sum())):
            summary[f"{name}_{rate}"] = float(hits / total) if total else math.nan
    return summary
