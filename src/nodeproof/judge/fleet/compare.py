"""What got worse between runs of the same nodes, beside what changed in them."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from nodeproof.errors import InputError
from nodeproof.judge.fleet.blocks import Block, blocks_of
from nodeproof.judge.fleet.causes import findings_for, outliers_for
from nodeproof.judge.fleet.counters import missing_finding
from nodeproof.judge.fleet.diagnose import diagnose
from nodeproof.judge.fleet.drift import drifting
from nodeproof.judge.fleet.limits import FEW_NODES, beside_siblings, limits_of, usual_tail
from nodeproof.judge.fleet.robust import as_loss, as_share, median
from nodeproof.judge.fleet.symptoms import HeldTo, Symptom, out_of_bounds, symptoms_of
from nodeproof.records.comparison import Change, Comparison, Shift
from nodeproof.records.diagnosis import NodeDiagnosis
from nodeproof.records.results import Finding, Severity, by_urgency, verdict_of
from nodeproof.records.table import FleetTable, Floats, Marks, Node

# A chip is compared with itself, so the differences between chips drop out and a smaller change counts.
_EFFECT, _PRIOR = 0.6, 0.5
_SURE = 0.4
_SHOWN_SHIFT = 0.02


def compare(series: list[FleetTable]) -> Comparison:
    """The tables share their columns and are oldest first. Each node's last results are held to its first."""
    new = series[-1]
    earlier = [_aligned(table, new) for table in series[:-1]]
    before: dict[str, Node] = {node.name: node for table in series[-2::-1] for node in table.nodes}
    if not before.keys() & {node.name for node in new.nodes}:
        raise InputError("no node has both an older and a newer run, so there is nothing to compare")
    old = replace(new, nodes=[before.get(node.name, node) for node in new.nodes], values=earlier[0].values.copy())
    for table in earlier[1:]:
        np.copyto(old.values, table.values, where=np.isnan(old.values))

    slower, drifts, shifts = _speed_changes(old, earlier, new)
    changes = [_changes(was, now) for was, now in zip(old.nodes, new.nodes, strict=True)]
    had = {node.node: {(f.code, f.gpu, f.severity) for f in node.findings} for node in diagnose(old).diagnosis.nodes}
    lost = np.isfinite(old.values) & ~np.isfinite(new.values) & np.array([not c.optional for c in new.columns], bool)
    nodes = []
    for row, (node, judged) in enumerate(zip(new.nodes, diagnose(new).diagnosis.nodes, strict=True)):
        if node.name not in before:
            findings = [Finding(code="new-node", severity="info", message="It has no older run to compare with.")]
        else:
            findings = _slowdowns(slower[row], drifts[row], node, changes[row])
            findings += _new_faults(judged.findings, had[node.name], findings)
            if lost[row].any() and not any(each.untested or each.code == "benchmark-failed" for each in findings):
                gap = missing_finding([new.columns[index] for index in np.flatnonzero(lost[row])], "it had before")
                findings.append(replace(gap, action="Run the same checks, with the same settings."))
        was = old.nodes[row]
        compared = NodeDiagnosis(
            node=node.name,
            verdict=verdict_of(findings),
            findings=by_urgency(findings),
            group=judged.group,
            injected=node.injected or was.injected,
            simulated=node.simulated or was.simulated,
            outliers=outliers_for(slower[row]),
        )
        nodes.append(compared)
    message, action = "It has older results, and no new ones.", "Run the checks on it again."
    gone = Finding(code="missing-results", severity="warn", message=message, action=action, untested=True)
    for name in sorted(before.keys() - {node.name for node in new.nodes}):
        missing = NodeDiagnosis(node=name, verdict="incomplete", findings=[gone])
        nodes.append(replace(missing, injected=before[name].injected, simulated=before[name].simulated))

    notes = [finding for table in series for finding in table.findings]
    return Comparison(
        verdict=verdict_of([*notes, *(finding for node in nodes for finding in node.findings)]),
        injected=any(node.injected for node in nodes),
        simulated=any(node.simulated for node in nodes),
        runs=len(series),
        findings=notes,
        changes=_gathered(changes),
        shifts=shifts,
        nodes=nodes,
    )


def _aligned(table: FleetTable, like: FleetTable) -> FleetTable:
    rows = {node.name: row for row, node in enumerate(table.nodes)}
    values = np.full_like(like.values, np.nan)
    for target, node in zip(values, like.nodes, strict=True):
        if node.name in rows:
            target[:] = table.values[rows[node.name]]
    return replace(like, values=values)


Symptoms = dict[int, list[Symptom]]


