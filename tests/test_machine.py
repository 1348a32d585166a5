"""A container's limits, on folders laid out as the kernel's cgroup manuals describe them."""

import os

import psutil
import pytest

from minidreamer.common import machine

VERSION_2 = {
    "cgroup": "0::/jobs/ours\n",
    "jobs/cpu.max": "250000 100000\n",
    "jobs/memory.max": "9000\n",
    "jobs/memory.current": "5000\n",
    "jobs/memory.stat": "anon 4700\nfile 300\nactive_file 100\ninactive_file 200\n",
    "jobs/ours/cpu.max": "max 100000\n",
    "jobs/ours/memory.max": "max\n",
    "jobs/ours/memory.current": "10\n",
}
# Docker mounts the container's own group as the root, under another name than the host's.
VERSION_1 = {
    "cgroup": "5:memory:/docker/4f\n3:cpu,cpuacct:/docker/4f\n1:name=systemd:/docker/4f\n",
    "cpu,cpuacct/cpu.cfs_quota_us": "250000\n",
    "cpu,cpuacct/cpu.cfs_period_us": "100000\n",
    "memory/memory.limit_in_bytes": "9000\n",
    "memory/memory.usage_in_bytes": "5000\n",
    "memory/memory.stat": "inactive_file 7\ntotal_active_file 100\ntotal_inactive_file 200\n",
}
NO_LIMIT = VERSION_1 | {
    "cpu,cpuacct/cpu.cfs_quota_us": "-1\n",
    "memory/memory.limit_in_bytes": "9223372036854771712\n",
}


@pytest.mark.parametrize(
    ("files", "cores", "memory"),
    [(VERSION_2, 3, 4300), (VERSION_1, 3, 4300), (NO_LIMIT, 64, 10**9), ({}, 64, 10**9)],
)
def test_the_tightest_limit_holds(tmp_path, monkeypatch, files, cores, memory):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    host = psutil.virtual_memory()._replace(available=10**9)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: host)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    assert (machine.core_count(), machine.free_memory()) == (cores, memory)
