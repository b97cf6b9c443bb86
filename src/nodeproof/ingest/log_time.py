"""The time stamps that dmesg, the journal and syslog put before a kernel message."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_YEAR_SECONDS = 366 * 86400
_LEAP_YEAR = 2024  # stands in where a stamp has no year, so that 29 February parses

_KMSG = re.compile(r"\d+,\d+,(\d{1,18}),[^;]*;")
_UPTIME = re.compile(r"\[\s*(\d{1,10}\.\d+)\]")
_ISO = re.compile(r"(\d{4})-(\d\d)-(\d\d)[T ](\d\d):(\d\d):(\d\d)")
_NAMED = re.compile(rf"({'|'.join(_MONTHS)})\s+(\d\d?) (\d\d):(\d\d):(\d\d)(?: (\d{{4}})\b)?", re.IGNORECASE)


@dataclass(frozen=True)
class Stamp:
    clock: Literal["uptime", "calendar", "yearless"]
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
    head = line[:80]
    if found := _KMSG.match(head):
        return Stamp("uptime", int(found[1]) / 1e6)
    try:
        if found := _ISO.search(head[:40]):
            year, month, day, hour, minute, second = map(int, found.groups())
            return Stamp("calendar", datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp())
        if found := _NAMED.search(head[:48]):
            day, hour, minute, second = map(int, found.groups()[1:5])
            moment = datetime(
                int(found[6] or _LEAP_YEAR), _MONTHS.index(found[1].lower()) + 1, day, hour, minute, second, tzinfo=UTC
            )
            return Stamp("calendar" if found[6] else "yearless", moment.timestamp())
    except ValueError:
        return None
    return Stamp("uptime", float(found[1])) if (found := _UPTIME.search(head)) else None
