"""What earlier versions stored, brought to the present format. No other code knows the old ones.

Format 1 was written up to version 0.1.0. Its settings name no format, and hold every key.
"""

import re
from typing import Any

import numpy as np

from minidreamer.agent import ranges
from minidreamer.common.errors import UserError
from minidreamer.config import Config, Table, draft, flatten, merge
from minidreamer.training.limits import reached_limit

FORMAT = 2

type Groups = dict[str, dict[str, Any]]

# What a run of format 1 did, if it does not say.
_SETTINGS_SINCE_1: Table = {
    "training": {"search_steps": 0},
    "world": {"priors": 1},
    "behavior": {"rolled": 0, "dream_weight": 0.0},
}
_FACTS_SINCE_1: Table = {
    "tracked": 0,
    "found": True,
    "holds": 0,
    "rehearsed": [0, 0],
    "cost": [0, 0],
    "exhausted": False,
    "envs": {"lends": False, "scores": []},
}
_NAMES_SINCE_1 = {
    "world.ensemble.": "world.bonuses.ensemble.",
    "world.bonus.": "world.bonuses.novelty.head.",
}
# No one choice of parts has all of these, so only a file that was written whole holds them.
_ONLY_IN_WHOLE_FILES = {"world.classes", "world.min_std", "world.bins", "training.log_seconds"}


def stored_config(table: Table) -> Config:
    """The settings that a run was made with. It has exactly the limits that it names."""
    require_format("The run's config.toml", found := table.get("format", 1))
    if found == 1:
        table = merge(_SETTINGS_SINCE_1, table)
    return draft({"training": {"minutes": None}}, table)


def current_settings(table: Table) -> Table:
    """A file of settings, which may be a copy of the `config.toml` of an old run."""
    if "format" in table or not flatten(table).keys() >= _ONLY_IN_WHOLE_FILES:
        return table
    return stored_config(table).table()


def upgrade(found: int, groups: Groups, facts: Table) -> tuple[Groups, Table]:
    """The arrays and facts of a checkpoint of that format, as they would be stored now."""
    for step in _STEPS[found - 1 :]:
        groups, facts = step(groups, facts)
    return groups, facts


def require_format(what: object, found: object) -> None:
    if str(found) not in map(str, range(1, FORMAT + 1)):
        raise UserError(
            f"{what} has format {found}, and this minidreamer reads formats up to {FORMAT}. "
            "Install the version that is named in the run's versions.json."
        )


def _from_1(groups: Groups, facts: Table) -> tuple[Groups, Table]:
    old_name = re.compile("|".join(f"^{re.escape(name)}" for name in _NAMES_SINCE_1))
    if "learner" in groups:
        groups["learner"] = {
            old_name.sub(lambda found: _NAMES_SINCE_1[found[0]], name): array
            for name, array in groups["learner"].items()
        }
    if "interface" in facts:
        facts["interface"]["masked"] = False
    if "replay" in facts:  # of a `latest`
        facts = merge(_FACTS_SINCE_1, facts)
        facts["streams"] = len(facts["envs"]["episodes"])
        if "judged" not in facts:  # Each run closed with an evaluation.
            facts["judged"] = reached_limit(stored_config(facts["config"]).training, facts)
        if "learner" in groups:
            groups["learner"].setdefault("trainer.rewards", np.array(ranges.ANY, np.float32))
    return groups, facts


_STEPS = [_from_1]  # Entry i leads from format i + 1 to the next.
