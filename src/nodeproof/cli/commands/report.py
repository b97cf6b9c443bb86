import sys
from pathlib import Path
from typing import Annotated

import typer

from nodeproof.cli.fleet_input import BaselineOption, GpuOption, ResultPaths, assess, refuse_overwrite
from nodeproof.cli.mlperf_report import report_logs
from nodeproof.cli.output import JsonFlag, exit_with, print_json
from nodeproof.errors import InputError
from nodeproof.ingest.mlperf import find_logs
from nodeproof.report.formats import FORMATS, default_path, renderer_for
from nodeproof.report.html import page
from nodeproof.report.terminal.fleet import show_headline
from nodeproof.support.files import write_atomically
from nodeproof.support.text import printable

_OUT = "Its ending gives the format. Repeat for several. With -, standard output. Default: report.html."


def command(
    paths: ResultPaths,
    out: Annotated[list[Path] | None, typer.Option(metavar="FILE", help=_OUT)] = None,
    kind: Annotated[str | None, typer.Option("--format", metavar="NAME", help=f"One of: {', '.join(FORMATS)}.")] = None,
    baseline: BaselineOption = None,
    gpu: GpuOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a report on one node or a fleet: a page that opens offline, or a file for another program."""
    if logs := find_logs(paths):
        report_logs(logs, out or [], kind, as_json)
        return
    renderers = {path: renderer_for(path, kind) for path in out or [default_path(kind)]}
    piped = renderers.pop(Path("-"), None)
    if piped and as_json:
        raise InputError("--json and --out - both need standard output. Choose one")
    for path in renderers:
        refuse_overwrite(path, [*paths, *([baseline] if baseline else [])])
    assessment = assess(paths, baseline, gpu, traces=page.render in (piped, *renderers.values()))
    for path, render in renderers.items():
        write_atomically(path, render(assessment))
    if piped:
        sys.stdout.buffer.write(piped(assessment))
    elif as_json:
        print_json(assessment.diagnosis)
    else:
        console = show_headline(assessment.diagnosis)
        for path in renderers:
            console.print(printable(f"Wrote {path}"), soft_wrap=True)
    exit_with(assessment.diagnosis.verdict)
