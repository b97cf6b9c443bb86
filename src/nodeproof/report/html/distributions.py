"""Histograms of a fleet's speeds, with the outliers marked."""

from collections import Counter, defaultdict

import numpy as np

from nodeproof.judge.fleet.robust import median
from nodeproof.records.diagnosis import Assessment
from nodeproof.records.table import Floats, Indices, Marks

_CHARTS = 120
_BINS = 48
_MARKED = 60  # outliers in one chart
_WIDEST = 4  # times the expected value: one absurd result must not squeeze the rest into a single bar


def distribution_charts(assessment: Assessment) -> list[dict[str, object]]:
    charts = (_chart(assessment, group, columns) for group, columns in _by_interest(assessment)[:_CHARTS])
    return [chart for chart in charts if chart]


def _by_interest(assessment: Assessment) -> list[tuple[int, Indices]]:
    """Each group's metrics: those with the most outliers, then one metric after another from each check."""
    table = assessment.table
    families: dict[tuple[str, str], list[int]] = defaultdict(list)
    for index, column in enumerate(table.columns):
        if column.role == "speed":
            families[column.family, column.settings].append(index)
    outliers = _outliers_by_family(assessment)

    turns = Counter[tuple[int, str]]()
    choices = []
    for group, expected in enumerate(assessment.expected):
        for (family, _), columns in sorted(families.items(), key=lambda item: -outliers[group, item[0][0]]):
            if np.isnan(expected[columns]).all():
                continue
            check = table.columns[columns[0]].check
            turns[group, check] += 1
            count = outliers[group, family]
            choices.append(((not count, turns[group, check], -count), group, np.array(columns)))
    choices.sort(key=lambda choice: choice[0])
    return [(group, columns) for _, group, columns in choices]


def _outliers_by_family(assessment: Assessment) -> Counter[tuple[int, str]]:
    family_of = {column.label: column.family for column in assessment.table.columns}
    counts = Counter[tuple[int, str]]()
    for group, node in zip(assessment.group_of.tolist(), assessment.diagnosis.nodes, strict=False):
        counts.update((group, family_of[outlier.metric]) for outlier in node.outliers)
    return counts


def _chart(assessment: Assessment, group: int, columns: Indices) -> dict[str, object] | None:
    rows = np.flatnonzero(assessment.group_of == group)
    column = assessment.table.columns[columns[0]]
    values = assessment.table.values[np.ix_(rows, columns)]
    known = values[np.isfinite(values)].astype(float)
    if len(known) < 2:
        return None
    sign = 1 if column.better == "higher" else -1
    expected = float(median(assessment.expected_at(rows, columns).reshape(1, -1), 1)[0])
    limits = assessment.limit[group, columns]
    limit = float(sign * np.fmin.reduce(sign * limits))
    outside = _blamed_cells(assessment, rows, columns, sign * values < sign * limits)
    marked = sorted(zip(*np.nonzero(outside), strict=True), key=lambda cell: sign * values[cell])
    low, high = _range(known, expected, limit)
    return {
        "title": column.family,
        "unit": column.unit,
        "better": column.better,
        "group": group,
        "range": [low, high],
        "counts": np.histogram(np.clip(known, low, high), _BINS, (low, high))[0].tolist(),
        "expected": expected,
        "limit": limit,
        "outliers": len(marked),
        "marked": [[int(rows[row]), int(columns[at]), float(values[row, at])] for row, at in marked[:_MARKED]],
    }


def _blamed_cells(assessment: Assessment, rows: Indices, columns: Indices, beyond_limit: Marks) -> Marks:
    """The outliers that findings rest on, and the same nodes' other results beyond the limit."""
    table = assessment.table
    check = table.columns[columns[0]].check
    positions = {table.columns[index].label: position for position, index in enumerate(columns)}
    blamed = np.zeros_like(beyond_limit)
    for number, row in enumerate(rows):
        outliers = [outlier for outlier in assessment.diagnosis.nodes[row].outliers if outlier.check == check]
        if outliers:
            blamed[number] = beyond_limit[number]
            blamed[number, [positions[outlier.metric] for outlier in outliers if outlier.metric in positions]] = True
    return blamed


def _range(values: Floats, expected: float, limit: float) -> tuple[float, float]:
    ends = [values.min(), values.max(), expected, expected if np.isnan(limit) else limit]
    clipped = np.clip(ends, 0, _WIDEST * max(expected, float(np.median(values))))
    margin = 0.04 * np.ptp(clipped) + 0.001 * expected
    return float(clipped.min() - margin), float(clipped.max() + margin)
