"""`diagnose`: gather episodes, study them, and write the page."""

import json
import math
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from minidreamer.common.credentials import masked
from minidreamer.common.files import report_folder
from minidreamer.data import VALIDATION
from minidreamer.diagnostics import accuracy, learning
from minidreamer.diagnostics.clips import write_pictures
from minidreamer.diagnostics.curves import held_out, read_rows, training
from minidreamer.diagnostics.episodes import gather
from minidreamer.diagnostics.physics import physics
from minidreamer.diagnostics.plots import save_panels
from minidreamer.diagnostics.study import Study, labels
from minidreamer.trained import Agent
from minidreamer.training.progress import say
from minidreamer.training.run import Run


def make_study(
    agent: Agent,
    env_args: Mapping[str, Any],
    data: str | Path | None = None,
    episodes: int | None = None,
) -> Study:
    steps, body = gather(agent, env_args, data, episodes)
    config, interface = agent.config, agent.interface
    return Study(
        agent.learner.foresight,
        steps,
        interface.spec,
        labels(interface.observations),
        body,
        agent.action_repeat,
        config.behavior.discount,
        agent.action_repeat if config.env.repeat_reward == "mean" else 1,
    )


def write_report(
    agent: Agent,
    out: Path | None,
    env_args: Mapping[str, Any],
    data: str | Path | None = None,
    episodes: int | None = None,
) -> dict[str, Any]:
    """Write index.html, its pictures and report.json into `out`. Returns what the JSON holds.

    A report is passed around, so it holds no local path and no value of an environment's argument.
    Only the `page` that is returned says where it lies.
    """
    shipped = agent.run.is_relative_to(Path(__file__).parents[1])
    name = f"pretrained:{agent.run.name}" if shipped else agent.run.resolve().name
    out = out or (Path(f"diagnosis-{agent.run.name}") if shipped else agent.run / "diagnosis")
    simulated = agent.config.data.simulator and not data
    with report_folder(out) as folder:
        say("Playing fresh episodes." if simulated else "Reading the held-out episodes.")
        study = make_study(agent, env_args, data, episodes)
        say(f"Imagining from {len(study.starts)} branch points.")
        rows = read_rows(Run(agent.run).metrics_path)
        sections = {
            "Prediction": [accuracy.trust(study), accuracy.by_group(study)],
            "Physics": list(physics(study)),
            "Learning": [
                learning.actions(study),
                learning.returns(study),
                learning.events(study),
                *held_out(rows),
            ],
            "Training": [training(rows, "simulator steps" if simulated else "updates")]
            if rows
            else [],
        }
        findings = [finding for section in sections.values() for finding in section]
        say("Drawing.")
        for finding in findings:
            if finding.panels:
                save_panels(finding.panels, folder / f"{finding.key}.png")
        typical, worst, notes = write_pictures(study, folder)
        if not (simulated or (agent.run / VALIDATION).exists()):
            notes.append(
                "This run of version 0.1.0 chose its best checkpoint on these very episodes, so "
                "the errors of that one are too hopeful."
            )
        count = study.episode[-1] + 1
        report: dict[str, Any] = _plain(
            {
                "page": "index.html",
                "run": name,
                "environment": masked(agent.config.env.id) or "logged data",
                "env_args": list(env_args),
                "episodes": count,
                "return_mean": study.real.reward.sum() * study.reward_scale / count,
                "model_steps": len(study.episode) - count,
                "action_repeat": study.repeat,
                "branch_points": len(study.starts),
                "horizon": len(study.steps),
                "headline": findings[0].title,
                "warnings": [finding.key for finding in findings if finding.alarming],
                "notes": notes,
            }
            | {each.key: {"verdict": each.verdict, **each.numbers} for each in findings}
        )
        source = files(__package__).joinpath("report.html").read_text("utf-8")
        page = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined).render(
            report=report, sections=sections, typical=typical, worst=worst, simulated=simulated
        )
        (folder / "index.html").write_text(page, "utf-8")
        (folder / "report.json").write_text(json.dumps(report, allow_nan=False))
    for note in notes:
        say(f"Note: {note}")
    return report | {"page": str(out / report["page"])}


def _plain(value: Any) -> Any:
    """As JSON can hold it: no arrays, and null for what is undefined."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_plain(each) for each in value]
    if isinstance(value, float):
        return float(f"{value:.6g}") if math.isfinite(value) else None
    return value
