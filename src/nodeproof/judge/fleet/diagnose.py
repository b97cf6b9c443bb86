"""Which nodes of a fleet are bad, and why."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from nodeproof.judge.fleet.areas import SYMMETRIC
from nodeproof.judge.fleet.blocks import Block, blocks_of
from nodeproof.judge.fleet.bounds import Bounds, bounds_for
from nodeproof.judge.fleet.causes import findings_for, outliers_for
from nodeproof.judge.fleet.configuration import differences, odd_fingerprints, usual_configuration
from nodeproof.judge.fleet.counters import counter_findings, missing_finding, missing_results
from nodeproof.judge.fleet.datasheet import against_datasheet, typical_speeds
from nodeproof.judge.fleet.groups import NodeGroup, group_nodes
from nodeproof.judge.fleet.limits import OutlierLimits, beside_siblings, learn, usual_tail
from nodeproof.judge.fleet.robust import as_loss, median
from nodeproof.judge.fleet.symptoms import BASELINE, PEERS, SIBLINGS, Symptom, out_of_bounds, symptoms_of
from nodeproof.records.baseline import Baseline
from nodeproof.records.diagnosis import Assessment, Diagnosis, LinkMatrix, NodeDiagnosis
from nodeproof.records.results import Finding, by_urgency, verdict_of
from nodeproof.records.table import Column, FleetTable, Floats, Node

_ALONE_EFFECT = 0.10
_HALVED = 0.42  # more than the far socket costs: lanes or a PCIe generation were lost


def diagnose(
    table: FleetTable,
    baseline: Baseline | None = None,
    *,
    node_findings: Mapping[str, Sequence[Finding]] | None = None,
    fleet_findings: Sequence[Finding] = (),
    links: Sequence[LinkMatrix] = (),
) -> Assessment:
    """`node_findings` are the caller's own, by node name, and may name nodes of which the table has no results."""
    blocks = blocks_of(table.columns)
    groups = group_nodes(table, blocks)
    extra = dict(node_findings or {})
    notes = [*table.findings, *fleet_findings]
    group_of, judged = np.zeros(len(table.nodes), np.intp), {}
    expected = np.full((len(groups), len(table.columns)), np.nan, np.float32)
    limit = expected.copy()
    for number, group in enumerate(groups):
        group_of[group.rows] = number
        review = Review(table, group, blocks, bounds_for(baseline, table, group) if baseline else None)
        for block in blocks:
            centre, limits = review.measure(block)
            expected[number, block.columns] = block.values(centre)
            limit[number, block.columns] = block.values(centre - np.minimum(limits.single, limits.joint))
        review.count()
        if baseline:
            review.require_baseline()
        notes += review.notes
        for row in group.rows.tolist():
            node = table.nodes[row]
            findings = by_urgency([*review.findings(row), *extra.pop(node.name, ())])
            judged[row] = NodeDiagnosis(
                node=node.name,
                verdict=verdict_of(findings),
                findings=findings,
                group=group.name,
                injected=node.injected,
                simulated=node.simulated,
                outliers=outliers_for(review.symptoms.get(row, [])),
            )
    nodes = [judged[row] for row in range(len(table.nodes))]
    nodes += [
        NodeDiagnosis(node=name, verdict=verdict_of(own), findings=by_urgency(own)) for name, own in extra.items()
    ]
    diagnosis = Diagnosis(
        verdict=verdict_of([*notes, *(each for node in nodes for each in node.findings)]) if nodes else "incomplete",
        injected=any(node.injected for node in nodes),
        simulated=any(node.simulated for node in nodes),
        findings=by_urgency(notes),
        groups={group.name: len(group.rows) for group in groups},
        nodes=nodes,
    )
    return Assessment(
        diagnosis=diagnosis, table=table, group_of=group_of, expected=expected, limit=limit, links=list(links)
    )


