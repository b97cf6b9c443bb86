"""`nodeproof report`, when its inputs are MLPerf logs."""

import sys
from pathlib import Path

from nodeproof.cli.fleet_input import refuse_overwrite
from nodeproof.cli.output import print_json
from nodeproof.errors import InputError
from nodeproof.ingest.mlperf import read_log
from nodeproof.report import mlperf
from nodeproof.support.files import write_atomically
from nodeproof.support.text import printable


def report_logs(paths: list[Path], out: list[Path], kind: str | None, as_json: bool) -> None:
    logs = list(map(read_log, paths))
    reports = {path: mlperf.render(logs, path, kind) for path in out or [Path("-")] * bool(kind)}
    piped = reports.pop(Path("-"), None)
    if piped and as_json:
        raise InputError("--json and --out - both need standard output. Choose one")
    for path in reports:
        refuse_overwrite(path, paths)
    for path, content in reports.items():
        write_atomically(path, content)
    if piped:
        sys.stdout.buffer.write(piped)
    elif as_json:
        print_json(mlperf.document(logs))
    else:
        print(mlperf.as_text(logs), *(printable(f"Wrote {path}") for path in reports), sep="\n")
