"""Tests between pairs of nodes."""

from dataclasses import dataclass, field

from nodeproof.records.results import Finding

NOTES_FORMAT = 1
NOTES_KIND = "node-notes"
LINKS = "net.links"  # the name under which findings about links appear
Pair = tuple[str, str]


@dataclass(kw_only=True, slots=True)
class Link:
    """One test of two nodes. Its parts go by names such as "TCP bandwidth"."""

    nodes: Pair
    round: int = 0
    figures: dict[str, tuple[float, str]] = field(default_factory=dict)  # value and unit
    failed: dict[str, str] = field(default_factory=dict)  # with the reason
    corrupted: dict[str, str] = field(default_factory=dict)
    untested: dict[str, str] = field(default_factory=dict)  # through no fault of the network
    simulated: bool = False


@dataclass(kw_only=True, slots=True)
class NodeNotes:
    """Findings about one node that only a fleet's coordinator saw, such as a slow link or a lost connection.

    A reader adds them to the node's own findings. The node may have no run at all.
    """

    format: int = NOTES_FORMAT
    kind: str = NOTES_KIND
    node: str
    findings: list[Finding]
