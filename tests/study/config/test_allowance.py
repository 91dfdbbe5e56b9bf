import os
from types import SimpleNamespace

import pytest

from metatransfer.study.workers import allowance

GB = 2**30
SLURM_2 = {
    "proc/self/cgroup": "0::/slurm/job_7/step_0/task_0",
    "sys/fs/cgroup/slurm/job_7/memory.max": 3 * GB,
    "sys/fs/cgroup/slurm/job_7/step_0/task_0/memory.max": "max",
    "sys/fs/cgroup/slurm/job_7/cpu.max": "max 100000",
}
CONTAINER_2 = {
    "proc/self/cgroup": "0::/",
    "sys/fs/cgroup/memory.max": 2 * GB,
    "sys/fs/cgroup/cpu.max": "250000 100000",
}
CONTAINER_1 = {
    "proc/self/cgroup": "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n1:name=systemd:/",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": GB,
    "sys/fs/cgroup/cpu/cpu.cfs_quota_us": 50_000,
    "sys/fs/cgroup/cpu/cpu.cfs_period_us": 100_000,
}
UNLIMITED_1 = CONTAINER_1 | {
    "sys/fs/cgroup/memory/memory.limit_in_bytes": 2**63 - 4096,
    "sys/fs/cgroup/cpu/cpu.cfs_quota_us": -1,
}


@pytest.mark.parametrize(
    ("files", "cores", "memory"),
    [({}, 6, 64), (SLURM_2, 6, 3), (CONTAINER_2, 2, 2), (CONTAINER_1, 1, 1), (UNLIMITED_1, 6, 64)],
)
def test_the_tightest_limit_counts(tmp_path, monkeypatch, files, cores, memory):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(allowance, "_ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(6)), raising=False)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=64 * GB))
    assert (allowance.usable_cores(), allowance.usable_memory()) == (cores, memory * GB)
