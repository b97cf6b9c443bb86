"""From tests between pairs of nodes to the node, or the path, that is at fault."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from nodeproof.records.diagnosis import LinkMatrix
from nodeproof.records.links import LINKS, Link, LinkKind, LinkMetric, Pair
from nodeproof.records.results import Finding

FaultCode = Literal["slow-link", "dead-link", "link-corrupts"]

# A link is slow below this share of the usual bandwidth. A CPU sets the pace of TCP and Gloo, so they are unsteady.
_SLOW_SHARES: dict[LinkKind, float] = {
    "rdma-write": 0.7,
    "gpu-all-reduce": 0.7,
    "tcp-bandwidth": 0.5,
    "cpu-all-reduce": 0.5,
}
# A round trip is slow at this many times the usual, and no less than this many microseconds above it.
_LATE_TIMES = 5
_LATE_MARGIN = 1000
# A node is blamed once so many sound nodes did badly with it, and so many for each that did well.
_LEAST_BAD_PARTNERS = 2
_BAD_FOR_EACH_GOOD = 3
_NAMED_PATHS = 20
_ACTIONS: dict[FaultCode, str] = {
    "slow-link": "Drain the node. Check its cable, its port's speed and error counters, and its switch port.",
    "dead-link": "Drain the node. Check its cable, interface, routes, MTU and firewall.",
    "link-corrupts": "Take the node out of service. Check its adapter, cable and memory.",
}


@dataclass(frozen=True, slots=True)
class LinkFault:
    code: FaultCode
    metric: LinkMetric
    text: str

    @property
    def corrupts(self) -> bool:
        return self.code == "link-corrupts"


class LinkSummary:
    """Each node's good and bad partners. A pair is good if any test of it was, unless data arrived damaged."""

    def __init__(self, links: Sequence[Link]) -> None:
        self.usual = usual_figures(links)
        faults: dict[Pair, list[LinkFault]] = defaultdict(list)
        sound = set()
        for link in links:
            if fault := next(self.faults_of(link), None):
                faults[_ordered(*link.nodes)].append(fault)
            elif link.figures:
                sound.add(_ordered(*link.nodes))
        for found in faults.values():
            found.sort(key=lambda fault: not fault.corrupts)
        # By bad pair: the worst fault of each of its tests, with damaged data first.
        self.faults = {pair: found for pair, found in faults.items() if found[0].corrupts or pair not in sound}
        self.good = _partners(sound - self.faults.keys())
        self.bad = _partners(self.faults)

    def faults_of(self, link: Link) -> Iterator[LinkFault]:
        """The worst first."""
        for result in link.with_status("corrupted"):
            text = f"{result.metric.title} delivered damaged data ({result.reason.rstrip('.')})"
            yield LinkFault("link-corrupts", result.metric, text)
        for result in link.with_status("failed"):
            if result.metric in self.usual:  # what works between no two nodes says nothing about these two
                yield LinkFault(
                    "dead-link", result.metric, f"{result.metric.title} failed ({result.reason.rstrip('.')})"
                )
        for metric, value in link.figures.items():
            usual = self.usual[metric]
            if _is_slow(metric, value, usual):
                text = f"{metric.title} was {value:.3g} {metric.unit}, where {usual:.3g} is usual"
                yield LinkFault("slow-link", metric, text)

    def sound_bad_partners(self, node: str) -> list[str]:
        """Partners that were bad with this node and good with another."""
        return sorted(partner for partner in self.bad[node] if self.good[partner])

    def is_to_blame(self, node: str) -> bool:
        needed = max(_LEAST_BAD_PARTNERS, _BAD_FOR_EACH_GOOD * len(self.good[node]))
        return len(self.sound_bad_partners(node)) >= needed

    def unexplained(self) -> list[Pair]:
        """Bad pairs of nodes that are both good with others."""
        clear = {node for node in list(self.bad) if self.good[node] and not self.is_to_blame(node)}
        return [pair for pair in self.faults if clear.issuperset(pair)]

    def unconfirmed(self) -> list[Pair]:
        return [pair for pair in self.unexplained() if len(self.faults[pair]) == 1]


