"""The diagnosis at the end of a fleet's run: the nodes' own results, and what only the coordinator saw."""

from collections import defaultdict
from dataclasses import replace

from nodeproof.judge.fleet.diagnose import diagnose
from nodeproof.judge.links import judge_links, link_matrices
from nodeproof.records.baseline import Baseline
from nodeproof.records.diagnosis import Assessment, NodeDiagnosis
from nodeproof.records.fleet_run import FleetRun, LossCode
from nodeproof.records.links import LINKS, NodeNotes
from nodeproof.records.results import Finding
from nodeproof.records.table import FleetTable

_RESUME = "finish the run with --resume."
_ACTIONS: dict[LossCode, str] = {
    "node-unreachable": f"See that it is up and lets you in without a prompt, then {_RESUME}",
    "node-not-installed": "Add --install, or name its interpreter with --python.",
    "node-hung": f"Look at its console, load and network. Reboot it if need be, then {_RESUME}",
    "node-lost": f"Look in its kernel log for a crash, a power cut or want of memory, then {_RESUME}",
    "node-error": f"Run `nodeproof check` on it, mend the cause, then {_RESUME}",
}


def judge_fleet_run(run: FleetRun, table: FleetTable, baseline: Baseline | None) -> tuple[Assessment, list[NodeNotes]]:
    """The assessment, and the part of it that the nodes' runs do not hold."""
    link_findings, fleet_findings = judge_links(run.scanned, run.links)
    if not any(finding.untested for finding in fleet_findings):
        _mark_links_passed(table, set(run.scanned) - link_findings.keys())
    if run.interrupted:
        fleet_findings.append(Finding.not_tested("interrupted", "The run was interrupted.", _RESUME.capitalize()))
    notes = _node_notes(run, link_findings, reached={node.name for node in table.nodes})
    for node in table.nodes:
        node.unconfirmed = frozenset(run.unconfirmed.get(node.name, ()))
    assessment = diagnose(
        table,
        baseline,
        node_findings={note.node: note.findings for note in notes},
        fleet_findings=fleet_findings,
        links=link_matrices(run.nodes, run.links),
    )
    diagnosis = assessment.diagnosis
    diagnosis.simulated |= any(link.simulated for link in run.links)
    diagnosis.injected |= run.injected
    return assessment, _with_baseline_findings(notes, diagnosis.nodes, table)


def unfinished_notes(nodes: list[str]) -> list[NodeNotes]:
    """What holds for each node until the fleet's run has ended."""
    gap = Finding.not_tested("interrupted", "The fleet's run has not ended.", f"If it was cut short, {_RESUME}")
    return [NodeNotes(node=node, findings=[gap]) for node in nodes]


def _with_baseline_findings(notes: list[NodeNotes], nodes: list[NodeDiagnosis], table: FleetTable) -> list[NodeNotes]:
    """A later `diagnose` may not be given the baseline, and must not pass a node that failed it."""
    by_node = {note.node: note for note in notes}
    in_runs = {node.name: node.findings for node in table.nodes}
    for node in nodes:
        own = in_runs.get(node.node, [])
        if added := [finding for finding in node.findings if finding.basis == "baseline" and finding not in own]:
            note = by_node.get(node.node) or NodeNotes(node=node.node, findings=[])
            by_node[node.node] = replace(note, findings=[*note.findings, *added])
    return list(by_node.values())


def _mark_links_passed(table: FleetTable, cleared: set[str]) -> None:
    for node in table.nodes:
        if node.name in cleared:
            node.statuses[LINKS] = "passed"


def _node_notes(run: FleetRun, link_findings: dict[str, list[Finding]], reached: set[str]) -> list[NodeNotes]:
    findings = defaultdict(list, {node: list(found) for node, found in link_findings.items()})
    for node, loss in run.lost.items():
        findings[node].append(
            Finding.not_tested(loss.code, f"The node {loss.reason.rstrip('.')}.", _ACTIONS[loss.code])
        )
    for node, reason in run.unscanned.items():
        message = f"Its links were not tested: {reason}."
        findings[node].append(Finding.not_tested("links-untested", message, "Check --interface.", check=LINKS))
    for node in set(run.nodes) - reached - findings.keys():
        message = "The run ended before it reached this node."
        findings[node].append(Finding.not_tested("interrupted", message, _RESUME.capitalize()))
    return [
        NodeNotes(node=node, findings=findings[node], unconfirmed=sorted(run.unconfirmed.get(node, ())))
        for node in run.nodes
        if node in findings or node in run.unconfirmed
    ]
