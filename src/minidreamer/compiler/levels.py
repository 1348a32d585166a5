"""Cut a dependency graph into groups without making a cycle.

Each edge is joinable or not. An edge that is not always climbs a level, so a path that leaves a
group never comes back to it.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping

# In order of execution: item -> need -> joinable
type Needs[Item] = Mapping[Item, Mapping[Item, bool]]


def levels[Item: Hashable](needs: Needs[Item]) -> dict[Item, int]:
    """As early as possible, except that an item moves later if it can then join a user."""
    level: dict[Item, int] = {}
    users = defaultdict(list)
    for item, edges in needs.items():
        level[item] = max([level[x] + (not joinable) for x, joinable in edges.items()], default=0)
        for x, joinable in edges.items():
            users[x].append((item, joinable))
    for item in reversed(level):
        if item in users:
            latest, apart = min([(level[x] - (not j), not j) for x, j in users[item]])
            if not apart:
                level[item] = latest
    return level


def components[Item: Hashable](needs: Needs[Item], level: Mapping[Item, int]) -> list[list[Item]]:
    """The items that joinable edges connect within a level, lowest level first."""
    parent = {item: item for item in needs}

    def root(item: Item) -> Item:
        while parent[item] is not item:
            parent[item] = item = parent[parent[item]]
        return item

    for item, edges in needs.items():
        for x in edges:
            if level[x] == level[item]:
                parent[root(item)] = root(x)
    groups = defaultdict(list)
    for item in needs:
        groups[root(item)].append(item)
    return sorted(groups.values(), key=lambda group: level[group[0]])
