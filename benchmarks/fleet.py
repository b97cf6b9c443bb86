"""What `nodeproof fleet` costs: python benchmarks/fleet.py ssh | memory [NODES] | scan

`ssh` needs root and sshd, for a test host in a namespace. The other two use simulated nodes.
"""

import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))


def ssh(repeats: int = 5) -> None:
    """One host over SSH, beside `nodeproof check` on that host itself."""
    from helpers.commandline import COMMAND
    from helpers.fleet_lab import Lab, start_sshd

    flags, times = ["--only", "host.infiniband", "--json"], []
    with Lab(1) as lab:
        cluster = start_sshd(lab)
        for _ in range(repeats):
            start = time.perf_counter()
            local = lab.run(*COMMAND, "check", *flags, host="h1")
            middle = time.perf_counter()
            remote = cluster.fleet(*flags)
            times.append((middle - start, time.perf_counter() - middle))
            assert (local.returncode, remote.returncode) == (0, 0), remote.stdout + remote.stderr
    check, fleet = map(statistics.median, zip(*times, strict=True))
    print(f"check {check:.2f} s, fleet over SSH {fleet:.2f} s: {fleet - check:.2f} s more (medians of {repeats})")


def memory(count: int = 5000) -> None:
    """Every node sends a recorded H100 run, cloned to 8 GPUs, and all send at once."""
    from dataclasses import replace

    import msgspec
    from helpers.fleet_simulation import SimulatedLauncher
    from helpers.h100 import healthy

    from nodeproof.fleet.coordinator import run_fleet
    from nodeproof.fleet.store import FleetPlan, Store
    from nodeproof.judge.node import judge
    from nodeproof.report.html import page

    record = msgspec.json.encode(replace(judge(healthy(8)), simulated=True))
    nodes, start = [f"n{number:05d}" for number in range(count)], time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        launcher = SimulatedLauncher(nodes, lambda *_: record)
        assessment = run_fleet(launcher, FleetPlan(nodes=nodes, scan="none"), Store(Path(folder)))
        page.render(assessment)
    usage, wall = resource.getrusage(resource.RUSAGE_SELF), time.perf_counter() - start
    print(
        f"{len(assessment.table.nodes):,} simulated nodes of {len(record) / 1024:.0f} KiB: "
        f"{usage.ru_maxrss / 1024:.0f} MiB at the peak, {usage.ru_utime + usage.ru_stime:.0f} s of CPU in {wall:.0f} s"
    )


def scan() -> None:
    from helpers import fleet_simulation

    from nodeproof.fleet.links.schedule import quick_scan

    for count in (16, 1024, 16384):
        for share in (0.3, 0):
            blamed, _, rounds = fleet_simulation.scan(quick_scan, count, lambda *pair, s=share: s if 11 in pair else 1)
            print(f"{count:,} simulated nodes, node 11 at {share:.0%}: {blamed}, tests by round {[*map(len, rounds)]}")


if __name__ == "__main__":
    if not sys.argv[1:] or sys.argv[1] not in ("ssh", "memory", "scan"):
        sys.exit(__doc__)
    globals()[sys.argv[1]](*map(int, sys.argv[2:]))
