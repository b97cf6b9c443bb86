"""A report that is only a table with notes, and its plain forms."""

import html
from collections.abc import Sequence
from dataclasses import dataclass

from tabulate import tabulate

from nodeproof.support.text import printable

Cell = str | float | None
_STYLE = ":root{color-scheme:light dark;font-family:system-ui}th,td{text-align:left;padding:.3em 1.5em .3em 0}"


@dataclass(frozen=True, kw_only=True)
class TableReport:
    title: str
    # For people.
    headings: list[str]
    rows: list[list[str]]
    notes: list[str]
    # For programs.
    fields: list[str]
    values: list[Sequence[Cell]]
    document: object


def as_text(report: TableReport) -> str:
    return "\n".join([_tabulated(report, "plain"), *map(printable, report.notes)])


def render_html(report: TableReport) -> bytes:
    title = html.escape(report.title)
    lines = [
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title><style>{_STYLE}</style>',
        f"<h1>{title}</h1>",
        _tabulated(report, "html"),  # which escapes the cells
        *(f"<p>{html.escape(printable(note))}</p>" for note in report.notes),
        "</html>\n",
    ]
    return "\n".join(lines).encode()


def _tabulated(report: TableReport, style: str) -> str:
    rows = [[printable(cell) for cell in row] for row in report.rows]
    return str(tabulate(rows, report.headings, tablefmt=style, disable_numparse=True))
