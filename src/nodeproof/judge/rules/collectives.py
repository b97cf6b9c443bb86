"""An all-reduce within one node, against what its NVLinks must give."""

from collections.abc import Iterator

from nodeproof.judge.expectations import mesh_bandwidth
from nodeproof.records.results import Finding
from nodeproof.records.run import Run

# Two GPUs of a board without switches share a third of their links, and NCCL may reach only half of that.
_LEAST_SHARE = 0.15
_LARGE = 128 << 20


def judge_collectives(run: Run) -> Iterator[Finding]:
    """Finds NCCL falling back to PCIe or host memory. Smaller losses show only beside a fleet or a baseline."""
    if run.simulated or (mesh := mesh_bandwidth(run.inventory.gpus)) is None:
        return
    floor = _LEAST_SHARE * mesh
    for result in run.results("net.collectives"):
        large = [m for m in result.measurements if m.metric == "all_reduce_busbw" and (m.size or 0) >= _LARGE]
        if large and (best := max(large, key=lambda m: m.value)).verified:
            best.expected, best.basis = floor, "the floor for NVLink"
            if best.value < floor:
                yield Finding(
                    code="slow-collectives",
                    severity="warn",
                    check=result.name,
                    message=f"All-reduce reaches {best.value:.3g} GB/s, where NVLink gives at least {floor:.3g}.",
                    action="Check the NVLinks, the fabric manager, and NCCL_P2P_DISABLE and NCCL_P2P_LEVEL.",
                )