def _is_slow(metric: LinkMetric, value: float, usual: float) -> bool:
    if metric.better == "lower":
        return value > max(_LATE_TIMES * usual, usual + _LATE_MARGIN)
    return value < _SLOW_SHARES[metric.kind] * usual


def _partners(pairs: Iterable[Pair]) -> defaultdict[str, set[str]]:
    partners = defaultdict[str, set[str]](set)
    for first, second in pairs:
        partners[first].add(second)
        partners[second].add(first)
    return partners


def usual_figures(links: Sequence[Link]) -> dict[LinkMetric, float]:
    """The median of each node's best: one slow node drags down two of the three pairs in a fleet of three."""
    best = defaultdict[LinkMetric, dict[str, float]](dict)
    for link in links:
        for metric, value in link.figures.items():
            better_of = min if metric.better == "lower" else max
            for node in link.nodes:
                best[metric][node] = better_of(value, best[metric].get(node, value))
    usual = {}
    for metric, by_node in best.items():
        median = statistics.median_low if metric.better == "lower" else statistics.median_high
        usual[metric] = median(by_node.values())
    return usual


def judge_links(nodes: Sequence[str], links: Sequence[Link]) -> tuple[dict[str, list[Finding]], list[Finding]]:
    """Findings by node, and those about the fleet. `nodes` are the ones that took part to the end."""
    by_node = _judge_hardware_errors(links)
    if not nodes:  # half a scan can neither clear nor blame a node, but damaged data needs no comparison
        damaged = [link for link in links if link.with_status("corrupted")]
        return by_node, list(_judge_paths(LinkSummary(damaged)))
    summary = LinkSummary(links)
    fleet = [*_judge_paths(summary), *_judge_untested(summary, links)]
    for node in nodes:
        if summary.usual and (finding := _judge_node(summary, node)):
            by_node.setdefault(node, []).append(finding)
    if len(nodes) == 2 and summary.usual:
        message = "Two nodes make one link, so there was none to compare its speed with."
        fleet.append(Finding("one-link", "info", message, check=LINKS))
    if any(link.simulated for link in links):
        message = "The network was simulated. The scan says nothing about real hardware."
        fleet.append(Finding("simulated", "info", message, check=LINKS))
    return by_node, fleet


def _judge_hardware_errors(links: Sequence[Link]) -> dict[str, list[Finding]]:
    by_node = {}
    for link in links:
        for result in link.results:
            if result.hardware_error_on is not None:
                message = f"{result.metric.title} met a hardware error ({result.reason.rstrip('.')})."
                action = "Drain the node and reset the GPU."
                by_node[result.hardware_error_on] = [
                    Finding("cuda-hardware-error", "fail", message, action, check=LINKS)
                ]
    return by_node


def _judge_node(summary: LinkSummary, node: str) -> Finding | None:
    if summary.is_to_blame(node):
        partners = summary.sound_bad_partners(node)
        faults = [summary.faults[_ordered(node, partner)][0] for partner in partners]
        fault = max(faults, key=lambda fault: (fault.corrupts, faults.count(fault)))
        message = (
            f"The node's network is at fault: {fault.text}. "
            f"It did badly with {len(partners)} nodes, each of which did well with another."
        )
        return Finding(fault.code, "fail", message, _ACTIONS[fault.code], check=LINKS)
    if summary.good[node]:
        return None
    seen = "no test of it finished"
    if summary.bad[node]:
        seen = summary.faults[_ordered(node, min(summary.bad[node]))][0].text
    message = f"The scan could neither clear nor blame the node's network: {seen}."
    return Finding.not_tested("link-undecided", message, "Run it again with --links full and more nodes.", check=LINKS)


