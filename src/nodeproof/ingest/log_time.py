"""The time stamps that dmesg, the journal and syslog put before a kernel message."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

LogClock = Literal["uptime", "calendar", "yearless"]

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_YEAR_SECONDS = 366 * 86400
_LEAP_YEAR = 2024  # stands in where a stamp has no year, so that 29 February parses

_KMSG = re.compile(r"\d+,\d+,(\d{1,18}),[^;]*;")
_UPTIME = re.compile(r"\[\s*(\d{1,10}\.\d+)\]")
_ISO = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?")
_NAMED = re.compile(
    rf"(?P<month>{'|'.join(_MONTHS)})\s+(?P<day>\d\d?) (?P<time>\d\d:\d\d:\d\d)(?: (?P<year>\d{{4}})\b)?",
    re.IGNORECASE,
)
# How far into a line a stamp may lie, so that a date in the message itself is not taken for one.
_ISO_START = 21
_NAMED_END = 48
_UPTIME_END = 80


@dataclass(frozen=True)
class Stamp:
    clock: LogClock
    seconds: float

    def since(self, earlier: "Stamp") -> float | None:
        if self.clock != earlier.clock:
            return None
        elapsed = self.seconds - earlier.seconds
        if self.clock == "yearless" and elapsed < -_YEAR_SECONDS / 2:  # the log runs over New Year
            elapsed += _YEAR_SECONDS
        return elapsed if elapsed >= 0 else None

    def precedes(self, other: "Stamp") -> bool:
        """Uptime starts again at each boot, so it orders nothing."""
        return self.clock == other.clock != "uptime" and self.since(other) is None


def stamp_of(line: str) -> Stamp | None:
    head = line[:_UPTIME_END]
    if found := _KMSG.match(head):
        return Stamp("uptime", int(found[1]) / 1e6)
    if (found := _ISO.search(head)) and found.start() <= _ISO_START:
        return _dated("calendar", found[0])
    if found := _NAMED.search(head[:_NAMED_END]):
        month = _MONTHS.index(found["month"].lower()) + 1
        iso = f"{found['year'] or _LEAP_YEAR}-{month:02}-{found['day']:0>2}T{found['time']}"
        return _dated("calendar" if found["year"] else "yearless", iso)
    if found := _UPTIME.search(head):
        return Stamp("uptime", float(found[1]))
    return None


def _dated(clock: LogClock, iso: str) -> Stamp | None:
    """A time with no offset is taken as UTC, which is right for the differences within one log."""
    try:
        moment = datetime.fromisoformat(iso)
    except ValueError:
        return None
    return Stamp(clock, moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
