"""Nodes by checks: how each node did in each, for the heat map and the workbook."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nodeproof.judge.fleet.standings import changes_by_check
from nodeproof.records.diagnosis import Assessment
from nodeproof.records.results import UNFINISHED, verdict_of
from nodeproof.records.table import Floats

STATES = ("absent", "pass", "warn", "incomplete", "fail")
_OF_STATUS = {"passed": "pass", "warned": "warn", "failed": "fail"} | dict.fromkeys(UNFINISHED, "incomplete")


@dataclass
class Grid:
    checks: list[str]
    state: NDArray[np.int8]  # a position in STATES
    change: Floats  # the share by which the slowest part is faster or slower than it should be; NaN without speeds


def check_grid(assessment: Assessment) -> Grid:
    table, nodes = assessment.table, assessment.diagnosis.nodes
    columns = defaultdict(list)
    for index, column in enumerate(table.columns):
        columns[column.check].append(index)
    stated = [check for node in table.nodes for check, status in node.statuses.items() if status in _OF_STATUS]
    blamed = [finding.check for node in nodes for finding in node.findings if finding.check]
    checks = list(dict.fromkeys([*columns, *stated, *blamed]))

    state = np.zeros((len(nodes), len(checks)), np.int8)
    change = np.full(state.shape, np.nan, np.float32)
    measured = len(table.nodes)  # the nodes after these have no results
    speed_changes = changes_by_check(assessment)
    for number, check in enumerate(checks):
        state[:measured, number] = np.isfinite(table.values[:, columns[check]]).any(axis=1)
        change[:measured, number] = speed_changes.get(check, np.nan)
    position = {check: number for number, check in enumerate(checks)}
    for row in range(len(nodes)):
        for named, name in _states_of(assessment, row):
            if named in position:
                state[row, position[named]] = max(state[row, position[named]], STATES.index(name))
    return Grid(checks, state, change)


def _states_of(assessment: Assessment, row: int) -> Iterator[tuple[str | None, str]]:
    """Everything that says how the node did in a check. The worst counts."""
    table, node = assessment.table, assessment.diagnosis.nodes[row]
    for finding in node.findings:
        yield finding.check, verdict_of([finding])
    for outlier in node.outliers:
        yield outlier.check, "fail" if node.verdict == "fail" else "warn"
    if row >= len(table.nodes):
        return
    for check, status in table.nodes[row].statuses.items():
        yield check, _OF_STATUS.get(status, "absent")
    if any(finding.code == "missing-results" and not finding.check for finding in node.findings):
        lacking = np.isnan(table.values[row]) & ~np.isnan(assessment.usual[assessment.group_of[row]])
        for index in np.flatnonzero(lacking):
            yield table.columns[index].check, "incomplete"
