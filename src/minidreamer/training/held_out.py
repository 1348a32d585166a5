"""How well the world model predicts episodes that it was not trained on."""

import math
from collections import defaultdict

import numpy as np

from minidreamer.agent import Learner
from minidreamer.common.spec import BRIGHTEST, Spec, Steps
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
    latent = np.zeros((EPISODES, learner.latent_size), np.float32)
    for t in range(len(slots)):
        ahead = [
            Steps(*x) for x in zip(*replay.gather(slots[t : t + HORIZONS[-1] + 1]), strict=True)
        ]
        now = ahead[0]
        latent = imagined = learner.observe(latent, now.readings, now.action, now.first)
        for horizon, step in enumerate(ahead):
            if horizon:
                imagined = learner.imagine(imagined, step.action)
            if horizon in HORIZONS:
                readings, reward, continues = learner.interpret(imagined)
                found = _errors(learner.spec, readings, step.readings, "error")
                if horizon:
                    found |= _errors(learner.spec, now.readings, step.readings, "no_change_error")
                found |= {"paid": step.reward, "reward": reward}
                found |= {"ended": step.terminal, "end": 1 - continues}
                for name, values in found.items():
                    columns[horizon][name].append(values[real[t + horizon]])
    metrics = {"held_out/episodes": float(real[0].sum())}
    for horizon, lists in columns.items():
        summary = _summarise({name: np.concatenate(parts) for name, parts in lists.items()})
        metrics |= {f"held_out/h{horizon}/{name}": value for name, value in summary.items()}
    return metrics


def _errors(spec: Spec, guess: Floats, truth: Floats, name: str) -> dict[str, Floats]:
    """Mean squared errors [N] of the numbers in their own units, and of pixels from 0 to 1."""
    numbers, pixels = np.hsplit(np.subtract(guess, truth, dtype=np.float32), [spec.numbers])
    parts = {"reading": numbers, "image": pixels / np.float32(BRIGHTEST)}
    return {f"{kind}_{name}": np.square(x).mean(1) for kind, x in parts.items() if x.size}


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
