"""The cores and memory that this process may use. In a container they are less than the host's."""

import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

MEMBERSHIP = Path("/proc/self/cgroup")
CGROUPS = Path("/sys/fs/cgroup")
# The files of a limit and of its use, and the prefix in memory.stat, in cgroup versions 2 and 1.
_MEMORY_FILES = [
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
]


def core_count() -> int:
    cores = os.process_cpu_count() or 1
    for group in _groups("cpu"):
        match _words(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period] if quota.isdigit():
                cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def free_memory() -> int:
    """The bytes that could still be taken without swapping or being killed."""
    free: int = psutil.virtual_memory().available
    for group in _groups("memory"):
        for limit_file, use_file, prefix in _MEMORY_FILES:
            match _words(group, limit_file, use_file, "memory.stat"):
                case [limit, used, *words] if limit.isdigit():
                    counts = dict(zip(words[::2], words[1::2], strict=True))
                    lists = (f"{prefix}active_file", f"{prefix}inactive_file")
                    cached = sum(int(counts.get(name, 0)) for name in lists)  # given up on demand
                    free = min(free, max(0, int(limit) - int(used) + cached))
    return free


def peak_memory() -> int:
    """The most bytes that this process has held."""
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's control group and of all above it, whose limits also bind."""
    for line in _text(MEMBERSHIP).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(name.lstrip("/"))
            yield from (CGROUPS / controllers / group for group in (own, *own.parents))


def _words(folder: Path, *names: str) -> list[str]:
    return [word for name in names for word in _text(folder / name).split()]


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8", "surrogateescape")
    except OSError:  # another system, or another version of cgroups
        return ""
