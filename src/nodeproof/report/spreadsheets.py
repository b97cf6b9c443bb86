"""A diagnosis as CSV and as an Excel workbook."""

import csv
import io
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from nodeproof.records.diagnosis import Assessment
from nodeproof.report.overview import check_grid
from nodeproof.report.summary import FINDING_COLUMNS, finding_rows, origin, rehearsal_notice, tally
from nodeproof.support.text import printable

MAX_RESULT_ROWS = 100_000
Cell = str | float | None


def render_csv(assessment: Assessment) -> bytes:
    text = io.StringIO()
    rows = ([inert_cell(cell) for cell in row] for row in finding_rows(assessment.diagnosis))
    csv.writer(text).writerows([FINDING_COLUMNS, *rows])
    return text.getvalue().encode()


def inert_cell(cell: Cell) -> Cell:
    """A spreadsheet runs a cell that starts like a formula, quoted or not. An apostrophe keeps it text."""
    if not isinstance(cell, str):
        return cell
    return ("'" if cell.lstrip().startswith(("=", "+", "-", "@")) else "") + printable(cell)


def render_workbook(assessment: Assessment) -> bytes:
    import xlsxwriter

    diagnosis, grid, file = assessment.diagnosis, check_grid(assessment), io.BytesIO()
    with xlsxwriter.Workbook(file, {"in_memory": True}) as book:
        bold = book.add_format({"bold": True})

        def sheet(name: str, headings: Sequence[str], rows: Iterable[Sequence[Cell]], widths: Sequence[int]) -> None:
            page, last = book.add_worksheet(name), 0
            for number, heading in enumerate(headings):
                page.set_column(number, number, widths[min(number, len(widths) - 1)])
                page.write_string(0, number, printable(heading), bold)
            for last, row in enumerate(rows, start=1):
                for number, cell in enumerate(row):
                    if isinstance(cell, str):  # never `write`, which makes formulas and links of text
                        page.write_string(last, number, printable(cell)[:32767])
                    elif cell is not None and math.isfinite(cell):
                        page.write_number(last, number, cell)
            page.freeze_panes(1, 1)
            page.autofilter(0, 0, last, len(headings) - 1)

        facts: list[tuple[Cell, Cell]] = [("Nodes", tally(diagnosis.nodes))]
        facts += [("Data", rehearsal_notice(diagnosis) or "measured"), *diagnosis.groups.items()]
        whole = assessment.table.values.size <= MAX_RESULT_ROWS
        facts += [] if whole else [("Results", "Only outliers are listed. Report on fewer nodes to list every result.")]
        sheet("Summary", ["Verdict", diagnosis.verdict], facts, [40, 90])
        sheet("Findings", FINDING_COLUMNS, finding_rows(diagnosis), [22, 11, 9, 22, 5, 20, 90, 70, 24, 11])
        changes = np.round(grid.change.astype(float) * 100, 1).tolist()
        nodes = ([n.node, n.verdict, origin(n), *row] for n, row in zip(diagnosis.nodes, changes, strict=True))
        sheet(
            "Nodes",
            ["node", "verdict", "data", *(f"{c}, % of expected speed gained" for c in grid.checks)],
            nodes,
            [22],
        )
        sheet("Results", ["node", "metric", "value", "expected", "unit"], _results(assessment, whole), [22, 70, 14])
    return file.getvalue()


def _results(assessment: Assessment, whole: bool) -> Iterator[Sequence[Cell]]:
    if not whole:
        for node in assessment.diagnosis.nodes:
            yield from ((node.node, each.metric, each.value, each.expected, each.unit) for each in node.outliers)
        return
    table = assessment.table
    for row, entry in enumerate(table.nodes):
        figures = zip(table.columns, table.values[row], assessment.expected_of(row), strict=True)
        for column, value, expected in figures:
            if np.isfinite(value):
                yield entry.name, column.label, float(f"{value:.6g}"), float(f"{expected:.6g}"), column.unit