def _speed_changes(
    old: FleetTable, earlier: list[FleetTable], new: FleetTable
) -> tuple[Symptoms, Symptoms, list[Shift]]:
    rows, blocks = np.arange(len(new.nodes)), blocks_of(new.columns)
    slower: Symptoms = defaultdict(list)
    drifts: Symptoms = defaultdict(list)
    with np.errstate(all="ignore"):
        tail = usual_tail(replace(new, values=new.values / old.values), rows, blocks)
    shifts = []
    for block in blocks:
        speeds = block.speeds(new, rows)
        losses = block.speeds(old, rows) - speeds
        for symptom in symptoms_of(new, rows, block, losses, _worse(losses, block, tail), HeldTo("earlier", "before")):
            # With so few nodes the noise is assumed, and a shared host can swing further than that.
            symptom.certain = block.rule.steady or len(rows) >= FEW_NODES or symptom.loss > as_loss(_SURE)
            slower[symptom.row].append(symptom)
        for row, part, loss, runs in drifting([*(block.speeds(table, rows) for table in earlier), speeds], block):
            positions = block.parts[part]
            position = positions[np.nanargmin(np.abs(losses[row, positions] - loss))]
            index = block.columns[position]
            value = float(new.values[row, index])
            was = value * float(np.exp(loss * block.signs[position]))
            basis = HeldTo("earlier", f"{runs - 1} runs ago")
            drifts[row].append(Symptom(row, block.area, part, new.columns[index], value, was, loss, 1, basis, False))
        usual = float(median(losses.reshape(1, -1), 1)[0])
        if abs(usual) > max(_SHOWN_SHIFT, as_loss(block.rule.effect) / 3):
            shifts.append(Shift(check=block.check, area=block.area, faster=round(-as_share(usual), 4)))
    return slower, drifts, sorted(shifts, key=lambda shift: shift.faster)


def _worse(losses: Floats, block: Block, tail: float) -> Marks:
    """Noise is how the changes scatter. A change that every node shares is no noise, and counts in full."""
    shared = median(losses, 0) if len(losses) >= FEW_NODES else median(losses.reshape(1, -1), 1)
    effect, prior = block.rule.effect, block.rule.prior
    if block.rule.steady:
        effect, prior = max(0.03, _EFFECT * effect), _PRIOR * prior
    between, beside = limits_of(losses - shared, block, effect, prior, tail)
    apart = out_of_bounds(beside_siblings(losses, block), beside, block) & (losses > as_loss(effect))
    return out_of_bounds(losses, between, block) | apart


def _slowdowns(slower: list[Symptom], drifts: list[Symptom], node: Node, changes: list[Change]) -> list[Finding]:
    findings = findings_for(slower, node)
    if changes:
        listed = ", ".join(dict.fromkeys(change.what for change in changes))
        findings = [replace(each, action=f"Look first at what changed: {listed}.") for each in findings]
    for drift in findings_for(drifts, node):
        same = next((each for each in findings if each.gpu == drift.gpu), None)
        if same:
            same.code, same.message = "drift", f"{same.message} It has lost speed run after run."
        else:
            message = f"{drift.message} It is drifting: it has lost speed run after run."
            action = "Check its cooling and links before it gets worse."
            findings.append(replace(drift, code="drift", message=message, action=action))
    return findings


def _new_faults(
    now: list[Finding], had: set[tuple[str, int | None, Severity]], slowdowns: list[Finding]
) -> list[Finding]:
    """What the diagnosis of the new results finds and that of the old did not. Speed is judged by its change."""
    slow = {finding.gpu for finding in slowdowns}
    return [
        finding
        for finding in now
        if finding.severity != "info"
        and (
            (finding.code, finding.gpu, finding.severity) not in had or finding.code in ("lost-input", "repeated-node")
        )
        and finding.code not in ("different-configuration", "slower-kind")
        and not ("slow" in finding.code and (finding.gpu in slow or None in slow))
    ]


def _changes(old: Node, new: Node) -> list[Change]:
    def facts(node: Node) -> dict[str, str]:
        cards = {f"the card of {slot}": card for slot, card in node.identity.items()}
        return {"CPU": node.cpu_model, "GPUs": str(node.gpus), **node.configuration, **cards}

    was, now = facts(old), facts(new)
    names = [name for name in was | now if (name in was and name in now) or not name.endswith(" settings")]
    return [
        Change(what=name, old=was.get(name), new=now.get(name), nodes=[new.name])
        for name in names
        if was.get(name) != now.get(name)
    ]


def _gathered(by_node: list[list[Change]]) -> list[Change]:
    alike: dict[tuple[str, str | None, str | None], Change] = {}
    for change in (change for changes in by_node for change in changes):
        alike.setdefault((change.what, change.old, change.new), replace(change, nodes=[])).nodes += change.nodes
    return sorted(alike.values(), key=lambda change: -len(change.nodes))
