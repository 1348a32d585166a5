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
from minidreamer.common.errors import UserError
from minidreamer.common.files import report_folder
from minidreamer.common.spec import Steps
from minidreamer.data import VALIDATION, judged_on
from minidreamer.diagnostics import accuracy, free_runs, learning
from minidreamer.diagnostics.advice import advice
from minidreamer.diagnostics.clips import Picture, write_pictures
from minidreamer.diagnostics.curves import held_out, read_rows, training
from minidreamer.diagnostics.episodes import log_of, logged_steps, played_steps
from minidreamer.diagnostics.findings import Finding
from minidreamer.diagnostics.physics import physics
from minidreamer.diagnostics.plots import save_panels
from minidreamer.diagnostics.study import Study, labels
from minidreamer.envs.body import Body
from minidreamer.envs.spaces import Floats
from minidreamer.plant import Plant
from minidreamer.trained import Agent
from minidreamer.training.progress import say
from minidreamer.training.run import Run

type Sections = dict[str, list[Finding]]


def make_study(agent: Agent, steps: Steps[Floats], body: Body | None = None) -> Study:
    interface, config = agent.interface, agent.config
    names = labels(interface.observations, config.data.observations)
    scales = agent.action_repeat, config.behavior.discount, agent.reward_scale
    return Study(agent.learner.foresight, steps, interface.spec, names, body, *scales)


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
    out = out or (Path(f"diagnosis-{agent.run.name}") if shipped else agent.run / "diagnosis")
    simulated = agent.config.data.simulator and not data
    if env_args and not simulated:
        raise UserError(f"{agent.run} has no simulator here, so --env-arg cannot apply.")
    with report_folder(out) as folder:
        say("Playing fresh episodes." if simulated else f"Reading {data or 'the held-out rows'}.")
        sections: Sections = {"Prediction": [], "On the log": []}
        typical, worst = list[Picture](), list[Picture]()
        notes, log, rewarded = [], None, True
        if not simulated:
            dataset = judged_on(agent, data)
            logged, rewarded = list(dataset.episodes.values())[:episodes], dataset.has_rewards
            log, notes = log_of(agent, logged), [f"{note}." for note in dataset.notes]
        if log and isinstance(agent.learned, Plant):
            sections["Prediction"] = [free_runs.trust(log)]
            counts = len(logged), len(log.judged), len(log.trial.moments), len(log.ahead), None
        else:
            found = (
                played_steps(agent, env_args, episodes)
                if simulated
                else (logged_steps(agent, logged), None)
            )
            study = make_study(agent, *found)
            say(f"Imagining from {len(study.starts)} branch points.")
            sections |= _about_agent(study, rewarded)
            typical, worst, left_out = write_pictures(study, folder)
            notes += left_out
            count = study.episode[-1] + 1
            earned = study.real.reward.sum() * study.reward_scale / count if rewarded else None
            counts = count, len(study.episode), len(study.starts), len(study.steps), earned
            if not (simulated or data or (agent.run / VALIDATION).exists()):
                notes.append(
                    "This run of version 0.1.0 chose its best checkpoint on these very episodes, "
                    "so the errors of that one are too hopeful."
                )
        if log:
            ways = free_runs.against_linear, free_runs.free_run, free_runs.coverage
            sections["On the log"] = [way(log) for way in ways]
        if rows := read_rows(Run(agent.run).metrics_path):
            sections.setdefault("Learning", []).extend(held_out(rows))
            axis = "simulator steps" if agent.config.data.simulator else "updates"
            sections["Training"] = [training(rows, axis)]
        findings = [finding for section in sections.values() for finding in section]
        say("Drawing.")
        for finding in findings:
            if finding.panels:
                save_panels(finding.panels, folder / f"{finding.key}.png", finding.stacked)
        count, rows_seen, branches, horizon, earned = counts
        report: dict[str, Any] = _plain(
            {
                "page": "index.html",
                "run": f"pretrained:{agent.run.name}" if shipped else agent.run.resolve().name,
                "environment": masked(agent.config.env.id) or "logged data",
                "env_args": list(env_args),
                "episodes": count,
                "return_mean": earned,
                "model_steps": rows_seen - count,
                "action_repeat": agent.action_repeat,
                "branch_points": branches,
                "horizon": horizon,
                "headline": findings[0].title,
                "warnings": [finding.key for finding in findings if finding.alarming],
                "notes": notes,
                "advice": advice(log, findings[0].numbers["steps"], horizon) if log else {},
            }
            | {each.key: {"verdict": each.verdict, **each.numbers} for each in findings}
        )
        source = files(__package__).joinpath("report.html").read_text("utf-8")
        kind = "fresh" if simulated else "logged" if data else "held-out"
        page = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined).render(
            report=report, sections=sections, typical=typical, worst=worst, kind=kind
        )
        (folder / "index.html").write_text(page, "utf-8")
        (folder / "report.json").write_text(json.dumps(report, allow_nan=False), "utf-8")
    for note in notes:
        say(f"Note: {note}")
    return report | {"page": str(out / report["page"])}


def _about_agent(study: Study, rewarded: bool) -> Sections:
    ways = [learning.actions, *[learning.returns, learning.events] * rewarded]
    return {
        "Prediction": [accuracy.trust(study), accuracy.by_group(study)],
        "Physics": list(physics(study)),
        "Learning": [way(study) for way in ways],
    }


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
