"""Under Slurm or in a container, a process may use only part of the cores and the memory.

The limits are those of the process's affinity, and of its control groups (cgroups, version 1 or 2)
and all their ancestors. Slurm limits the job's group, which is above that of the process.
"""

import os
from collections.abc import Iterator
from pathlib import Path

import psutil

_ROOT = Path("/")


def usable_cores() -> int:
    """Return how many cores this process may use. A quota of 2.5 cores gives two."""
    if hasattr(os, "sched_getaffinity"):
        limits = [len(os.sched_getaffinity(0))]
    else:
        limits = [os.cpu_count() or 1]
    for group in _control_groups("cpu"):
        version_1 = _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        match _numbers(group / "cpu.max") or version_1:
            case [quota, period]:
                limits.append(max(1, quota // period))
    return min(limits)


def usable_memory() -> int:
    """Return how many bytes of memory this process may use."""
    limits = [psutil.virtual_memory().total]
    for group in _control_groups("memory"):
        limits += _numbers(group / "memory.max") + _numbers(group / "memory.limit_in_bytes")
    return min(limits)


def _control_groups(controller: str) -> Iterator[Path]:
    """Yield the folders of this process's groups and their ancestors. A container has the last."""
    for line in _text(_ROOT / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if controller in controllers.split(",") or not controllers:
            mount = _ROOT / "sys/fs/cgroup" / (controller if controllers else "")
            group = Path(name.lstrip("/"))
            yield from (mount / step for step in (group, *group.parents))


def _numbers(path: Path) -> list[int]:
    """Return the numbers in a file of limits. No limit is `max` or `-1`, which give no number."""
    return [int(word) for word in _text(path).split() if word.isdigit()]


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
