"""The formats in which a fleet's diagnosis can be written."""

from collections.abc import Callable
from pathlib import Path

import msgspec

from nodeproof.errors import InputError, unknown_name
from nodeproof.records.diagnosis import Assessment
from nodeproof.report import automation, markdown, spreadsheets
from nodeproof.report.html import page

Renderer = Callable[[Assessment], bytes]
# Name: the file name's endings, and the function that writes it.
FORMATS: dict[str, tuple[tuple[str, ...], Renderer]] = {
    "html": ((".html", ".htm"), page.render),
    "markdown": ((".md",), markdown.render),
    "csv": ((".csv",), spreadsheets.render_csv),
    "excel": ((".xlsx",), spreadsheets.render_workbook),
    "junit": ((".xml",), automation.render_junit),
    "prometheus": ((".prom",), automation.render_prometheus),
    "nodes": ((".txt",), automation.render_bad_nodes),
    "json": ((".json",), lambda assessment: msgspec.json.encode(assessment.diagnosis) + b"\n"),
}


def _named(name: str) -> tuple[tuple[str, ...], Renderer]:
    for known, (endings, render) in FORMATS.items():
        if name.lower() == known or f".{name.lower()}" in endings:
            return endings, render
    raise InputError(unknown_name("format", name, FORMATS))


def default_path(name: str | None) -> Path:
    return Path("report").with_suffix(_named(name or "html")[0][0])


def renderer_for(path: Path, name: str | None = None) -> Renderer:
    """By the format's name, or else by the ending of the file's."""
    if name is not None:
        return _named(name)[1]
    if str(path) == "-":
        raise InputError(f"--out - needs --format, with one of: {', '.join(FORMATS)}")
    by_ending = {ending: render for endings, render in FORMATS.values() for ending in endings}
    if path.suffix.lower() not in by_ending:
        raise InputError(f"its name gives no format. Use --format, or end it in {', '.join(by_ending)}", path)
    return by_ending[path.suffix.lower()]
