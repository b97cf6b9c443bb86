"""Several results for one node, folded into its present state."""

from dataclasses import replace

import numpy as np

from nodeproof.ingest.runs import Row
from nodeproof.records.results import Finding
from nodeproof.records.table import Column, Expected, Node

_MAX_NOTES = 20


def real_runs(history: list[Row]) -> list[Row]:
    """An injected or simulated run says nothing about a node that also has a real one."""
    return [row for row in history if not (row.node.injected or row.node.simulated)] or history[-1:]


def latest(history: list[Row], columns: list[Column]) -> Row:
    """The newest run, with the checks that it left out taken from the runs before it. `history` is oldest first."""
    runs = real_runs(history)
    *earlier, merged = runs
    notes = []
    if len(runs) < len(history):
        message = f"Injected or simulated runs of this node that were passed over: {len(history) - len(runs)}."
        notes.append(Finding("rehearsal-ignored", "info", message))
    for older in reversed(earlier):
        if older.node.statuses and merged.node.statuses:
            merged = _fill_in(merged, older, columns)
        else:  # SuperBench's results carry no time, so nothing says which is right
            message = f"The node appears twice, in {older.node.source} and in {merged.node.source}. The last is judged."
            action = "Remove one of them, or give the nodes different names."
            notes.append(Finding.not_tested("repeated-node", message, action))
    return replace(merged, node=replace(merged.node, findings=merged.node.findings + notes[:_MAX_NOTES]))


def _fill_in(newer: Row, older: Row, columns: list[Column]) -> Row:
    kept = older.node.statuses.keys() - newer.node.statuses.keys()  # the checks that only the older run has
    settings = {name: text for name, text in older.node.configuration.items() if name.removesuffix(" settings") in kept}
    has_the_load = any(trace.check in kept for trace in older.node.traces)
    node = replace(
        newer.node,
        findings=newer.node.findings + _standing_findings(newer.node, older.node, kept),
        statuses=older.node.statuses | newer.node.statuses,
        configuration=settings | newer.node.configuration,
        traces=older.node.traces if has_the_load else newer.node.traces,
    )
    keep = np.array([columns[position].check in kept for position in older.positions], bool)
    expected = None
    if older.expected and newer.expected:
        values = np.concatenate([older.expected.values[keep], newer.expected.values])
        expected = Expected(values, np.concatenate([older.expected.bases[keep], newer.expected.bases]))
    positions = np.concatenate([older.positions[keep], newer.positions])
    return Row(node, positions, np.concatenate([older.values[keep], newer.values]), expected)


def _standing_findings(newer: Node, older: Node, kept: set[str]) -> list[Finding]:
    """Those of the older run that the newer one neither repeats nor settles."""
    stated = {(finding.code, finding.gpu) for finding in newer.findings}
    standing = []
    for finding in older.findings:
        if (finding.code, finding.gpu) in stated:
            continue
        card = f"GPU {finding.gpu}"
        is_of_the_node = finding.check is None and not finding.untested
        if finding.check in kept or (kept and is_of_the_node):
            standing.append(finding)
        elif finding.code == "wrong-answer" and older.identity.get(card) == newer.identity.get(card):
            # Silent corruption comes and goes, so one clean run does not clear the card.
            message = f"In an earlier run ({older.source}): {finding.message}"
            standing.append(replace(finding, severity="warn", message=message))
    return standing
