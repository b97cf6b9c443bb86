"""Faults that need no statistics: return codes, error counters, heat, and results that are missing."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from nodeproof.judge.fleet.areas import RULES
from nodeproof.judge.fleet.causes import figure
from nodeproof.judge.fleet.groups import NodeGroup
from nodeproof.judge.fleet.robust import median
from nodeproof.records.results import Finding, Severity
from nodeproof.records.table import Column, FleetTable, Floats, Marks, Role

_HOT, _TOO_HOT, _HOTTER = 85, 95, 15  # degrees Celsius; the last is above the group's median
_MANY_CORRECTED = 1000
_EXPECTED_SHARE = 1 / 3  # of a group's nodes must report a metric for the rest to miss it
_AGAIN = "Read the benchmark's log on the node, then run it again."
Found = tuple[int, Finding]  # with the node's row


def counter_findings(table: FleetTable, group: NodeGroup) -> Iterator[Found]:
    hits: dict[tuple[int, Role, int | None], list[tuple[Column, float, float]]] = defaultdict(list)
    for index, column in enumerate(table.columns):
        values = table.values[group.rows, index]
        if column.role == "other" or not (suspect := _suspect(column, values)).any():
            continue
        usual = float(median(values[None], 1, lean=1 if column.better == "higher" else -1)[0])
        if column.role == "speed" and not RULES[column.area].steady and column.better == "higher" and usual < 1:
            continue  # a tiny rate that was rounded to zero
        for position in np.flatnonzero(suspect).tolist():
            hits[int(group.rows[position]), column.role, column.gpu].append((column, float(values[position]), usual))
    by_node: dict[tuple[int, str], list[Finding]] = defaultdict(list)
    for (row, _, _), found in hits.items():
        if finding := _finding(*max(found, key=lambda hit: abs(hit[1])), count=len(found)):
            by_node[row, finding.code].append(finding)
    for (row, _), findings in by_node.items():
        if len(findings) >= max(2, 0.75 * group.gpus):  # the same on every GPU is one trouble
            first = min(findings, key=lambda finding: finding.severity != "fail")
            first.gpu, first.count = None, sum(finding.count for finding in findings)
            first.message += f" The same holds for {len(findings) - 1} more GPUs or ranks."
            findings = [first]
        yield from ((row, finding) for finding in findings)


def _suspect(column: Column, values: Floats) -> Marks:
    if column.role in ("speed", "proof"):
        return values <= 0
    if column.role == "temperature":
        return values > min(_HOT, np.nan_to_num(median(values[None], 1)[0]) + _HOTTER)
    if column.role == "corrected":
        return values > max(_MANY_CORRECTED, 10 * np.nan_to_num(median(values[None], 1)[0]))
    return np.abs(values) > 0 if column.role == "return-code" else values > 0


def _finding(column: Column, value: float, usual: float, count: int) -> Finding | None:
    severity: Severity = "fail"
    where = column.place or "the node"
    untested, action = False, _AGAIN
    more = f" {count - 1:,} more results say the same." if count > 1 else ""
    if column.role == "return-code":
        name = f"{column.check}/{column.metric}".removesuffix("/return_code")
        how = "timed out" if value == 124 else f"failed with return code {value:g}"
        code, message = "benchmark-failed", f"{name} {how} on {where if column.gpu is None else f'rank {column.gpu}'}."
        if usual == value and value in (1, 2, 10, 30, 31, 34):  # bad arguments, no binary, unsupported hardware
            severity, untested = "warn", True
            action = "Most nodes give this code, so mend the benchmark's set-up and run it again."
    elif column.role == "errors":
        code, message = "hardware-errors", f"{column.family} is {figure(value)} on {where}, and should be 0."
        action = "Drain the node and reset the GPU. If the errors return, replace it."
    elif column.role == "corrected":
        code, severity = "corrected-errors", "warn"
        message = f"{column.family} is {figure(value)} on {where}; its peers have {figure(usual)}."
        action = "Watch the count: a rising one often comes before uncorrectable errors."
    elif column.role == "lost-contact":
        code, severity = "lost-contact", "warn"
        message, action = f"{figure(value)} connections to {where} failed.", RULES["network"].action
    elif column.role == "proof":
        code, message = "wrong-answer", f"{column.family} found wrong results on {where}."
        action = "Take it out of service, and run `nodeproof check` on the node to locate the fault."
    elif column.role == "temperature":
        if value <= _HOT - 10:
            return None
        code, message = "hot", f"{where} reached {figure(value)} °C; its peers reach {figure(usual)} °C."
        severity = "fail" if value >= _TOO_HOT or value > max(_HOT, usual + _HOTTER) else "warn"
        action = "Check the fans, the air flow and the heat sink."
    else:
        code, message = "no-work", f"{column.family} is {figure(value)} on {where}, so it measured no work."
        if usual == value and not RULES[column.area].steady:
            severity, untested = "warn", True
    return Finding(
        code=code,
        severity=severity,
        gpu=column.gpu,
        message=message + more,
        action=action,
        check=column.check,
        untested=untested,
        count=count,
    )


def missing_results(table: FleetTable, group: NodeGroup) -> Iterator[tuple[int, list[Column]]]:
    """What each node lacks that its peers report. Other settings or ports do not make it another result."""
    same: dict[tuple[object, ...], list[int]] = defaultdict(list)
    for index, column in enumerate(table.columns):
        if not column.optional:
            same[column.check, column.metric, column.gpu, column.peer].append(index)
    present = np.isfinite(table.values[group.rows]).T.copy()
    unreported = np.logical_and.reduce(np.isnan(table.values))  # named, but null on every node
    lacking: dict[int, list[Column]] = defaultdict(list)
    for indices in same.values():
        has = np.logical_or.reduce(present[indices])
        if not has.all() and (has.mean() >= _EXPECTED_SHARE or unreported[indices].all()):
            for row in group.rows[~has].tolist():
                lacking[row].append(table.columns[indices[0]])
    for row in group.rows[~present.any(axis=0)].tolist():
        if not table.nodes[row].statuses:
            lacking.setdefault(row, [])
    return iter(lacking.items())


def missing_finding(columns: list[Column], whose: str) -> Finding:
    checks, gpus = list(dict.fromkeys(column.check for column in columns)), {column.gpu for column in columns}
    shared = set.intersection(*({column.gpu, column.peer} for column in columns)) - {None} if columns else set()
    if len(columns) == 1:
        message = f"{columns[0].label} is missing or is not a number."
    elif columns:
        listed = ", ".join(checks[:4]) + (f" and {len(checks) - 4} more" if len(checks) > 4 else "")
        message = f"{len(columns):,} results that {whose} are missing or are not numbers, in {listed}."
    else:
        message = "The node reported no results."
    return Finding(
        code="missing-results",
        severity="warn",
        gpu=next(iter(gpus if len(gpus) == 1 else shared), None),
        message=message,
        action="Run the missing checks on the node again.",
        check=checks[0] if len(checks) == 1 else None,
        untested=True,
        count=max(len(columns), 1),
    )
