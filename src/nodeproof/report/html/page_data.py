"""What the HTML report shows, within a size that does not grow with the evidence."""

import math
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from nodeproof.records.diagnosis import Assessment, NodeDiagnosis
from nodeproof.records.results import Finding
from nodeproof.records.table import Floats, Node
from nodeproof.report.html.distributions import distribution_charts
from nodeproof.report.overview import STATES, Grid, check_grid
from nodeproof.report.summary import VERDICTS, origin
from nodeproof.support.files import MIB
from nodeproof.support.json_text import encode_json
from nodeproof.support.text import printable

PAGE_BYTES = 12 * MIB  # nodes get their full evidence, the worst first, until the data reaches this size
_FINDINGS_BYTES = 6 * MIB
_FINDING_BYTES = 40  # beside its message
_ESCAPE_BYTES = 5  # that each "<" grows by in the page
_SMALL_FLEET = 200  # up to this many nodes, those that passed get their inventory and charts too


class _Texts(dict[str, int]):
    """Actions and names recur on thousands of nodes, so each is stored once."""

    def __missing__(self, text: str) -> int:
        return self.setdefault(text, len(self))


def page_data(assessment: Assessment) -> dict[str, Any]:
    diagnosis, table = assessment.diagnosis, assessment.table
    grid = check_grid(assessment)
    texts = _Texts()
    findings_bytes = _FINDINGS_BYTES // max(1, sum(bool(node.findings) for node in diagnosis.nodes))
    nodes = [_node_entry(node, grid, row, texts, findings_bytes) for row, node in enumerate(diagnosis.nodes)]
    data = {
        "states": STATES,
        "checks": grid.checks,
        "groups": diagnosis.groups,
        "notes": diagnosis.findings,
        "nodes": nodes,
        "columns": [[c.family, c.place, c.unit, c.better, c.check, c.role == "speed"] for c in table.columns],
        "usual": [_rounded(row) for row in assessment.usual],
        "expected": [_rounded(row) for row in assessment.expected],
        "charts": distribution_charts(assessment),
        "links": assessment.links,
        "texts": list(texts),
    }
    room = PAGE_BYTES - len(encode_json(data))
    for row, part, content in _details(assessment):
        encoded = encode_json(content)
        room -= len(encoded) + len(part) + _ESCAPE_BYTES * encoded.count(b"<")
        if room < 0:
            break
        nodes[row][part] = msgspec.Raw(encoded)
    return data


def _node_entry(node: NodeDiagnosis, grid: Grid, row: int, texts: _Texts, findings_bytes: int) -> dict[str, Any]:
    sizes = np.cumsum([len(finding.message) + _FINDING_BYTES for finding in node.findings])
    shown = node.findings[: max(1, int(np.searchsorted(sizes, findings_bytes)))]
    tenths_of_a_percent = np.round(grid.change[row].astype(float) * 1000)
    optional = {
        "verdict": node.verdict,
        "data": origin(node) if node.injected or node.simulated else None,
        "states": "".join(map(str, grid.state[row].tolist())),
        "changes": [None if np.isnan(tenths) else int(tenths) for tenths in tenths_of_a_percent],
        "findings": [_finding_entry(finding, texts) for finding in shown],
        "omitted": len(node.findings) - len(shown),
    }
    return {"name": node.node, "group": texts[node.group], **{key: value for key, value in optional.items() if value}}


def _finding_entry(finding: Finding, texts: _Texts) -> list[object]:
    state = "incomplete" if finding.untested else finding.severity
    return [texts[finding.code], state, finding.message, texts[finding.action]]


def _details(assessment: Assessment) -> Iterator[tuple[int, str, object]]:
    """In the order in which they deserve room: what explains the findings, then every result, the worst nodes first."""
    table, nodes = assessment.table, assessment.diagnosis.nodes
    rows = sorted(range(len(table.nodes)), key=lambda row: VERDICTS.index(nodes[row].verdict))
    for row in rows:
        if nodes[row].verdict != "pass" or len(rows) <= _SMALL_FLEET:
            yield row, "evidence", {"outliers": nodes[row].outliers, **_described(table.nodes[row])}
    for row in rows:
        group = int(assessment.group_of[row])
        expected = assessment.expected_of(row)
        # Only where the node's own expected values are not its group's, as for a narrower link.
        own = np.flatnonzero((expected != assessment.expected[group]) & ~np.isnan(expected))
        differing = dict(zip(own.tolist(), _rounded(expected[own]), strict=True))
        yield row, "results", [group, _rounded(table.values[row]), differing]


def _rounded(values: Floats) -> list[float | None]:
    """To four digits, which halves the page."""
    return [_four_digits(value) for value in values.tolist()]


def _four_digits(value: float) -> float | None:
    if math.isnan(value):
        return None
    rounded = float(f"{value:.4g}")
    return int(rounded) if 1e3 <= abs(rounded) < 1e12 else rounded


def _described(node: Node) -> dict[str, object]:
    facts = {"run": node.started, "source": printable(node.source), **node.configuration}
    return {
        "facts": {name: value for name, value in facts.items() if value and not name.endswith(" settings")},
        "traces": [[trace.gpu, trace.check, *map(_rounded, trace.readings)] for trace in node.traces],
    }
