"""Find GPU, switch, adapter and machine-check events in a kernel log, live or saved."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from nodeproof.errors import InputError
from nodeproof.ingest.log_time import Stamp, stamp_of
from nodeproof.records.inventory import pci_address
from nodeproof.records.kernel_log import EventKind, KernelEvent
from nodeproof.support.files import GIB, MIB, read_lines

LINE_LIMIT = MIB
SIZE_LIMIT = 4 * GIB
_MAX_EVENTS = 10_000
_MAX_PROCESSES = 8
_TEXT_LIMIT = 300

_ADDRESS = r"(?:[0-9a-f]{4,8}:)?[0-9a-f]{2}:[0-9a-f]{2}(?:\.[0-7])?"


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text.replace("ADDRESS", _ADDRESS).replace(" ", r"\s+"), re.IGNORECASE)


_XID = _pattern(r"\b(?P<switch>S?)Xid \((?:PCI:)?(?P<pci>ADDRESS)[^)]{0,40}\):\s*(?P<code>\d{1,6})\b,?\s*(?P<text>.*)")
_GPU_NAMED = _pattern(r"\bGPU (?:at )?(?:PCI:)?(?P<pci>ADDRESS)")
_OTHERS: dict[EventKind, re.Pattern[str]] = {
    "nic-power": _pattern(r"mlx5_core (?P<pci>ADDRESS):.*insufficient power on the PCIe slot"),
    "nic-temperature": _pattern(r"mlx5_core (?P<pci>ADDRESS):.*High Temperature"),
    "driver-init": _pattern(r"NVRM: GPU (?P<pci>ADDRESS): RmInitAdapter failed"),
    "machine-check": _pattern(r"mce: \[Hardware Error\]"),
}
_RESTART = _pattern(r"(?:^|[\];:]\s*)Linux version \d|NVRM: loading NVIDIA|^-- (?:Boot \w+|Reboot) --")
# A date or a PCI address alone proves nothing: a job's log has the one, and the output of nvidia-smi the other.
_KERNEL_LIKE = _pattern(
    r"NVRM:|(?:^|:\d\d\S{0,16} \S+ )kernel: |Linux version \d"
    r'|\w [0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]: |"_TRANSPORT"\W+kernel'
)
_DMESG_STAMP = _pattern(
    r"\[\s*\+?\d{1,10}\.\d{6}\]|^\[\s*\d{1,10}\.\d+\]|^\d+,\d+,\d+,[^;]*;"
    r"|\[\w{3} \w{3} \d\d? \d\d:\d\d:\d\d \d{4}\]|T\d\d:\d\d:\d\d,\d{6}[+-]\d\d"
)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")  # from `dmesg --color=always`
_HOST = re.compile(r"\d (\S+) kernel:")
# Nearly every line holds none of these, and is passed over without a regular expression.
_KEYWORDS = ("xid", "nvrm", "fallen off", "mlx5_core", "mce:", "linux version", "boot")


@dataclass
class _Folded:
    event: KernelEvent
    stamp: Stamp | None
    host: str | None


@dataclass
class KernelLog:
    events: list[KernelEvent] = field(default_factory=list)
    lines: int = 0
    recognised: bool = False  # some line looks like a kernel's
    end: Stamp | None = None


def parse(lines: Iterable[str], *, now: float | None = None, live_after: float | None = None) -> KernelLog:
    """Fold a log into events. For this boot's log, `now` is the uptime, and `live_after` the run's first moment."""
    log, folded = KernelLog(), dict[tuple[object, ...], _Folded]()
    named_gpu, last = None, ""
    for log.lines, line in enumerate(lines, start=1):
        line = _COLOUR.sub("", line) if "\x1b" in line else line
        last = line if line.strip() else last
        log.recognised = log.recognised or bool(_DMESG_STAMP.search(line[:80]) or _KERNEL_LIKE.search(line[:2000]))
        lowered = line.lower()
        if not any(keyword in lowered for keyword in _KEYWORDS):
            continue
        stamp, host = stamp_of(line), found[1] if (found := _HOST.search(line[:200])) else None
        if "nvrm" in lowered and (found := _GPU_NAMED.search(line)):  # the three-line form names the GPU only first
            named_gpu = pci_address(found["pci"])
        if event := _event_in(line[:2000], named_gpu):
            event.line = log.lines
            event.during_run = live_after is not None and stamp is not None and stamp.seconds > live_after
            _fold(folded, _Folded(event, stamp, host))
        elif _RESTART.search(line):
            for earlier in folded.values():
                # A log may hold several hosts, or be sorted with the newest line first.
                if host in (None, earlier.host) and not (stamp and earlier.stamp and stamp.precedes(earlier.stamp)):
                    earlier.event.restarted_since = True
    log.end = stamp_of(last)
    present = log.end if now is None else Stamp("uptime", now)
    for entry in folded.values():
        comparable = (
            present and entry.stamp and not (entry.event.restarted_since and now is None and present.clock == "uptime")
        )
        entry.event.age = present.since(entry.stamp) if comparable and present and entry.stamp else None
    log.events = [entry.event for entry in folded.values()]
    return log


def _event_in(line: str, named_gpu: str | None) -> KernelEvent | None:
    if found := _XID.search(line):
        text = found["text"].strip()
        process = re.search(r"\bname=([^,<]+),", text)
        cause = re.search(r"caused by previous Xid (\d{1,6})", text, re.IGNORECASE)
        # "Nonfatal" contains "fatal", and "D-RST" is another flag than "RST".
        word = re.search(
            r"\b(non-?)?fatal\b|(?<!D-)RST: (Yes)", text.replace(process[0] if process else "", ""), re.IGNORECASE
        )
        return KernelEvent(
            kind="sxid" if found["switch"] else "xid",
            code=int(found["code"]),
            pci=pci_address(found["pci"]),
            text=text[:_TEXT_LIMIT],
            processes=[process[1]] if process else [],
            caused_by=int(cause[1]) if cause else None,
            fatal=not word[1] if word else None,
        )
    if "fallen off the bus" in line.lower() and named_gpu:
        return KernelEvent(kind="xid", code=79, pci=named_gpu, text="GPU has fallen off the bus.")
    for kind, pattern in _OTHERS.items():
        if found := pattern.search(line):
            address = found.groupdict().get("pci")
            return KernelEvent(
                kind=kind, pci=address and pci_address(address), text=line[found.start() :].strip()[:_TEXT_LIMIT]
            )
    return None


def _fold(folded: dict[tuple[object, ...], _Folded], new: _Folded) -> None:
    event = new.event
    key = (event.kind, event.code, event.pci, event.fatal, event.caused_by, new.host)
    if earlier := folded.get(key):
        event.count += earlier.event.count
        event.processes = sorted({*earlier.event.processes, *event.processes})[:_MAX_PROCESSES]
    elif len(folded) >= _MAX_EVENTS:
        raise InputError(f"holds more than {_MAX_EVENTS} different kinds of event", line=event.line)
    folded[key] = new


def read_saved(path: Path) -> KernelLog:
    try:
        log = parse(read_lines(path, line_limit=LINE_LIMIT, size_limit=SIZE_LIMIT))
    except InputError as error:
        raise InputError(error.cause, path, error.line) from error
    if not (log.recognised or log.events):
        what = "does not look like a kernel log" if log.lines else "is empty"
        raise InputError(f"{what}. Save one with `sudo dmesg` or `journalctl -k`", path)
    return log
