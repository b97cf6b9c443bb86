"""What is known of each kind of hardware before any fleet is seen."""

from dataclasses import dataclass

from nodeproof.records.metrics import Area


@dataclass(frozen=True)
class AreaRule:
    effect: float  # the smallest slowdown that is a fault, however steady the fleet
    prior: float  # how much healthy nodes differ, until there are enough to measure it
    witnesses: int  # results of one part that must be out of bounds, unless most of them are a little slow
    steady: bool  # false where healthy nodes have slow spikes
    code: str
    what: str
    action: str


_AGAIN = "Run it again on an idle node. If it stays slow, "
RULES: dict[Area, AreaRule] = {
    "compute": AreaRule(
        0.07, 0.02, 1, True, "slow-compute", "computes slowly",
        "Drain the node. Check the GPU's power limit, clocks and cooling; if they are right, replace it.",
    ),
    "kernels": AreaRule(
        0.08, 0.03, 4, False, "slow-compute", "runs library kernels slowly",
        "Drain the node. Check the GPU's clocks and cooling, and the versions of cuBLAS and cuDNN.",
    ),
    "memory": AreaRule(
        0.05, 0.015, 1, True, "slow-memory", "has slow device memory",
        "Drain the node. Check the memory's clock, temperature and remapped rows; if they are right, replace the GPU.",
    ),
    "host-link": AreaRule(
        0.04, 0.02, 1, True, "slow-host-copy", "copies slowly to or from the host",
        "Drain the node. Check the PCIe link's generation and width under load, then reseat the GPU or its riser.",
    ),
    "peer-link": AreaRule(
        0.04, 0.015, 1, True, "slow-peer-copy", "copies slowly to or from other GPUs",
        "Drain the node. Look for inactive links with `nvidia-smi nvlink -s`, and check the fabric manager and ACS.",
    ),
    "adapter": AreaRule(
        0.04, 0.015, 1, True, "slow-adapter", "is slow",
        "Drain the node. Check the adapter's PCIe link, firmware and cable.",
    ),
    "launch": AreaRule(
        0.20, 0.06, 2, False, "slow-launch", "launches work slowly",
        _AGAIN + "check the CPU's frequency governor and the driver.",
    ),
    "collective": AreaRule(
        0.05, 0.025, 1, True, "slow-collectives", "runs collectives slowly",
        "Drain the node. Check NVLink, the fabric manager and NCCL's settings.",
    ),
    "workload": AreaRule(
        0.07, 0.025, 1, True, "slow-workload", "runs models slowly",
        _AGAIN + "compare its software, clocks and data path with a healthy node's.",
    ),
    "small-message": AreaRule(
        0.25, 0.10, 7, False, "slow-small-messages", "is slow with small messages",
        _AGAIN + "check the CPU's frequency governor and process pinning.",
    ),
    "host": AreaRule(
        0.12, 0.05, 1, False, "slow-host", "has a slow CPU or host memory",
        _AGAIN + "check the CPU's governor and cooling, and that every memory channel is filled.",
    ),
    "disk": AreaRule(
        0.30, 0.12, 1, False, "slow-disk", "has a slow disk",
        _AGAIN + "check the disk's health and link.",
    ),
    "network": AreaRule(
        0.15, 0.08, 1, False, "slow-network", "measured a slow network path",
        "The fault may be at either end. Run `nodeproof fleet` on these nodes to find which.",
    ),
}  # fmt: skip

# Every GPU of a healthy node does these equally well. Links differ with the node's layout.
SYMMETRIC: tuple[Area, ...] = ("compute", "kernels", "memory")
