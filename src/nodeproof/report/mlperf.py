"""MLPerf logs as a table, for the terminal or a file."""

import csv
import html
import io
from collections.abc import Callable, Sequence
from dataclasses import astuple, fields
from pathlib import Path

import msgspec

from nodeproof.errors import InputError
from nodeproof.ingest.mlperf import TrainingLog, scores
from nodeproof.report.markdown import markdown_table, markdown_text
from nodeproof.report.spreadsheets import inert_cell
from nodeproof.support.text import printable

Logs = Sequence[TrainingLog]
_HEADINGS = ["Log", "System", "GPUs", "Status", "Time to train", "Accuracy", "Sequences/s per GPU"]


def document(logs: Logs) -> dict[str, object]:
    return {"format": 1, "kind": "mlperf", "logs": logs, "scores": scores(logs)}


def _rows(logs: Logs) -> list[list[str]]:
    def shown(value: float | None, form: str) -> str:
        return "-" if value is None else form.format(value)

    return [
        [
            printable(log.path),
            printable(f"{log.organisation}: {log.platform}"),
            shown(log.gpus, "{}"),
            printable(log.status),
            shown(log.time_to_train_seconds and log.time_to_train_seconds / 60, "{:.2f} min"),
            shown(log.accuracy, "{:.4f}"),
            shown(log.sequences_per_second_per_gpu, "{:.1f}"),
        ]
        for log in logs
    ]


def _notes(logs: Logs) -> list[str]:
    notes = [
        f"{score.organisation}: {score.platform} scores {score.seconds / 60:.2f} min, "
        f"the mean of {score.runs} runs without the fastest and the slowest."
        for score in scores(logs)
    ]
    notes += [f"{log.path}: {log.notice}" for log in logs if log.notice]
    notes += [f"{log.path}: it does not tell how many GPUs ran." for log in logs if log.gpus is None]
    notes += [f"{log.path}: only BERT logs give a rate." for log in logs if log.benchmark != "bert"]
    return list(map(printable, notes))


def as_text(logs: Logs) -> str:
    rows = [_HEADINGS, *_rows(logs)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join([*("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows), *_notes(logs)])


def _as_markdown(logs: Logs) -> str:
    table = markdown_table(_HEADINGS, [[*row] for row in _rows(logs)])
    return "\n".join(["# MLPerf logs", *table, *(f"\n{markdown_text(note)}" for note in _notes(logs)), ""])


def _as_html(logs: Logs) -> str:
    def each(tag: str, texts: list[str]) -> str:
        return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

    rows = "\n".join(f"<tr>{cells}</tr>" for cells in [each("th", _HEADINGS), *(each("td", r) for r in _rows(logs))])
    style = ":root{color-scheme:light dark;font-family:system-ui}th,td{text-align:left;padding:.3em 1.5em .3em 0}"
    head = f'<!doctype html><html lang="en"><meta charset="utf-8"><title>MLPerf logs</title><style>{style}</style>'
    return f"{head}\n<h1>MLPerf logs</h1>\n<table>{rows}</table>\n{each('p', _notes(logs))}</html>\n"


def _as_csv(logs: Logs) -> str:
    text, names = io.StringIO(), [field.name for field in fields(TrainingLog)]
    csv.writer(text).writerows([names, *(map(inert_cell, astuple(log)) for log in logs)])
    return text.getvalue()


_RENDERERS: dict[tuple[str, ...], Callable[[Logs], str]] = {
    ("html", "htm"): _as_html,
    ("markdown", "md"): _as_markdown,
    ("csv",): _as_csv,
    ("json",): lambda logs: msgspec.json.encode(document(logs)).decode() + "\n",
}


def render(logs: Logs, path: Path, name: str | None) -> bytes:
    """By the format's name, or else by the ending of the file's."""
    for names, renderer in _RENDERERS.items():
        if (name or path.suffix.lower().lstrip(".")) in names:
            return renderer(logs).encode()
    raise InputError(
        f"a report on MLPerf logs can be one of: {', '.join(names[0] for names in _RENDERERS)}",
        None if str(path) == "-" else path,
    )
