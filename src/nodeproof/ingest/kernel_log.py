"""Find GPU, switch, adapter and machine-check events in a kernel log, live or saved."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from nodeproof.errors import InputError
from nodeproof.ingest.kernel_lines import event_in, gpu_named_in, host_in, is_from_a_kernel, is_restart, may_matter
from nodeproof.ingest.log_time import Stamp, stamp_of
from nodeproof.records.kernel_log import KernelEvent
from nodeproof.support.files import GIB, MIB, read_lines
from nodeproof.support.text import without_colours

LINE_LIMIT = MIB
SIZE_LIMIT = 4 * GIB
_MAX_EVENTS = 10_000
_MAX_PROCESSES = 8
_ESCAPE = "\x1b"  # from `dmesg --color=always`


@dataclass
class KernelLog:
    events: list[KernelEvent] = field(default_factory=list)
    lines: int = 0
    recognised: bool = False  # some line looks like a kernel's


@dataclass
class _Sighting:
    """An event, with when and by which host it was last logged."""

    event: KernelEvent
    stamp: Stamp | None
    host: str | None


class _EventCollector:
    """Reads lines in order, and folds the repeats of an event into one."""

    def __init__(self, live_after: float | None) -> None:
        self.sightings: dict[tuple[object, ...], _Sighting] = {}
        self._live_after = live_after
        self._last_named_gpu: str | None = None

    def read(self, line: str, number: int) -> None:
        self._last_named_gpu = gpu_named_in(line) or self._last_named_gpu
        if event := event_in(line, self._last_named_gpu):
            stamp = stamp_of(line)
            event.line = number
            if stamp is not None and self._live_after is not None:
                event.during_run = stamp.seconds > self._live_after
            self._fold(_Sighting(event, stamp, host_in(line)))
        elif is_restart(line):
            self._note_restart(stamp_of(line), host_in(line))

    def _fold(self, new: _Sighting) -> None:
        event = new.event
        key = (event.kind, event.code, event.pci, event.fatal, event.caused_by, new.host)
        if earlier := self.sightings.get(key):
            event.count += earlier.event.count
            event.processes = sorted({*earlier.event.processes, *event.processes})[:_MAX_PROCESSES]
        elif len(self.sightings) >= _MAX_EVENTS:
            raise InputError(f"holds more than {_MAX_EVENTS} different kinds of event", line=event.line)
        self.sightings[key] = new

    def _note_restart(self, stamp: Stamp | None, host: str | None) -> None:
        """A log may hold several hosts, or be sorted with the newest line first."""
        for sighting in self.sightings.values():
            same_host = host in (None, sighting.host)
            restart_came_first = stamp and sighting.stamp and stamp.precedes(sighting.stamp)
            if same_host and not restart_came_first:
                sighting.event.restarted_since = True


def parse(lines: Iterable[str], *, now: float | None = None, live_after: float | None = None) -> KernelLog:
    """Fold a log into events. For this boot's log, `now` is the uptime, and `live_after` the run's first moment."""
    log = KernelLog()
    collector = _EventCollector(live_after)
    last_line = ""
    for line in lines:
        if _ESCAPE in line:
            line = without_colours(line)
        log.lines += 1
        if line.strip():
            last_line = line
        if not log.recognised:
            log.recognised = is_from_a_kernel(line)
        if may_matter(line):
            collector.read(line, log.lines)
    end = stamp_of(last_line)
    for sighting in collector.sightings.values():
        sighting.event.age = _age(sighting, now, end)
        log.events.append(sighting.event)
    return log


def _age(sighting: _Sighting, now: float | None, end: Stamp | None) -> float | None:
    if sighting.stamp is None:
        return None
    if now is not None:
        return Stamp("uptime", now).since(sighting.stamp)
    if end is None or (end.clock == "uptime" and sighting.event.restarted_since):  # uptime began again
        return None
    return end.since(sighting.stamp)


def read_saved(path: Path) -> KernelLog:
    try:
        log = parse(read_lines(path, line_limit=LINE_LIMIT, size_limit=SIZE_LIMIT))
    except InputError as error:
        raise InputError(error.cause, path, error.line) from error
    if not (log.recognised or log.events):
        what = "does not look like a kernel log" if log.lines else "is empty"
        raise InputError(f"{what}. Save one with `sudo dmesg` or `journalctl -k`", path)
    return log
