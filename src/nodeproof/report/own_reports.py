"""Know a report of ours by its content, where it has no seal: a copy, or one that an earlier release wrote."""

import io
import re
import zipfile
import zlib

from nodeproof.support.files import MIB
from nodeproof.support.writing import Kind

# A list of nodes is not among them, since it looks like any file of hosts.
_OPENINGS = (
    rb"<!doctype html>\n.{,400}<title>[A-Z]+: nodeproof report</title>",
    rb'<!doctype html><html lang="en"><meta charset="utf-8"><title>MLPerf logs</title>',
    rb"# nodeproof: [A-Z]+\n\n[\d,]+ nodes?: ",
    rb"# MLPerf logs\n\n\| Log \| System \| GPUs \|",
    rb"node,verdict,severity,code,gpu,check,message,action,group,data\r\n",
    rb"path,benchmark,organisation,platform,division,status,gpus,",
    rb'<\?xml [^>]*>\n<testsuites [^>]*>\s*<testsuite [^>]*name="nodeproof"',
    rb"# HELP nodeproof_fleet_verdict ",
    rb'\{"format":\d+,"kind":"(diagnosis|mlperf)"',
)
_SHEETS = [b"Summary", b"Findings", b"Nodes", b"Results"]


def _is_report(head: bytes) -> bool:
    return any(re.match(opening, head, re.DOTALL) for opening in _OPENINGS) or _is_workbook(head)


def _is_workbook(content: bytes) -> bool:
    """With our sheets, and never saved by a spreadsheet program."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as book:
            sheets = re.findall(rb'<sheet name="([^"]*)"', book.open("xl/workbook.xml").read(MIB))
            properties = book.open("docProps/core.xml").read(MIB)
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, RuntimeError, EOFError):
        return False
    return sheets == _SHEETS and b"<cp:lastModifiedBy></cp:lastModifiedBy><dcterms:created" in properties


REPORT = Kind("report", _is_report, head_bytes=64 * MIB)  # a workbook's index is at its end
