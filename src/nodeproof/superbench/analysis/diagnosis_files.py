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
from nodeproof.superbench.analysis.data import Floats, Results, rounded
from nodeproof.superbench.analysis.diagnosis import AppliedRule, RuleDiagnosis
from nodeproof.support import writing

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
        with writing.replacing_own(path, pages.REPORT) as file:
            workbook.write_workbook(file, {"Raw Data": pages.raw_sheet(diagnosis.results), "Not Accept": _sheet(table)})
    elif format in ("json", "jsonl"):
        pages.write_lines(path, _json(table) if format == "json" else _json_lines(table))
    else:
        header = ["index", *table.arranged(table.labels, table.metrics)]
        pages.write_lines(path, pages.table(header, _page_rows(table, places), format) if table.nodes else [])
    return path


def _table(diagnosis: RuleDiagnosis, everything: bool) -> _Table:
    """Every node with its raw values, or else the rejected nodes with what the rules judged of them."""
    results = diagnosis.results
    judging = [step for step in diagnosis.applied if step.rule.criteria is not None and step.metrics]
    if everything:
        rows = list(range(len(results.nodes)))
        metrics = results.metrics
    else:
        rows = [rejection.row for rejection in diagnosis.rejections]
        metrics = sorted({metric for step in diagnosis.applied for metric in step.metrics})
    position = {metric: column for column, metric in enumerate(metrics)}
    violations = np.zeros((len(rows), len(metrics)), bool)
    for step in judging:
        violations[:, [position[metric] for metric in step.metrics]] |= step.violations[rows]
    labels, verdicts = _verdicts(diagnosis, everything)
    return _Table(
        nodes=[results.nodes[row] for row in rows],
        labels=labels,
        verdicts=verdicts,
        verdict_first=bool(diagnosis.rejections),
        metrics=metrics,
        values=results.values if everything else _judged_values(results, judging, rows, position),
        violations=violations,
        functions=_functions(judging, metrics, raw=everything),
    )


def _verdicts(diagnosis: RuleDiagnosis, everything: bool) -> tuple[list[str], list[list[Any]]]:
    """The labels of the verdict's columns, and each row's values for them."""
    if not everything:
        return ["Category", "Defective Details"], [[each.categories, each.details] for each in diagnosis.rejections]
    verdicts: list[list[Any]] = [[True, 0, _ABSENT, _ABSENT]] * len(diagnosis.results.nodes)
    for rejection in diagnosis.rejections:
        issues = rejection.details.count(",") + 1
        verdicts[rejection.row] = [False, issues, rejection.categories, rejection.details]
    return list(_JSON_NAMES), verdicts


def _judged_values(results: Results, steps: list[AppliedRule], rows: list[int], position: dict[str, int]) -> Floats:
    values = np.full((len(rows), len(position)), math.nan)
    for step in steps:
        columns = [position[metric] for metric in step.metrics]
        for index, row in enumerate(rows):
            values[index, columns] = step.judged(results.values[row])
    return values


def _functions(steps: list[AppliedRule], metrics: list[str], *, raw: bool) -> list[str | None]:
    last = {metric: step.rule.function for step in steps for metric in step.metrics}
    functions = [last.get(metric) for metric in metrics]
    return ["value" if raw and function == "variance" else function for function in functions]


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
        values = list(map(_json_value, _ten_decimals(row).tolist(), whole))
        yield node, table.arranged(verdict, values)


def _json_value(value: float, whole: bool) -> object:
    if math.isnan(value):
        return _ABSENT
    if whole:
        return int(value)
    return value if math.isfinite(value) else None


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
        values = list(map(_page_value, row.tolist(), table.functions, whole))
        yield [node, *table.arranged(verdict, values)]


def _page_value(value: float, function: str | None, whole: bool) -> object:
    if math.isnan(value):
        return _ABSENT
    if function == "variance":
        return f"{value}%"
    return int(value) if whole else value


def _sheet(table: _Table) -> Iterator[bytes]:
    if table.nodes:
        yield workbook.cells([None, *table.arranged(table.labels, table.metrics)])
    styles = np.array([workbook.PERCENT if function == "variance" else 0 for function in table.functions], int)
    for node, verdict, row, violated in zip(table.nodes, table.verdicts, table.values, table.violations, strict=True):
        values = _number_cells(row, styles + np.where(violated, workbook.RED, 0))
        yield b"".join([workbook.cell(node), *table.arranged([workbook.cells(verdict)], [values])])


def _number_cells(row: Floats, styles: NDArray[np.int_]) -> bytes:
    if not styles.any():
        return workbook.numbers(row)  # much faster
    return b"".join(map(workbook.cell, row.tolist(), styles.tolist()))
