"""Tables as Markdown and HTML, and files that are written as a stream."""

import re
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from pathlib import Path

from nodeproof.superbench.analysis import workbook
from nodeproof.superbench.analysis.data import Results
from nodeproof.support import writing
from nodeproof.support.text import printable

REPORT = writing.Kind("report of `sb result`")
SUFFIXES = {"excel": "xlsx", "json": "json", "jsonl": "jsonl", "md": "md", "html": "html"}
# Only what would end a cell, or start a tag or a link: SuperBench's own text, such as x<-0.05, stays as it is.
_MARKUP = re.compile(r"\\(?=[\\|<(]|$)|\||(?<=\])\(|<(?=[A-Za-z/!?])")


def write_lines(path: Path, lines: Iterable[str]) -> None:
    with writing.replacing_own(path, REPORT) as file:
        file.writelines(line.encode() for line in lines)


def _text(value: object, format: str) -> str:
    if not isinstance(value, str):
        return str(value)
    if format == "html":
        return escape(printable(value), quote=False)
    return _MARKUP.sub(lambda found: "&lt;" if found[0] == "<" else f"\\{found[0]}", printable(value))


def heading(title: str, format: str) -> str:
    return f"<h2>{_text(title, format)}</h2>\n" if format == "html" else f"## {_text(title, format)}\n"


def table(header: Sequence[str], rows: Iterable[Sequence[object]], format: str) -> Iterator[str]:
    def line(row: Sequence[object], tag: str) -> str:
        texts = [_text(value, format) for value in row]
        if format == "md":
            return f"| {' | '.join(texts)} |\n"
        return "<tr>\n" + "".join(f"<{tag}>{text}</{tag}>\n" for text in texts) + "</tr>\n"

    if format == "md":
        yield line(header, "th") + line(["---"] * len(header), "th")
    else:
        yield f"<table>\n<thead>\n{line(header, 'th')}</thead>\n<tbody>\n"
    yield from (line(row, "td") for row in rows)
    if format == "html":
        yield "</tbody>\n</table>\n"


def raw_sheet(results: Results) -> Iterator[bytes]:
    yield workbook.cells([None, *results.metrics])
    for node, values in zip(results.nodes, results.values, strict=True):
        yield workbook.cell(node) + workbook.numbers(values)