class Review:
    """Gathers the evidence on one group of nodes."""

    def __init__(self, table: FleetTable, group: NodeGroup, blocks: list[Block], bounds: Bounds | None) -> None:
        self.table, self.group, self.bounds = table, group, bounds
        self.symptoms: dict[int, list[Symptom]] = defaultdict(list)
        self.others: dict[int, list[Finding]] = defaultdict(list)
        self.missing: dict[int, list[Column]] = {}
        self.notes: list[Finding] = []
        self._tail = usual_tail(table, group.reference_rows, blocks)
        self._is_reference = np.isin(group.rows, group.reference_rows)

    def measure(self, block: Block) -> tuple[Floats, OutlierLimits]:
        """Find a block's symptoms. Returns the yardstick that it used."""
        table, rows = self.table, self.group.rows
        speeds = block.speeds(table, rows)
        is_reference = self._is_reference & ~np.isnan(speeds).all(axis=1)
        centre, limits, sibling_limits = learn(speeds[is_reference], block, self._tail)
        if len(rows) == 1:  # its siblings are its only yardstick
            for family in block.families:
                centre[family] = median(speeds[:, family], 1, lean=1)[0]
        saved = np.zeros(len(centre), bool)
        if self.bounds:
            saved_centre, saved_limits = self.bounds.reference(table.columns, block)
            saved = ~np.isnan(saved_centre)
            centre = np.where(saved, saved_centre, centre)
            limits.single[saved], limits.joint[saved] = saved_limits.single[saved], saved_limits.joint[saved]
        losses = centre - speeds
        beside = out_of_bounds(beside_siblings(losses, block), sibling_limits, block)
        # Fast siblings make no part slow.
        marks = out_of_bounds(losses, limits, block) | (beside & (losses > 0.75 * as_loss(block.rule.effect)) & ~saved)
        alone = is_reference.sum() < 2
        if alone:  # its links differ by its layout, which only a second node would show
            node = table.nodes[self.group.reference_rows[0]]
            alike = not node.judged and block.area in (SYMMETRIC if node.statuses else (*SYMMETRIC, "adapter"))
            halved = not node.judged and block.area == "host-link"
            least = as_loss(_ALONE_EFFECT) if alike else as_loss(_HALVED) if halved else np.inf
            marks &= saved | ~is_reference[:, None] | (losses > least)
        found = [
            *symptoms_of(table, rows, block, losses, marks & saved, BASELINE),
            *symptoms_of(table, rows, block, losses, marks & ~saved, SIBLINGS if alone else PEERS),
        ]
        known = {(symptom.row, symptom.part) for symptom in found}
        if not saved.all():
            rated = against_datasheet(table, self.group, block, speeds, self.notes)
            found += [symptom for symptom in rated if (symptom.row, symptom.part) not in known]
        for symptom in found:
            self.symptoms[symptom.row].append(symptom)
        if alone:  # a result is not what is expected of itself
            sheet = typical_speeds(table, self.group, block)
            centre[[family[0] for family in block.families if len(family) == 1 and not saved[family[0]]]] = np.nan
            centre = np.where(saved | np.isnan(sheet), centre, sheet)
            limits.single[~saved] = limits.joint[~saved] = np.inf
        return centre, limits

    def count(self) -> None:
        """Find what needs no statistics."""
        table, group = self.table, self.group
        members = {row: table.nodes[row] for row in group.reference_rows.tolist()}
        for row, finding in [*counter_findings(table, group), *odd_fingerprints(members)]:
            self.others[row].append(finding)
        self.missing = dict(missing_results(table, group))
        usual, notes = usual_configuration(list(members.values()))
        self.notes += notes
        for row in group.rows.tolist():
            self.others[row] += differences(table.nodes[row], usual, "its peers")
            self.others[row] += [group.doubt] if group.doubt else []
        if len(group.rows) == 1 < len(table.nodes) and not self.bounds:
            message = "No other node has this hardware, so it was compared only with itself and its data sheet."
            self.others[int(group.rows[0])].append(Finding(code="no-peers", severity="info", message=message))
        if len(table.nodes) == 1 and not (self.bounds or table.nodes[0].statuses or table.nodes[0].gpu_model):
            message = "With one node, no GPU model and no baseline, its speeds had nothing outside it to be held to."
            action = "Name the GPU with --gpu, or give --baseline."
            self.notes.append(Finding(code="no-yardstick", severity="warn", message=message, action=action))

    def require_baseline(self, only_checks_run: bool = False) -> None:
        if self.bounds is None:
            message = f"The baseline has no limits for this hardware and these checks ({self.group.name})."
            action = "Learn a baseline from healthy nodes of this kind with `nodeproof baseline`."
            for row in self.group.rows.tolist():
                gap = Finding(code="no-baseline", severity="warn", message=message, action=action, untested=True)
                self.others[row].append(gap)
            return
        for row, columns in self.bounds.missing(self.table, self.group, only_checks_run):
            if row not in self.missing and not _explained(self.table.nodes[row].findings, columns):
                gap = missing_finding(columns, "the baseline holds")
                self.others[row].append(replace(gap, action="Run these checks with the baseline's level and settings."))
        self.group.gpus = max(self.group.gpus, self.bounds.group.gpus)

    def findings(self, row: int) -> list[Finding]:
        node = self.table.nodes[row]
        findings = [*node.findings, *self.others.get(row, ())]
        if row in self.symptoms:
            findings = _join(findings, findings_for(self.symptoms[row], node), self.symptoms[row])
        missing = self.missing.get(row)
        if 0 < node.gpus < self.group.gpus:
            findings.append(_missing_gpus(node, self.group.gpus, missing or []))
        elif missing is not None and not _explained(findings, missing):
            findings.append(missing_finding(missing, "its peers report"))
        return findings


