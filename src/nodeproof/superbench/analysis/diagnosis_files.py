"""A diagnosis in each of the five formats."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nodeproof.superbench.analysis import pages, workbook
from nodeproof.superbench.analysis.data import Floats, rounded
from nodeproof.superbench.analysis.diagnosis import RuleDiagnosis
from nodeproof.support.files import replacing

_ABSENT = "N/A"
_JSON_NAMES = {
    "Accept": "diagnosis/accept",
    "Number Of Issues": "diagnosis/issue_num",
    "Category": "diagnosis/category",
    "Defective Details": "diagnosis/issue_details",
}


@dataclass(kw_only=True)
class _Table:
    nodes: list[str]
    labels: list[str]  # the columns of the verdict
    verdicts: list[list[Any]]
    verdict_first: bool
    metrics: list[str]
    values: Floats
    violations: NDArray[np.bool_]
    functions: list[str | None]  # of the last rule that judged each metric

    def arranged(self, verdict: list[Any], values: list[Any]) -> list[Any]:
        return verdict + values if self.verdict_first else values + verdict


def write_diagnosis(diagnosis: RuleDiagnosis, folder: Path, format: str, *, everything: bool, places: int) -> Path:
    path = folder / f"diagnosis_summary.{pages.SUFFIXES[format]}"
    table = _table(diagnosis, everything)
    if format == "excel":
        with replacing(path) as file:
            workbook.write_workbook(file, {"Raw Data": pages.raw_sheet(diagnosis.results), "Not Accept": _sheet(table)})
    elif format in ("json", "jsonl"):
        pages.write_lines(path, _json(table) if format == "json" else _json_lines(table))
    else:
        header = ["index", *table.arranged(table.labels, table.metrics)]
        pages.write_lines(path, pages.table(header, _page_rows(table, places), format) if table.nodes else [])
    return path


def _table(diagnosis: RuleDiagnosis, everything: bool) -> _Table:
    results, rejections = diagnosis.results, diagnosis.rejections
    if everything:
        rows, metrics, values = list(range(len(results.nodes))), results.metrics, results.values
        verdicts: list[list[Any]] = [[True, 0, _ABSENT, _ABSENT]] * len(rows)
        for found in rejections:
            verdicts[found.row] = [False, found.details.count(",") + 1, found.categories, found.details]
    else:
        rows, metrics = [found.row for found in rejections], sorted({m for s in diagnosis.applied for m in s.metrics})
        values = np.full((len(rows), len(metrics)), math.nan)
        verdicts = [[found.categories, found.details] for found in rejections]
    position = {metric: index for index, metric in enumerate(metrics)}
    violations, functions = np.zeros(values.shape, bool), dict[str, str | None]()
    for step in diagnosis.applied:
        if step.rule.criteria is not None and step.metrics:
            columns = [position[metric] for metric in step.metrics]
            violations[:, columns] |= step.violations[rows]
            raw = everything and step.rule.function == "variance"
            functions |= dict.fromkeys(step.metrics, "value" if raw else step.rule.function)
            for index, row in enumerate([] if everything else rows):
                values[index, columns] = step.judged(results.values[row])
    return _Table(
        nodes=[results.nodes[row] for row in rows],
        labels=list(_JSON_NAMES)[0 if everything else 2 :],
        verdicts=verdicts,
        verdict_first=bool(rejections),
        metrics=metrics,
        values=values,
        violations=violations,
        functions=[functions.get(metric) for metric in metrics],
    )


def _whole_columns(values: Floats) -> list[bool]:
    whole = np.ones(values.shape[1], bool)
    for row in values:
        whole &= np.isnan(row) | ((row == np.trunc(row)) & (np.abs(row) < 2.0**63))
    return list(whole.tolist())


def _ten_decimals(values: Floats) -> Floats:
    """As pandas writes JSON: the fraction is scaled and rounded on its own."""
    with np.errstate(all="ignore"):
        whole = np.trunc(values)
        shortened = (whole * 1e10 + np.rint((values - whole) * 1e10)) / 1e10
    return np.where(np.abs(values) < 2**53 / 1e10, shortened, values)


def _json_rows(table: _Table) -> Iterator[tuple[str, list[Any]]]:
    whole = _whole_columns(table.values)
    for node, verdict, row in zip(table.nodes, table.verdicts, table.values, strict=True):
        values = [
            _ABSENT if value != value else int(value) if is_whole else value if math.isfinite(value) else None
            for value, is_whole in zip(_ten_decimals(row).tolist(), whole, strict=True)
        ]
        yield node, table.arranged(verdict, values)


def _json(table: _Table) -> Iterator[str]:
    keys = ["index", *table.arranged([_JSON_NAMES[label] for label in table.labels], table.metrics)]
    opening = "[\n"
    for node, row in _json_rows(table):
        # Indenting through the separator keeps the encoder's fast path.
        members = json.dumps(dict(zip(keys, [node, *row], strict=True)), separators=(",\n        ", ": "))[1:-1]
        yield f"{opening}    {{\n        {members}\n    }}"
        opening = ",\n"
    yield "\n]" if table.nodes else "[]"


def _json_lines(table: _Table) -> Iterator[str]:
    keys = [*table.arranged(table.labels, table.metrics), "index"]
    for node, row in _json_rows(table):
        yield json.dumps(dict(zip(keys, [*row, node], strict=True))) + "\n"


def _page_rows(table: _Table, places: int) -> Iterator[list[Any]]:
    shown = table.values.copy()
    for column, function in enumerate(table.functions):
        if function in ("variance", "value"):
            scale = 100 if function == "variance" else 1
            shown[:, column] = [rounded(value * scale, places) for value in shown[:, column].tolist()]
    whole = _whole_columns(shown)
    for node, verdict, row in zip(table.nodes, table.verdicts, shown, strict=True):
        values = [
            _ABSENT if value != value else f"{value}%" if function == "variance" else int(value) if is_whole else value
            for value, function, is_whole in zip(row.tolist(), table.functions, whole, strict=True)
        ]
        yield [node, *table.arranged(verdict, values)]


def _sheet(table: _Table) -> Iterator[bytes]:
    if table.nodes:
        yield workbook.cells([None, *table.arranged(table.labels, table.metrics)])
    styles = np.array([workbook.PERCENT * (function == "variance") for function in table.functions], int)
    for node, verdict, row, violated in zip(table.nodes, table.verdicts, table.values, table.violations, strict=True):
        if (styled := styles + workbook.RED * violated).any():
            values = b"".join(map(workbook.cell, row.tolist(), styled.tolist()))
        else:
            values = workbook.numbers(row)
        yield b"".join([workbook.cell(node), *table.arranged([workbook.cells(verdict)], [values])])
