from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from nodeproof.cli.output import JsonFlag, exit_with, print_json
from nodeproof.errors import InputError
from nodeproof.ingest.kernel_log import KernelLog, read_saved
from nodeproof.judge.rules.kernel_log import event_findings
from nodeproof.records.results import verdict_of
from nodeproof.report.terminal.console import open_console, print_findings, print_verdict
from nodeproof.suite.host.kernel_log import CHECK
from nodeproof.support.text import counted


def command(
    file: Annotated[
        Path,
        typer.Argument(metavar="FILE", help="From dmesg, journalctl or syslog, gzipped or not; - is standard input."),
    ],
    as_json: JsonFlag = False,
) -> None:
    """Judge a saved kernel log."""
    log = _read(file)
    findings = [replace(finding, check=CHECK.name) for finding in event_findings(log.events)]
    verdict = verdict_of(findings)
    if as_json:
        print_json({"verdict": verdict, "findings": findings})
    else:
        console = open_console()
        faults = sum(finding.severity == "fail" for finding in findings)
        name = "standard input" if str(file) == "-" else file
        found = counted(faults, "unresolved hardware fault") if faults else "no unresolved hardware fault"
        print_verdict(console, verdict, f"{name}: {found} in {counted(log.lines, 'line')}")
        print_findings(console, findings)
    exit_with(verdict)


def _read(file: Path) -> KernelLog:
    if ".json" in file.suffixes:  # a saved run may quote a kernel log
        _refuse_other_form(file)
    try:
        return read_saved(file)
    except InputError:
        _refuse_other_form(file)
        raise


def _refuse_other_form(file: Path) -> None:
    from nodeproof.ingest import inputs, readers  # here, since they take longer to import than a log takes to read

    inputs.refuse_other_form(file, inputs.Wanted((readers.KERNEL_LOG,), "holds no kernel log"))
