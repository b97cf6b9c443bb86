"""From tests between pairs of nodes to the node, or the path, that is at fault."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nodeproof.records.diagnosis import LinkMatrix
from nodeproof.records.links import LINKS, Link, Pair
from nodeproof.records.results import Finding, Severity

# A link is slow below this share of the usual. A CPU sets the pace of TCP and Gloo, which makes them unsteady.
_SLOW_SHARE, _SLOW_SHARE_ON_CPU = 0.7, 0.5
# A round trip is slow at this many times the usual, and no less than this many microseconds above it.
_LATE_TIMES, _LATE_MARGIN = 5, 1000
_BAD_FOR_EACH_GOOD = 3
_NAMED_PATHS = 20
_ACTIONS = {
    "slow-link": "Drain the node. Check its cable, its port's speed and error counters, and its switch port.",
    "dead-link": "Drain the node. Check its cable, interface, routes, MTU and firewall.",
    "link-corrupts": "Take the node out of service. Check its adapter, cable and memory.",
}


@dataclass(frozen=True, slots=True)
class Fault:
    code: str
    part: str
    text: str


class LinkSummary:
    """Each node's good and bad partners. A pair is good if any test of it was, unless data arrived damaged."""

    def __init__(self, links: Sequence[Link]) -> None:
        self.usual = usual_figures(links)
        self.good, self.bad = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
        self.faults: dict[Pair, list[Fault]] = defaultdict(list)
        sound = set()
        for link in links:
            if fault := next(self.faults_of(link), None):
                self.faults[_ordered(*link.nodes)].append(fault)
            elif link.figures:
                sound.add(_ordered(*link.nodes))
        for pair, faults in list(self.faults.items()):
            faults.sort(key=lambda fault: fault.code != "link-corrupts")
            if pair in sound and faults[0].code != "link-corrupts":
                del self.faults[pair]
        for pairs, partners in ((sound - self.faults.keys(), self.good), (self.faults.keys(), self.bad)):
            for first, second in pairs:
                partners[first].add(second)
                partners[second].add(first)

    def faults_of(self, link: Link) -> Iterator[Fault]:
        for part, reason in link.corrupted.items():
            yield Fault("link-corrupts", part, f"{part} delivered damaged data ({reason.rstrip('.')})")
        for part, reason in link.failed.items():
            if part in self.usual:  # what works between no two nodes says nothing about these two
                yield Fault("dead-link", part, f"{part} failed ({reason.rstrip('.')})")
        for part, (value, unit) in link.figures.items():
            usual = self.usual[part][0]
            share = _SLOW_SHARE_ON_CPU if part.startswith(("TCP", "Gloo")) else _SLOW_SHARE
            if value > max(_LATE_TIMES * usual, usual + _LATE_MARGIN) if unit == "us" else value < share * usual:
                yield Fault("slow-link", part, f"{part} was {value:.3g} {unit}, where {usual:.3g} is usual")

    def witnesses(self, node: str) -> list[str]:
        """Partners that were bad with this node and good with another, if there are enough to blame it."""
        found = sorted(partner for partner in self.bad[node] if self.good[partner])
        return found if len(found) >= max(2, _BAD_FOR_EACH_GOOD * len(self.good[node])) else []

    def unexplained(self) -> list[Pair]:
        """Bad pairs of nodes that are both good with others."""
        clear = {node for node in list(self.bad) if self.good[node] and not self.witnesses(node)}
        return [pair for pair in self.faults if clear.issuperset(pair)]

    def unconfirmed(self) -> list[Pair]:
        return [pair for pair in self.unexplained() if len(self.faults[pair]) == 1]


def usual_figures(links: Sequence[Link]) -> dict[str, tuple[float, str]]:
    """The median of each node's best: one slow node drags down two of the three pairs in a fleet of three."""
    best, units = defaultdict[str, dict[str, float]](dict), {}
    for link in links:
        for part, (value, unit) in link.figures.items():
            units[part] = unit
            for node in link.nodes:
                best[part][node] = (min if unit == "us" else max)(value, best[part].get(node, value))
    medians = {part: statistics.median_low if unit == "us" else statistics.median_high for part, unit in units.items()}
    return {part: (medians[part](best[part].values()), unit) for part, unit in units.items()}