def _explained(findings: list[Finding], missing: list[Column]) -> bool:
    """Whether every missing result belongs to a check that is already said to have failed or not finished."""
    blamed = {finding.check for finding in findings if finding.untested or finding.severity == "fail"}
    return bool(missing) and all(column.check in blamed for column in missing)


def _missing_gpus(node: Node, expected: int, missing: list[Column]) -> Finding:
    gone = missing_finding(missing, "").gpu
    built_so = node.gpus.bit_count() == 1 and expected > 2
    return Finding(
        code="missing-gpu",
        severity="warn" if built_so else "fail",
        gpu=gone,
        message=f"The node has results for {node.gpus} GPUs, where {expected} are expected.",
        action="Look for the missing GPU with `nvidia-smi` and in the kernel log.",
        untested=built_so,
    )


def _same_story(known: Finding, slow: Finding, checks: set[str]) -> bool:
    cause = (known.code, slow.code) == ("pcie-degraded", "slow-host-copy")
    return cause or (known.check in checks and not known.untested)


def _join(known: list[Finding], slow: list[Finding], symptoms: list[Symptom]) -> list[Finding]:
    """Add findings of slowness, unless the node's own run has already named the cause."""
    joined = list(known)
    for finding in slow:
        on_part = [each for each in joined if each.gpu == finding.gpu or None in (each.gpu, finding.gpu)]
        if any(each.code == "gpu-busy" and each in known for each in on_part):
            continue
        checks = {symptom.column.check for symptom in symptoms if finding.gpu in (None, symptom.part.gpu)}
        same = [each for each in on_part if each in known and _same_story(each, finding, checks)]
        if any(each.severity == "fail" for each in same):
            continue
        heat = [each for each in on_part if each.code == "hot" and each.gpu == finding.gpu]
        told = [each for each in same if each.gpu == finding.gpu and "slow" in each.code] + heat
        if told and finding.severity == "fail":  # the earlier finding may know the cause, so its words stay
            joined.remove(told[0])
            finding = replace(finding, message=f"{finding.message} {told[0].message}", action=told[0].action)
        joined.append(finding)
    return joined
