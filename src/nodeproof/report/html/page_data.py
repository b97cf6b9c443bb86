"""What the HTML report shows, within a size that does not grow with the evidence."""

from collections import Counter, defaultdict
from typing import Any

import msgspec
import numpy as np

from nodeproof.judge.fleet.robust import median
from nodeproof.records.diagnosis import Assessment
from nodeproof.records.table import Floats, Indices, Node
from nodeproof.report.overview import STATES, check_grid
from nodeproof.report.summary import VERDICTS, origin
from nodeproof.support.files import MIB

PAGE_BYTES = 12 * MIB  # nodes get their full evidence, the worst first, until the data reaches this size
_FINDINGS_BYTES = 6 * MIB
_CHARTS = 120
_BINS = 48
_MARKED = 60  # outliers in one chart


class _Texts(dict[str, int]):
    """Actions and names recur on thousands of nodes, so each is stored once."""

    def __missing__(self, text: str) -> int:
        return self.setdefault(text, len(self))


def page_data(assessment: Assessment) -> dict[str, Any]:
    diagnosis, table, grid, texts = assessment.diagnosis, assessment.table, check_grid(assessment), _Texts()
    tenths = np.round(grid.change.astype(float) * 1000)
    share = _FINDINGS_BYTES // max(1, sum(bool(node.findings) for node in diagnosis.nodes))
    nodes = []
    for row, node in enumerate(diagnosis.nodes):
        sizes = np.cumsum([len(each.message) + 40 for each in node.findings])
        shown = node.findings[: max(1, int(np.searchsorted(sizes, share)))]
        entry = {
            "name": node.node,
            "verdict": node.verdict,
            "group": texts[node.group],
            "data": origin(node) if origin(node) != "measured" else None,
            "states": "".join(map(str, grid.state[row].tolist())),
            "changes": [None if np.isnan(tenth) else int(tenth) for tenth in tenths[row]],
            "findings": [
                [texts[f.code], "incomplete" if f.untested else f.severity, f.message, texts[f.action]] for f in shown
            ],
            "omitted": len(node.findings) - len(shown),
        }
        nodes.append({name: value for name, value in entry.items() if value or name in ("group", "name")})
    data = {
        "states": STATES,
        "checks": grid.checks,
        "groups": diagnosis.groups,
        "notes": diagnosis.findings,
        "nodes": nodes,
        "columns": [[c.family, c.place, c.unit, c.better, c.check] for c in table.columns],
        "expected": [_rounded(row) for row in assessment.expected],
        "charts": _charts(assessment),
        "links": assessment.links,
        "texts": list(texts),
    }
    room = PAGE_BYTES - len(msgspec.json.encode(data))
    order = sorted(range(len(table.nodes)), key=lambda row: VERDICTS.index(diagnosis.nodes[row].verdict))
    # First what explains the findings, for as many nodes as fit; then every result.
    for part in ("evidence", "results"):
        for row in order:
            if part == "results":
                content: object = [int(assessment.group_of[row]), _rounded(table.values[row])]
            elif diagnosis.nodes[row].verdict != "pass" or len(order) <= 200:
                content = {"outliers": diagnosis.nodes[row].outliers, **_described(table.nodes[row])}
            else:
                break
            encoded = msgspec.json.encode(content)
            room -= len(encoded) + len(part) + 5 * encoded.count(b"<")
            if room < 0:
                return data
            nodes[row][part] = msgspec.Raw(encoded)
    return data


def _rounded(values: Floats) -> list[float | None]:
    """To four digits, which halves the page."""
    rounded = (float(f"{value:.4g}") for value in values.tolist())
    return [None if value != value else int(value) if 1e3 <= abs(value) < 1e12 else value for value in rounded]


def _described(node: Node) -> dict[str, object]:
    facts = {"run": node.started, "source": node.source.encode(errors="replace").decode(), **node.configuration}
    return {
        "facts": {name: value for name, value in facts.items() if value and not name.endswith(" settings")},
        "traces": [[trace.gpu, trace.check, *map(_rounded, trace.readings)] for trace in node.traces],
    }


def _charts(assessment: Assessment) -> list[dict[str, object]]:
    """Distributions: of the metrics with the most outliers, then of one metric after another from each check."""
    table, nodes = assessment.table, assessment.diagnosis.nodes
    families: dict[tuple[str, str], list[int]] = defaultdict(list)
    for index, column in enumerate(table.columns):
        if column.role == "speed":
            families[column.family, column.settings].append(index)
    family_of = {column.label: column.family for column in table.columns}
    blamed = Counter(
        (int(group), family_of[outlier.metric])
        for group, node in zip(assessment.group_of, nodes, strict=False)
        for outlier in node.outliers
    )
    turns, choices = Counter[tuple[int, str]](), []
    for group in range(len(assessment.expected)):
        for (family, _), indices in sorted(families.items(), key=lambda item: -blamed[group, item[0][0]]):
            if not np.isnan(assessment.expected[group, indices]).all():
                check = table.columns[indices[0]].check
                turns[group, check] += 1
                outliers = blamed[group, family]
                choices.append(((not outliers, turns[group, check], -outliers), group, np.array(indices)))
    choices.sort(key=lambda choice: choice[0])
    charts = (_chart(assessment, group, indices) for _, group, indices in choices[:_CHARTS])
    return [chart for chart in charts if chart]


def _chart(assessment: Assessment, group: int, indices: Indices) -> dict[str, object] | None:
    table, nodes = assessment.table, assessment.diagnosis.nodes
    rows, column = np.flatnonzero(assessment.group_of == group), table.columns[indices[0]]
    values = table.values[np.ix_(rows, indices)]
    known = values[np.isfinite(values)].astype(float)
    if len(known) < 2:
        return None
    sign = 1 if column.better == "higher" else -1
    expected = float(median(assessment.expected[group, indices][None], 1)[0])
    limits = assessment.limit[group, indices]
    limit = float(sign * np.fmin.reduce(sign * limits))
    blamed = np.array([any(each.check == column.check for each in nodes[row].outliers) for row in rows])
    outside = (sign * values < sign * limits) & blamed[:, None]
    places = {table.columns[index].label: position for position, index in enumerate(indices)}
    for position, row in enumerate(rows):
        outside[position, [places[each.metric] for each in nodes[row].outliers if each.metric in places]] = True
    marked = sorted(zip(*np.nonzero(outside), strict=True), key=lambda cell: sign * values[cell])
    # One absurd value must not squeeze the rest into a single bar.
    ends = np.clip([known.min(), known.max(), expected, expected if np.isnan(limit) else limit], 0, 4 * expected)
    margin = 0.04 * np.ptp(ends) + 0.001 * expected
    low, high = float(ends.min() - margin), float(ends.max() + margin)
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
        "marked": [[int(rows[r]), int(indices[c]), float(values[r, c])] for r, c in marked[:_MARKED]],
    }
