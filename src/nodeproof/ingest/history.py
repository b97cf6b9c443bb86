"""Several results for one node, folded into its present state."""

from dataclasses import replace

import numpy as np

from nodeproof.ingest.runs import Row
from nodeproof.records.results import Finding
from nodeproof.records.table import Column, Expected


def real_runs(history: list[Row]) -> list[Row]:
    """A rehearsal says nothing about a node that also has a real run."""
    return [row for row in history if not (row.node.injected or row.node.simulated)] or history[-1:]


def latest(history: list[Row], columns: list[Column]) -> Row:
    """The newest run, with the checks that it left out taken from the runs before it. `history` is oldest first."""
    *earlier, merged = runs = real_runs(history)
    notes = []
    if len(runs) < len(history):
        message = f"Injected or simulated runs of this node that were passed over: {len(history) - len(runs)}."
        notes.append(Finding(code="rehearsal-ignored", severity="info", message=message))
    for older in reversed(earlier):
        if older.node.statuses and merged.node.statuses:
            merged = _fill_in(merged, older, columns)
        else:  # SuperBench's results carry no time, so nothing says which is right
            message = f"The node appears twice, in {older.node.source} and in {merged.node.source}. The last is judged."
            action = "Remove one of them, or give the nodes different names."
            notes.append(Finding(code="repeated-node", severity="warn", message=message, action=action, untested=True))
    return replace(merged, node=replace(merged.node, findings=merged.node.findings + notes[:20]))


def _fill_in(newer: Row, older: Row, columns: list[Column]) -> Row:
    node = newer.node
    kept = older.node.statuses.keys() - node.statuses.keys()
    stated = {(finding.code, finding.gpu) for finding in node.findings}
    findings = list(node.findings)
    for finding in older.node.findings:
        if (finding.code, finding.gpu) in stated:
            continue
        card = f"GPU {finding.gpu}"
        same_card = older.node.identity.get(card) == node.identity.get(card)
        if finding.check in kept or (kept and finding.check is None and not finding.untested):
            findings.append(finding)
        elif finding.code == "wrong-answer" and same_card:
            # Silent corruption comes and goes, so one clean run does not clear the card.
            message = f"In an earlier run ({older.node.source}): {finding.message}"
            findings.append(replace(finding, severity="warn", message=message))
    keep = np.array([columns[position].check in kept for position in older.positions], bool)
    settings = {name: text for name, text in older.node.configuration.items() if name.removesuffix(" settings") in kept}
    node = replace(
        node,
        findings=findings,
        statuses=older.node.statuses | node.statuses,
        configuration=settings | node.configuration,
        traces=older.node.traces if any(trace.check in kept for trace in older.node.traces) else node.traces,
    )
    positions = np.concatenate([older.positions[keep], newer.positions])
    expected = None
    if older.expected and newer.expected:
        values = np.concatenate([older.expected.values[keep], newer.expected.values])
        expected = Expected(values, np.concatenate([older.expected.bases[keep], newer.expected.bases]))
    return Row(node, positions, np.concatenate([older.values[keep], newer.values]), expected)
