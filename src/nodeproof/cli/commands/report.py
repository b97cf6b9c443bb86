import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from nodeproof.cli.fleet_input import BaselineOption, GpuOption, ResultPaths, assess
from nodeproof.cli.output import JsonFlag, exit_with, print_json
from nodeproof.errors import InputError, Unwritable
from nodeproof.ingest.inputs import Wanted, forms_at, read_inputs
from nodeproof.ingest.mlperf import TrainingLog
from nodeproof.ingest.readers import MLPERF_LOG
from nodeproof.records.diagnosis import Assessment
from nodeproof.records.results import Verdict
from nodeproof.report.formats import FORMATS, ReportFormat, default_path, format_for, render_table
from nodeproof.report.mlperf import training_report
from nodeproof.report.own_reports import REPORT
from nodeproof.report.tables import as_text
from nodeproof.report.terminal.fleet import show_headline
from nodeproof.support.text import printable
from nodeproof.support.writing import check_replaceable, replace_own

_OUT = "Its ending gives the format. Repeat for several. With -, standard output. Default: report.html."
_STANDARD_OUTPUT = Path("-")
_TRAINING_LOGS = Wanted((MLPERF_LOG,), "holds no MLPerf log, as the other inputs do")


@dataclass(frozen=True, kw_only=True)
class _Subject:
    """What the report is about."""

    render: Callable[[ReportFormat], bytes]
    document: object  # for --json
    show: Callable[[], object]  # in the terminal
    verdict: Verdict = "pass"


def command(
    paths: ResultPaths,
    out: Annotated[list[Path] | None, typer.Option(metavar="FILE", help=_OUT)] = None,
    kind: Annotated[str | None, typer.Option("--format", metavar="NAME", help=f"One of: {', '.join(FORMATS)}.")] = None,
    baseline: BaselineOption = None,
    gpu: GpuOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a report on one node or a fleet: a page that opens offline, or a file for another program."""
    is_training = any(MLPERF_LOG in forms_at(path) for path in paths)
    formats = {path: format_for(path, kind) for path in out or _default_outputs(kind, is_training)}
    if _STANDARD_OUTPUT in formats and as_json:
        raise InputError("--json and --out - both need standard output. Choose one")
    files = {path: chosen for path, chosen in formats.items() if path != _STANDARD_OUTPUT}
    for path in files:
        with suppress(Unwritable):  # it is named after the verdict, so that it hides no fault
            check_replaceable(path, REPORT, inputs=[*paths, baseline] if baseline else paths)

    traces = any(chosen.shows_telemetry for chosen in formats.values())
    subject = _training(paths, formats.values()) if is_training else _fleet(assess(paths, baseline, gpu, traces))
    unsaved = _write(subject, files)
    _print(subject, formats.get(_STANDARD_OUTPUT), as_json, written=[path for path in files if path not in unsaved])
    exit_with(subject.verdict, list(unsaved.values()))


def _default_outputs(kind: str | None, is_training: bool) -> list[Path]:
    """A table is short enough for the terminal."""
    if is_training:
        return [_STANDARD_OUTPUT] if kind else []
    return [default_path(kind)]


def _fleet(assessment: Assessment) -> _Subject:
    return _Subject(
        render=lambda chosen: chosen.of_diagnosis(assessment),
        document=assessment.diagnosis,
        show=partial(show_headline, assessment.diagnosis),
        verdict=assessment.diagnosis.verdict,
    )


def _training(paths: list[Path], formats: Iterable[ReportFormat]) -> _Subject:
    logs = [record for record in read_inputs(paths, _TRAINING_LOGS) if isinstance(record, TrainingLog)]
    table = training_report(logs)
    contents = {chosen: render_table(table, chosen) for chosen in formats}  # one may be refused, before any is written
    return _Subject(render=contents.__getitem__, document=table.document, show=partial(print, as_text(table)))


def _write(subject: _Subject, files: dict[Path, ReportFormat]) -> dict[Path, InputError]:
    """Returns those that could not be written."""
    unsaved = {}
    for path, chosen in files.items():
        try:
            replace_own(path, subject.render(chosen), REPORT)
        except InputError as error:
            unsaved[path] = error
    return unsaved


def _print(subject: _Subject, chosen: ReportFormat | None, as_json: bool, written: list[Path]) -> None:
    if chosen is not None:
        sys.stdout.buffer.write(subject.render(chosen))
    elif as_json:
        print_json(subject.document)
    else:
        subject.show()
        for path in written:
            print(printable(f"Wrote {path}"))
