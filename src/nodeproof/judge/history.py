"""Several results for one node, folded into its present state."""

from dataclasses import replace

import numpy as np

from nodeproof.ingest.runs import Row
from nodeproof.records.links import LINKS
from nodeproof.records.results import UNFINISHED, Finding
from nodeproof.records.table import Column, Expected, Node

_MAX_NOTES = 20


def real_runs(history: list[Row]) -> list[Row]:
    """An injected or simulated run says nothing about a node that also has a real one."""
    return [row for row in history if not row.node.is_rehearsal] or history[-1:]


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
        if older.node.start_time is None:  # as in SuperBench's results, so nothing says which is the later
            message = f"The node appears twice, in {older.node.source} and in {merged.node.source}. The last is judged."
            action = "Remove one of them, or give the nodes different names."
            notes.append(Finding.not_tested("repeated-node", message, action))
    return replace(merged, node=replace(merged.node, findings=merged.node.findings + notes[:_MAX_NOTES]))


def _fill_in(newer: Row, older: Row, columns: list[Column]) -> Row:
    new, old = newer.node, older.node
    kept = old.statuses.keys() - new.statuses.keys()  # the checks that only the older run has
    settings = {name: text for name, text in old.configuration.items() if name.removesuffix(" settings") in kept}
    has_the_load = any(trace.check in kept for trace in old.traces)
    node = replace(
        new,
        findings=new.findings + _standing_wrong_answers(old, new) + _standing_findings(old, new),
        statuses=old.statuses | new.statuses,
        settled=old.settled | new.settled,
        inherited=new.inherited | kept,
        configuration=settings | new.configuration,
        identity=old.identity | new.identity,
        traces=old.traces if has_the_load else new.traces,
    )
    older_columns = (columns[position] for position in older.positions)
    keep = np.array([not _is_superseded(old, new, column.check, column.gpu) for column in older_columns], bool)
    expected = None
    if older.expected and newer.expected:
        values = np.concatenate([older.expected.values[keep], newer.expected.values])
        expected = Expected(values, np.concatenate([older.expected.bases[keep], newer.expected.bases]))
    positions = np.concatenate([older.positions[keep], newer.positions])
    return Row(node, positions, np.concatenate([older.values[keep], newer.values]), expected)


def with_standing_faults(older: Node, newer: Node) -> Node:
    """`newer`, with each fault of `older` that it does not clear."""
    if older.is_rehearsal and not newer.is_rehearsal:
        return newer
    standing = _standing_findings(older, newer)
    # A clean scan leaves no trace in a node's results, so a mended link would never be cleared.
    faults = [finding for finding in standing if finding.severity == "fail" and finding.check != LINKS]
    return replace(
        newer,
        findings=newer.findings + _standing_wrong_answers(older, newer) + faults,
        settled=older.settled | newer.settled,
        identity=older.identity | newer.identity,
    )


def _standing_wrong_answers(older: Node, newer: Node) -> list[Finding]:
    """Silent corruption comes and goes, so no number of clean runs clears a card. Only its replacement does."""
    stated = {(finding.code, finding.gpu) for finding in newer.findings if finding.wrong_answer}
    slots = dict(newer.cards)
    standing = []
    for finding in older.findings:
        card = older.identity.get(f"GPU {finding.gpu}", "")
        was_removed = card not in slots and _was_swapped(older, newer, finding.gpu)
        gpu = slots.get(card, finding.gpu)
        if not finding.wrong_answer or was_removed or (finding.code, gpu) in stated:
            continue
        message = f"In an earlier run ({older.source}): {finding.message} No later run clears a wrong answer."
        if gpu != finding.gpu:
            message += f" That card is now GPU {gpu}."
        standing.append(replace(finding, gpu=gpu, message=message))
    return standing


def _standing_findings(older: Node, newer: Node) -> list[Finding]:
    """The older run's other findings, where the newer one neither repeats nor settles them."""
    stated = {(finding.code, finding.gpu, finding.severity) for finding in newer.findings}
    standing = []
    for finding in older.findings:
        is_repeated = (finding.code, finding.gpu, finding.severity) in stated
        if not finding.wrong_answer and not is_repeated and _stands(finding, older, newer):
            standing.append(finding)
    return standing


def _stands(finding: Finding, older: Node, newer: Node) -> bool:
    if finding.check is not None:
        is_retold = finding.untested and finding.check in newer.statuses and _was_tried(newer, finding)
        return not is_retold and not _is_superseded(older, newer, finding.check, finding.gpu)
    if _was_swapped(older, newer, finding.gpu):
        return False
    if not finding.untested:
        return not older.settled <= newer.settled
    # A gap that stopped several checks, or that is about the GPUs as a whole, stands until those are tried again.
    not_retried = any(status in UNFINISHED and check not in newer.statuses for check, status in older.statuses.items())
    return not_retried or (_tests_gpus(older) and not _tests_gpus(newer))


def _tests_gpus(node: Node) -> bool:
    return any(gpu is not None for _, gpu in node.settled)


def _was_tried(newer: Node, gap: Finding) -> bool:
    """Whether the newer run has a gap of its own there, which says all that the older one would."""
    return any(finding.untested and finding.gpu in (None, gap.gpu) for finding in newer.findings)


def _is_superseded(older: Node, newer: Node, check: str, gpu: int | None) -> bool:
    """Only a result that is whole takes the place of an older one: not that of a busy GPU, or of a crash."""
    if (check, gpu) in newer.settled or (check, None) in newer.settled or _was_swapped(older, newer, gpu):
        return True
    # A finding on no one GPU, such as two that disagree, is settled once all that it may concern are.
    concerned = {target for target in older.settled if target[0] == check}
    return gpu is None and bool(concerned) and concerned <= newer.settled


def _was_swapped(older: Node, newer: Node, gpu: int | None) -> bool:
    slot = f"GPU {gpu}"
    return slot in older.identity and slot in newer.identity and older.identity[slot] != newer.identity[slot]
