"""Tests between pairs of nodes."""

from dataclasses import dataclass, field
from typing import Literal

from nodeproof.records.metrics import Direction
from nodeproof.records.results import Finding

NOTES_FORMAT = 1
NOTES_KIND = "node-notes"
LINKS = "net.links"  # the name under which findings about links appear
Pair = tuple[str, str]

LinkKind = Literal["tcp-round-trip", "tcp-bandwidth", "rdma-write", "cpu-all-reduce", "gpu-all-reduce", "every-test"]
# "untested" is through no fault of the network.
LinkStatus = Literal["measured", "failed", "corrupted", "untested"]

_TITLES: dict[LinkKind, str] = {
    "tcp-round-trip": "TCP round trip",
    "tcp-bandwidth": "TCP bandwidth",
    "rdma-write": "RDMA write",
    "cpu-all-reduce": "Gloo all-reduce",
    "gpu-all-reduce": "All-reduce",
    "every-test": "Every test",
}


@dataclass(frozen=True, slots=True)
class LinkMetric:
    """What was tested. Only figures of the same metric are compared."""

    kind: LinkKind
    port: str | None = None  # of an RDMA adapter, such as mlx5_0/1
    gpus: int | None = None  # of both nodes together

    @property
    def title(self) -> str:
        title = _TITLES[self.kind]
        if self.port:
            return f"{title} on {self.port}"
        return f"{title} on {self.gpus} GPUs" if self.gpus else title

    @property
    def unit(self) -> str:
        return "us" if self.kind == "tcp-round-trip" else "GB/s"

    @property
    def better(self) -> Direction:
        return "lower" if self.kind == "tcp-round-trip" else "higher"


TCP_ROUND_TRIP = LinkMetric("tcp-round-trip")
TCP_BANDWIDTH = LinkMetric("tcp-bandwidth")


@dataclass(frozen=True, slots=True)
class LinkResult:
    metric: LinkMetric
    status: LinkStatus
    value: float | None = None  # if it was measured
    reason: str = ""  # if it was not
    hardware_error_on: str | None = None  # the node whose GPU reported one


@dataclass(kw_only=True, slots=True)
class Link:
    """One meeting of two nodes, with the result of each test."""

    nodes: Pair
    round: int = 0
    results: list[LinkResult] = field(default_factory=list)
    simulated: bool = False

    @property
    def figures(self) -> dict[LinkMetric, float]:
        return {result.metric: result.value for result in self.results if result.value is not None}

    def with_status(self, status: LinkStatus) -> list[LinkResult]:
        return [result for result in self.results if result.status == status]


@dataclass(kw_only=True, slots=True)
class NodeNotes:
    """Findings about one node that only a fleet's coordinator saw, such as a slow link or a lost connection.

    A reader adds them to the node's own findings. The node may have no run at all.
    """

    format: int = NOTES_FORMAT
    kind: str = NOTES_KIND
    node: str
    findings: list[Finding]
    unconfirmed: list[str] = field(default_factory=list)  # checks in which it was slow, and could not run again