def _judge_paths(summary: LinkSummary) -> Iterator[Finding]:
    """Faults that belong to no node. Damaged data is never let go, even where nobody can be blamed for it."""
    damaged = [pair for pair, faults in summary.faults.items() if faults[0].corrupts]
    unblamed = [pair for pair in damaged if not any(map(summary.is_to_blame, pair))]
    pairs = list(dict.fromkeys([*unblamed, *summary.unexplained()]))
    pairs.sort(key=lambda pair: not _is_proven(summary.faults[pair]))
    for pair in pairs[:_NAMED_PATHS]:
        yield _judge_path(pair, summary.faults[pair])
    if len(pairs) > _NAMED_PATHS:
        message = f"{len(pairs) - _NAMED_PATHS:,} more pairs did badly."
        yield Finding("more-paths", "warn", message, "Look for their pattern in the report's matrix.", check=LINKS)


def _is_proven(faults: list[LinkFault]) -> bool:
    return len(faults) > 1 or faults[0].corrupts


def _judge_path(pair: Pair, faults: list[LinkFault]) -> Finding:
    message = f"Between {pair[0]} and {pair[1]}, {faults[0].text}."
    if not _is_proven(faults):
        message += " Both did well with others, and this pair was tested only once."
        return Finding("path-unconfirmed", "warn", message, "Run it again with --links full.", check=LINKS)
    if len(faults) > 1:
        message += " A second test agreed."
    action = "Check the switches and cables between the two, and their own adapters."
    return Finding("bad-path", "fail", message, action, check=LINKS)


def _judge_untested(summary: LinkSummary, links: Sequence[Link]) -> Iterator[Finding]:
    failures = {result.metric: result.reason for link in links for result in link.with_status("failed")}
    for metric, reason in failures.items():
        if metric not in summary.usual:
            message = f"{metric.title} worked between no two nodes: {reason.rstrip('.')}."
            action = "Look for a firewall, or name the right network with --interface."
            yield Finding.not_tested("links-failed", message, action, check=LINKS)
    skip_reasons = defaultdict[LinkMetric, list[str]](list)
    for link in links:
        for result in link.with_status("untested"):
            skip_reasons[result.metric].append(result.reason.rstrip("."))
    for metric, reasons in skip_reasons.items():
        message = f"{metric.title} could not be run in {len(reasons):,} of {len(links):,} tests: {reasons[-1]}."
        action = "Mend the cause, or leave the test out of --link-tests."
        yield Finding.not_tested("links-untested", message, action, check=LINKS)


def link_matrices(nodes: Sequence[str], links: Sequence[Link]) -> list[LinkMatrix]:
    """One for each metric. A pair that was tested twice shows its latest figure."""
    summary = LinkSummary(links)
    return [_matrix(metric, nodes, links, summary) for metric in summary.usual]


def _matrix(metric: LinkMetric, nodes: Sequence[str], links: Sequence[Link], summary: LinkSummary) -> LinkMatrix:
    position = {node: number for number, node in enumerate(nodes)}
    cells: dict[tuple[int, int], float | None] = {}
    bad = set()
    for link in links:
        if not any(result.metric == metric and result.status != "untested" for result in link.results):
            continue
        first, second = sorted(position[node] for node in link.nodes)
        cells[first, second] = link.figures.get(metric)
        pair_is_bad = _ordered(*link.nodes) in summary.faults
        if pair_is_bad and metric in {fault.metric for fault in summary.faults_of(link)}:
            bad.add((first, second))
    simulated = any(link.simulated for link in links)
    return LinkMatrix(
        title=f"{metric.title} (simulated)" if simulated else metric.title,
        unit=metric.unit,
        nodes=list(nodes),
        links=[(*cell, value) for cell, value in cells.items()],
        bad=sorted(bad),
        higher_is_better=metric.better == "higher",
    )


def _ordered(first: str, second: str) -> Pair:
    return (first, second) if first < second else (second, first)
