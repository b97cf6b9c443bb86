import os
from pathlib import Path

import pytest
from helpers.sysfs import lay_out

from nodeproof.probes import host


def test_numa_nodes_and_a_container_s_quota(tmp_path):
    lay_out(tmp_path / "devices/system/node/node0", cpulist="9000-9003")
    lay_out(tmp_path / "devices/system/node/node1", cpulist="0-8000,8002", meminfo="Node 1 MemTotal: 4 kB")
    lay_out(tmp_path / "devices/system/node/node2", cpulist="")  # memory without processors
    assert [(n.index, n.cpus, n.memory_bytes) for n in host.numa_nodes(tmp_path)] == [
        (1, sorted(os.sched_getaffinity(0)), 4096)
    ]
    lay_out(tmp_path / "fs/cgroup", **{"cpu.max": "50000 100000"})
    assert host.usable_cpus(tmp_path) == 1


@pytest.mark.parametrize(("quota", "limited"), [(50_000, True), (-1, False)])
def test_a_quota_of_the_first_version_of_cgroups(tmp_path, quota, limited):
    lay_out(tmp_path / "fs/cgroup/cpu", **{"cpu.cfs_quota_us": quota, "cpu.cfs_period_us": 100_000})
    assert host.usable_cpus(tmp_path) == (1 if limited else len(os.sched_getaffinity(0)))


def test_available_memory_keeps_to_a_container_s_limit(tmp_path):
    lay_out(tmp_path / "fs/cgroup", **{"memory.max": "max"})
    assert 4096 < host.available_memory(tmp_path) <= host.describe_host().memory_bytes
    lay_out(tmp_path / "fs/cgroup", **{"memory.max": 4096})
    assert host.available_memory(tmp_path) == 4096


def test_a_folder_s_file_system_is_that_of_the_nearest_mount():
    assert host.file_system_of(Path("/proc/self")) == "proc"
