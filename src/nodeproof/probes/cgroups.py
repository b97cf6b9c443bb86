"""The limits that a container or a scheduler sets on this process, by version 1 or 2 of cgroups.

Slurm and systemd put them on a group above the process's own, so every group up to the root counts.
"""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from nodeproof.probes.sysfs import read, read_int

PROCESS = Path("/proc/self")
_MOUNT = re.compile(
    r"^\S+ \S+ \S+ (?P<root>\S+) (?P<point>\S+) .* - (?P<type>cgroup2?) \S+ (?P<options>\S+)$", re.MULTILINE
)
_MEMBERSHIP = re.compile(r"^\d+:([^:\n]*):(.*)$", re.MULTILINE)
_MEMORY_LIMITS = ("memory.max", "memory.high", "memory.limit_in_bytes")


def cpu_quota(process: Path = PROCESS) -> float | None:
    """In CPUs."""
    return min(filter(None, map(_quota_of, _groups("cpu", process))), default=None)


def memory_left(process: Path = PROCESS) -> int | None:
    """Bytes under the tightest limit."""
    left = []
    for group in _groups("memory", process):
        limits = (read_int(group / name) for name in _MEMORY_LIMITS)
        left += [max(0, limit - _memory_held(group)) for limit in limits if limit]
    return min(left, default=None)


def _quota_of(group: Path) -> float | None:
    """The two versions spell "no quota" as "max" and -1."""
    quota, _, period = (read(group / "cpu.max") or "").partition(" ")
    if not quota:
        quota = read(group / "cpu.cfs_quota_us") or ""
        period = read(group / "cpu.cfs_period_us") or ""
    return int(quota) / int(period) if quota.isdigit() and period.isdigit() else None


def _memory_held(group: Path) -> int:
    """Without cached files, which the kernel gives up before it kills anything."""
    used = read_int(group / "memory.current") or read_int(group / "memory.usage_in_bytes") or 0
    counts = dict(re.findall(r"^(\w+) (\d+)$", read(group / "memory.stat") or "", re.MULTILINE))
    cached = sum(int(counts.get(f"total_{name}") or counts.get(name, 0)) for name in ("active_file", "inactive_file"))
    return max(0, used - cached)


def _groups(controller: str, process: Path) -> Iterator[Path]:
    """The folders of our group and of those above it, as far as they are mounted."""
    paths = {}  # by controller; version 2 names none
    for controllers, path in _MEMBERSHIP.findall(read(process / "cgroup") or ""):
        paths.update(dict.fromkeys(controllers.split(","), PurePosixPath(path)))
    for mount in _MOUNT.finditer(read(process / "mountinfo") or ""):
        if mount["type"] == "cgroup2":
            own = paths.get("")
        elif controller in mount["options"].split(","):
            own = paths.get(controller)
        else:
            continue
        yield from _up_to_mount(own, mount["root"], Path(mount["point"]))


def _up_to_mount(own: PurePosixPath | None, root: str, point: Path) -> list[Path]:
    """A container sees only its own part of the tree, whose `root` is mounted at `point`."""
    if own is None or ".." in own.parts or not own.is_relative_to(root):
        return [point]
    below = own.relative_to(root)
    return [point / group for group in (below, *below.parents)]
