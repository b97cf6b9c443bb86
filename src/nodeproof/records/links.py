"""Tests between pairs of nodes."""

from dataclasses import dataclass, field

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
