"""The diagnosis at the end of a fleet's run, with what only the coordinator saw."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

from nodeproof.fleet.agent.session import Loss, NodeLost
from nodeproof.fleet.store import FleetPlan, Store
from nodeproof.ingest.runs import build_table
from nodeproof.judge.fleet.diagnose import diagnose
from nodeproof.judge.links import gap, judge_links, link_matrices
from nodeproof.judge.node import judge
from nodeproof.judge.saved import load_fleet
from nodeproof.records.baseline import Baseline
from nodeproof.records.diagnosis import Assessment, NodeDiagnosis
from nodeproof.records.links import LINKS, Link
from nodeproof.records.results import COMPLETED, Finding, by_urgency, verdict_of
from nodeproof.records.run import Run
from nodeproof.records.table import FleetTable
from nodeproof.runner.supervisor import better_of
from nodeproof.suite.registry import all_checks

_REPEATED = "repeated_for_the_fleet"  # a fact of a result
_RESUME = "finish the run with --resume."
_ACTIONS: dict[Loss, str] = {
    "node-unreachable": f"See that it is up and lets you in without a prompt, then {_RESUME}",
    "node-not-installed": "Add --install, or name its interpreter with --python.",
    "node-hung": f"Look at its console, load and network. Reboot it if need be, then {_RESUME}",
    "node-lost": f"Look in its kernel log for a crash, a power cut or want of memory, then {_RESUME}",
    "node-error": f"Run `nodeproof check` on it, mend the cause, then {_RESUME}",
}


@dataclass
class FleetResult:
    lost: dict[str, NodeLost] = field(default_factory=dict)
    links: list[Link] = field(default_factory=list)
    scanned: list[str] = field(default_factory=list)  # the nodes that took part in a scan to its end
    unscanned: dict[str, str] = field(default_factory=dict)  # those that could not, and why
    interrupted: bool = False


def slow_checks(store: Store, baseline: Baseline | None) -> dict[str, set[str]]:
    """By node, the checks in which it looks slow beside the fleet, and which it has yet to run again."""
    nodes = diagnose(_table(store), baseline).diagnosis.nodes
    return {node.node: checks for node in nodes if (checks := _unrepeated(node, store))}


def with_repeat(first: Run, second: Run) -> Run:
    """The first run with the better figure of the two, and with any wrong answer that the second gave."""
    again = {(result.name, result.target): result for result in second.checks}
    for result in first.checks:
        if (repeat := again.get((result.name, result.target))) is None:
            continue
        result.observed += [f for f in repeat.observed if f.severity == "fail" and f not in result.observed]
        if repeat.status in COMPLETED:
            # The times stay the first run's, whose telemetry they point into.
            better = zip(result.measurements, better_of(result.measurements, repeat.measurements), strict=True)
            result.measurements = [replace(best, start=own.start, end=own.end) for own, best in better]
            result.attempts += repeat.attempts
        result.facts[_REPEATED] = repeat.status
    return judge(first)


def conclude(plan: FleetPlan, store: Store, outcome: FleetResult, baseline: Baseline | None) -> Assessment:
    table = _table(store, traces=True)
    by_link, notes = judge_links(outcome.scanned, outcome.links) if outcome.scanned else ({}, [])
    cleared = set(outcome.scanned) - by_link.keys() if not any(note.untested for note in notes) else set()
    for row in table.nodes:
        row.statuses |= {LINKS: "passed"} if row.name in cleared else {}
    own = defaultdict[str, list[Finding]](list, by_link)
    for node, loss in outcome.lost.items():
        own[node].append(_gap(loss.code, f"The node {str(loss).rstrip('.')}.", _ACTIONS[loss.code]))
    for node, reason in outcome.unscanned.items():
        own[node].append(gap("links-untested", f"Its links were not tested: {reason}.", "Check --interface."))
    for node in set(plan.nodes) - {node.name for node in table.nodes} - own.keys():
        own[node].append(_gap("interrupted", "The run ended before it reached this node.", _RESUME.capitalize()))
    if outcome.interrupted:
        notes.append(_gap("interrupted", "The run was interrupted.", _RESUME.capitalize()))
    own_in_order = {node: own[node] for node in plan.nodes if node in own}
    store.save_notes(own_in_order)
    matrices = link_matrices(plan.nodes, outcome.links)
    assessment = diagnose(table, baseline, node_findings=own_in_order, fleet_findings=notes, links=matrices)
    diagnosis = assessment.diagnosis
    for judged in diagnosis.nodes:
        _withhold_blame(judged, _unrepeated(judged, store))
    diagnosis.verdict = verdict_of([*diagnosis.findings, *(f for node in diagnosis.nodes for f in node.findings)])
    diagnosis.simulated |= any(link.simulated for link in outcome.links)
    diagnosis.injected |= plan.options.inject is not None
    return assessment


def _table(store: Store, traces: bool = False) -> FleetTable:
    return load_fleet([store.runs], traces=traces) if any(store.runs.glob("*.json")) else build_table([], [])


def _unrepeated(node: NodeDiagnosis, store: Store) -> set[str]:
    """A burn is its own confirmation, and too long to repeat. Injected slowness would not come again."""
    checks = all_checks()
    slow = {outlier.check for outlier in node.outliers if outlier.check in checks and not checks[outlier.check].soaks}
    if not slow or node.injected or (run := store.load(node.node)) is None:
        return set()
    return slow - {result.name for result in run.checks if _REPEATED in result.facts}


def _withhold_blame(node: NodeDiagnosis, unrepeated: set[str]) -> None:
    """Slowness that was seen only once, because the node or the run was lost before a second try."""
    if unrepeated:
        node.findings = by_urgency(
            replace(f, severity="warn", untested=True, message=f"{f.message} No second run has confirmed it.")
            if f.code.startswith("slow-") and f.check in (*unrepeated, None)
            else f
            for f in node.findings
        )
        node.verdict = verdict_of(node.findings)


def _gap(code: str, message: str, action: str) -> Finding:
    return Finding(code=code, severity="warn", untested=True, message=message, action=action)
