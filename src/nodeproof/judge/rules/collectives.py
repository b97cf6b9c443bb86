"""An all-reduce within one node, against what its NVLinks must give."""

from collections import defaultdict
from collections.abc import Iterator

from nodeproof.judge.expectations import Figure
from nodeproof.records.results import Finding
from nodeproof.records.run import Run


def judge_collectives(run: Run, figures: list[Figure]) -> Iterator[Finding]:
    """Finds NCCL falling back to PCIe or host memory. Smaller losses show only beside a fleet or a baseline."""
    bounded: dict[str, list[Figure]] = defaultdict(list)
    for figure in figures:
        has_floor = any(expectation.basis == "floor" for expectation in figure.expectations)
        if figure.measurement.area == "collective" and has_floor:
            bounded[figure.result.name].append(figure)
    for check, sizes in bounded.items():
        best = max(sizes, key=lambda figure: figure.measurement.value)
        if best.measurement.verified and (miss := best.worst_miss("floor")):
            floor, severity = miss
            message = (
                f"All-reduce reaches {best.measurement.value:.3g} GB/s, where NVLink gives at least {floor.value:.3g}."
            )
            action = "Check the NVLinks, the fabric manager, and NCCL_P2P_DISABLE and NCCL_P2P_LEVEL."
            yield Finding("slow-collectives", severity, message, action, check=check, basis="floor")
