"""Format 1 of a fleet's links.jsonl kept each result under its English title."""

import re
from dataclasses import dataclass, field

from nodeproof.records.links import TCP_BANDWIDTH, TCP_ROUND_TRIP, Link, LinkMetric, LinkResult, Pair

_METRICS = {
    "TCP round trip": TCP_ROUND_TRIP,
    "TCP bandwidth": TCP_BANDWIDTH,
    "Gloo all-reduce": LinkMetric("cpu-all-reduce"),
    "RDMA": LinkMetric("rdma-write"),
    "Every test": LinkMetric("every-test"),
}


@dataclass(kw_only=True)
class LinkFormat1:
    nodes: Pair
    round: int = 0
    figures: dict[str, tuple[float, str]] = field(default_factory=dict)  # value and unit
    failed: dict[str, str] = field(default_factory=dict)  # with the reason
    corrupted: dict[str, str] = field(default_factory=dict)
    untested: dict[str, str] = field(default_factory=dict)
    simulated: bool = False


def migrate_link(old: LinkFormat1) -> Link:
    """Raises ValueError for a title that no release wrote."""
    results = [LinkResult(_metric(title), "measured", value) for title, (value, _) in old.figures.items()]
    results += [LinkResult(_metric(title), "failed", reason=reason) for title, reason in old.failed.items()]
    results += [LinkResult(_metric(title), "corrupted", reason=reason) for title, reason in old.corrupted.items()]
    results += [LinkResult(_metric(title), "untested", reason=reason) for title, reason in old.untested.items()]
    return Link(nodes=old.nodes, round=old.round, results=results, simulated=old.simulated)


def _metric(title: str) -> LinkMetric:
    if title in _METRICS:
        return _METRICS[title]
    if found := re.fullmatch(r"RDMA write on (.+)", title):
        return LinkMetric("rdma-write", port=found[1])
    if found := re.fullmatch(r"NCCL all-reduce on (\d+) GPUs", title):
        return LinkMetric("gpu-all-reduce", gpus=int(found[1]))
    raise ValueError(f"unknown link test {title!r}")
