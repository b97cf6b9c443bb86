import pytest
from helpers.sysfs import lay_out

from nodeproof.probes import cgroups

JOB = "system.slice/slurmstepd.scope/job_7"


def process_in(folder, membership, *mounts):
    """Each mount is its root, its folder, its type and its options."""
    lines = [f"30 20 0:26 {root} {folder / at} rw shared:9 - {kind} cgroup {flags}" for root, at, kind, flags in mounts]
    lay_out(folder / "self", cgroup=membership, mountinfo="\n".join(lines))
    return folder / "self"


def test_the_limits_of_a_slurm_job_are_above_its_task(tmp_path):
    process = process_in(tmp_path, f"0::/{JOB}/step_0/task_0", ("/", "v2", "cgroup2", "rw"))
    lay_out(tmp_path / "v2" / JOB / "step_0/task_0", **{"memory.max": "max", "cpu.max": "max 100000"})
    assert (cgroups.cpu_quota(process), cgroups.memory_left(process)) == (None, None)
    lay_out(tmp_path / "v2" / JOB / "step_0", **{"memory.max": 5000, "cpu.max": "400000 100000"})
    used = {"memory.current": 900, "memory.stat": "anon 300\nactive_file 100\ninactive_file 500"}
    lay_out(tmp_path / "v2" / JOB, **{"memory.max": 1000, "cpu.max": "150000 100000"}, **used)
    lay_out(tmp_path / "v2/system.slice/slurmstepd.scope/job_8", **{"memory.max": 1})
    assert (cgroups.cpu_quota(process), cgroups.memory_left(process)) == (1.5, 700)


@pytest.mark.parametrize(("root", "job"), [("/", "slurm/job_7"), ("/slurm/job_7", "")], ids=["host", "container"])
def test_version_1(tmp_path, root, job):
    membership = "5:cpu,cpuacct:/slurm/job_7/step_0\n4:memory:/slurm/job_7/step_0\n3:cpuset:/other\n0::/"
    mounts = (root, "cpu,cpuacct", "cgroup", "rw,cpu,cpuacct"), (root, "memory", "cgroup", "rw,memory")
    process = process_in(tmp_path, membership, *mounts)
    lay_out(tmp_path / "cpu,cpuacct" / job / "step_0", **{"cpu.cfs_quota_us": -1, "cpu.cfs_period_us": 100_000})
    lay_out(tmp_path / "cpu,cpuacct" / job, **{"cpu.cfs_quota_us": 50_000, "cpu.cfs_period_us": 100_000})
    used = {"memory.usage_in_bytes": 900, "memory.stat": "inactive_file 0\ntotal_inactive_file 800"}
    lay_out(tmp_path / "memory" / job, **{"memory.limit_in_bytes": 1000}, **used)
    assert (cgroups.cpu_quota(process), cgroups.memory_left(process)) == (0.5, 900)


def test_no_cgroups_are_no_limits(tmp_path):
    assert (cgroups.cpu_quota(tmp_path), cgroups.memory_left(tmp_path)) == (None, None)