def judge_links(nodes: Sequence[str], links: Sequence[Link]) -> tuple[dict[str, list[Finding]], list[Finding]]:
    """Findings by node, and those about the fleet. `nodes` are the ones that took part to the end."""
    standing, by_node = LinkSummary(links), defaultdict[str, list[Finding]](list)
    fleet = [*_judge_paths(standing), *_judge_gaps(standing, links)]
    for node in nodes if standing.usual else ():
        if witnesses := standing.witnesses(node):
            faults = [standing.faults[_ordered(node, partner)][0] for partner in witnesses]
            fault = min(faults, key=lambda fault: (fault.code != "link-corrupts", -faults.count(fault)))
            message = (
                f"The node's network is at fault: {fault.text}. "
                f"It did badly with {len(witnesses)} nodes, each of which did well with another."
            )
            by_node[node].append(_finding(fault.code, "fail", message, _ACTIONS[fault.code]))
        elif not standing.good[node]:
            seen = [standing.faults[_ordered(node, partner)][0].text for partner in sorted(standing.bad[node])]
            evidence = next(iter(seen), "no test of it finished")
            message = f"The scan could neither clear nor blame the node's network: {evidence}."
            by_node[node].append(gap("link-undecided", message, "Run it again with --links full and more nodes."))
    if len(nodes) == 2 and standing.usual:
        message = "Two nodes make one link, so there was none to compare its speed with."
        fleet.append(Finding(code="one-link", severity="info", message=message, check=LINKS))
    if any(link.simulated for link in links):
        message = "The network was simulated. The scan says nothing about real hardware."
        fleet.append(Finding(code="simulated", severity="info", message=message, check=LINKS))
    return dict(by_node), fleet


def _judge_paths(standing: LinkSummary) -> Iterator[Finding]:
    """Faults that belong to no node. Damaged data is never let go, even where nobody can be blamed for it."""
    damaged = [pair for pair, faults in standing.faults.items() if faults[0].code == "link-corrupts"]
    unblamed = [pair for pair in damaged if not any(map(standing.witnesses, pair))]
    pairs = list(dict.fromkeys([*unblamed, *standing.unexplained()]))
    pairs.sort(key=lambda pair: pair not in unblamed and len(standing.faults[pair]) == 1)
    for first, second in pairs[:_NAMED_PATHS]:
        fault, *again = standing.faults[first, second]
        message = f"Between {first} and {second}, {fault.text}."
        if again or fault.code == "link-corrupts":
            action = "Check the switches and cables between the two, and their own adapters."
            yield _finding("bad-path", "fail", message + " A second test agreed." * bool(again), action)
        else:
            message += " Both did well with others, and this pair was tested only once."
            yield _finding("path-unconfirmed", "warn", message, "Run it again with --links full.")
    if len(pairs) > _NAMED_PATHS:
        message = f"{len(pairs) - _NAMED_PATHS:,} more pairs did badly."
        yield _finding("more-paths", "warn", message, "Look for their pattern in the report's matrix.")


def _judge_gaps(standing: LinkSummary, links: Sequence[Link]) -> Iterator[Finding]:
    nowhere = {part: why for link in links for part, why in link.failed.items() if part not in standing.usual}
    for part, reason in nowhere.items():
        message = f"{part} worked between no two nodes: {reason.rstrip('.')}."
        yield gap("links-failed", message, "Look for a firewall, or name the right network with --interface.")
    for part, reason in {part: why for link in links for part, why in link.untested.items()}.items():
        count = sum(part in link.untested for link in links)
        message = f"{part} could not be run in {count:,} of {len(links):,} tests: {reason.rstrip('.')}."
        yield gap("links-untested", message, "Mend the cause, or leave the test out of --link-tests.")


def link_matrices(nodes: Sequence[str], links: Sequence[Link]) -> list[LinkMatrix]:
    """One for each part. A pair that was tested twice shows its latest figure."""
    standing, position = LinkSummary(links), {node: number for number, node in enumerate(nodes)}
    matrices = []
    for part, (_, unit) in standing.usual.items():
        cells, bad = dict[tuple[int, int], float | None](), set()
        for link in links:
            if part in link.figures or part in link.failed or part in link.corrupted:
                first, second = sorted(position[node] for node in link.nodes)
                cells[first, second] = link.figures[part][0] if part in link.figures else None
                if _ordered(*link.nodes) in standing.faults and any(f.part == part for f in standing.faults_of(link)):
                    bad.add((first, second))
        entries = [(*pair, value) for pair, value in cells.items()]
        title = part + " (simulated)" * any(link.simulated for link in links)
        matrices.append(
            LinkMatrix(
                title=title, unit=unit, nodes=[*nodes], links=entries, bad=sorted(bad), higher_is_better=unit != "us"
            )
        )
    return matrices


def gap(code: str, message: str, action: str) -> Finding:
    return Finding(code=code, severity="warn", untested=True, message=message, action=action, check=LINKS)


def _finding(code: str, severity: Severity, message: str, action: str) -> Finding:
    return Finding(code=code, severity=severity, message=message, action=action, check=LINKS)


def _ordered(first: str, second: str) -> Pair:
    return (first, second) if first < second else (second, first)
