"""This boot's kernel log."""

import os

from nodeproof.ingest.log_time import stamp_of
from nodeproof.support.programs import run_program

_RECORD_BYTES = 16384
_JOURNAL = ("journalctl", "--dmesg", "--quiet", "--no-pager", "--output=short-monotonic", "--lines=100000")
_JOURNAL_TIMEOUT = 10


def live_lines() -> list[str]:
    """This boot's log from the kernel, or else from the journal, which its group may read. Empty if neither is."""
    return _ring_buffer() or _journal()


def newest_stamp() -> float | None:
    """Where the log ends now. Its clock drifts from every other, so this is what tells old events from new ones."""
    for line in reversed(_ring_buffer()):
        if stamp := stamp_of(line):
            return stamp.seconds
    return None


def _ring_buffer() -> list[str]:
    """Empty without the privilege to read it."""
    try:
        descriptor = os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
        try:
            return _read_records(descriptor)
        finally:
            os.close(descriptor)
    except OSError:
        return []


def _read_records(descriptor: int) -> list[str]:
    lines: list[str] = []
    while True:
        try:
            record = os.read(descriptor, _RECORD_BYTES)
        except BrokenPipeError:  # that record was overwritten as we read; the next follows
            continue
        except BlockingIOError:
            return lines
        if not record:
            return lines
        lines.append(record.decode(errors="replace").partition("\n")[0])


def _journal() -> list[str]:
    journal = run_program(_JOURNAL, timeout=_JOURNAL_TIMEOUT)
    return [] if journal.failure else journal.stdout.splitlines()
