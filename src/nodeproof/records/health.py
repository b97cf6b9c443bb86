"""Readings of the hardware's own state. None always means "could not be read", never zero."""

import statistics
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from enum import IntFlag
from itertools import pairwise
from typing import Literal

from nodeproof.records.inventory import DriverFault
from nodeproof.records.ports import InfinibandPort
from nodeproof.support.files import GIB, MIB

# What the driver wants done before the GPU is used again. A memory domain joins the GPUs of several nodes.
Recovery = Literal[
    "none", "reset-gpu", "reboot-node", "drain-peers", "drain-and-reset", "recover-memory-domain", "unknown"
]
# With the switches that join a board's GPUs. A registration can complete with an error.
FabricRegistration = Literal["no-fabric", "not-started", "in-progress", "completed", "unknown"]
FabricCondition = Literal["not-reported", "healthy", "unhealthy", "limited", "unknown"]
FabricFlag = Literal["degraded-bandwidth", "route-recovery", "route-unhealthy", "access-timeout", "misconfigured"]

_LEAST_GAPS = 20  # between readings, to tell their usual length
_UNEVEN = 1.5
_BUSY_PERCENT = 10
_BUSY_PERCENT_OF_A_DESKTOP = 60  # at idle clocks, drawing windows alone fills much of the time
_DRIVER_S_OWN_BYTES = 200 * MIB
_BYSTANDER_BYTES = 2 * GIB  # a browser or an idle notebook holds less
_DISPLAY_BYTES = 4 * GIB


class ClockEvent(IntFlag):
    """Reasons for a lowered clock. Several are often set together. Runs store these values."""

    IDLE = 0x1
    APPLICATION_CLOCKS = 0x2
    POWER_CAP = 0x4
    HARDWARE_SLOWDOWN = 0x8
    SYNC_BOOST = 0x10
    SOFTWARE_THERMAL = 0x20
    HARDWARE_THERMAL = 0x40
    POWER_BRAKE = 0x80
    DISPLAY_CLOCKS = 0x100


@dataclass(kw_only=True, slots=True)
class SliceUse:
    """Who is using one MIG slice."""

    uuid: str
    memory_used_bytes: int | None = None
    processes: list[int] | None = None


@dataclass(kw_only=True, slots=True)
class ProcessOwner:
    pid: int
    program: str
    user: str


@dataclass(kw_only=True, slots=True)
class GpuHealth:
    gpu: int
    ecc_corrected: int | None = None  # since the driver was loaded
    ecc_uncorrected: int | None = None
    ecc_deferred: int | None = None  # uncorrectable, in data that nothing has used yet
    lifetime_ecc_corrected: int | None = None
    lifetime_ecc_uncorrected: int | None = None
    sram_threshold_exceeded: bool | None = None
    remapped_corrected: int | None = None
    remapped_uncorrected: int | None = None
    remap_pending: bool | None = None
    remap_failed: bool | None = None
    retired_pages: int | None = None
    retired_page_limit: int | None = None  # at which the driver gives the GPU up
    retirement_pending: bool | None = None
    repair_pending: bool | None = None  # a spare memory channel or pair of SMs takes over at the next reset
    unrepairable_memory: bool | None = None
    recovery: Recovery | None = None
    pcie_replays: int | None = None
    nvlinks_up: int | None = None
    nvlinks: int | None = None  # that the GPU has, up or not
    nvlink_errors: dict[str, int] = field(default_factory=dict)
    fabric_registration: FabricRegistration | None = None
    fabric_error: str | None = None  # why the registration failed
    fabric_condition: FabricCondition | None = None
    fabric_flags: list[FabricFlag] = field(default_factory=list)
    temperature_c: int | None = None
    utilization: int | None = None  # percent
    memory_utilization: int | None = None  # percent of the time in which its memory was read or written
    memory_used_bytes: int | None = None
    processes: list[int] | None = None  # those that compute. A container hides other containers'
    owners: list[ProcessOwner] = field(default_factory=list)  # of those that could be told, before the run
    slices: list[SliceUse] = field(default_factory=list)
    display: bool = False  # it drives one
    coherent: bool = False  # the memory in use may be the host's: its page cache, or pages that an ended job left
    unreadable: dict[str, str] = field(default_factory=dict)  # the error by subject, other than "not supported"
    unknown_codes: dict[str, int] = field(default_factory=dict)  # the driver's, for each field that says "unknown"
    faults: list[DriverFault] = field(default_factory=list)  # what the errors say
    lost: bool = False

    @property
    def busy(self) -> bool:
        """Whether another process is computing on it. Meaningful only while none of our checks runs."""
        if self.utilization is None:  # as under MIG: a job that rests cannot be told from one that works
            return self.has_tenant
        is_desktop = self.display and not self.holds_job
        is_working = self.utilization >= (_BUSY_PERCENT_OF_A_DESKTOP if is_desktop else _BUSY_PERCENT)
        return is_working and (bool(self.processes) or (self.memory_used_bytes or 0) > _DRIVER_S_OWN_BYTES)

    @property
    def has_tenant(self) -> bool:
        """Whether another compute process is on it, at work or at rest."""
        return bool(self.processes) or self.tenant_bytes > 0

    @property
    def holds_job(self) -> bool:
        """Whether a tenant holds enough memory to be a job, which may resume and want more at any moment."""
        return self.tenant_bytes > _BYSTANDER_BYTES

    @property
    def tenant_bytes(self) -> int:
        """The memory in use, unless the driver, a display or the host explains it."""
        used = self.memory_used_bytes or 0
        if self.processes:
            return used
        # A container hides other containers' processes, but not the memory that they hold.
        explained = _DISPLAY_BYTES if self.display else _DRIVER_S_OWN_BYTES
        return 0 if self.coherent or used <= explained else used

    def of_slice(self, uuid: str) -> "GpuHealth":
        """This reading with only the tenants of one MIG slice. It is unchanged where that slice was not read."""
        use = next((use for use in self.slices if use.uuid == uuid), None)
        if use is None or use.memory_used_bytes is None:
            return self
        return replace(self, memory_used_bytes=use.memory_used_bytes, processes=use.processes, slices=[use])


def rise(before: int | None, after: int | None) -> int:
    """A counter's change between two readings, which is 0 if either is missing."""
    return 0 if before is None or after is None else after - before


@dataclass(kw_only=True, slots=True)
class Snapshot:
    gpus: list[GpuHealth] = field(default_factory=list)
    ports: list[InfinibandPort] = field(default_factory=list)
    kernel_log_end: float | None = None  # the stamp of the log's last line

    def gpu(self, index: int | None) -> GpuHealth | None:
        return next((health for health in self.gpus if health.gpu == index), None)


@dataclass(kw_only=True, slots=True)
class TelemetryReading:
    """One GPU at one moment."""

    sm_clock_mhz: int | None = None
    memory_clock_mhz: int | None = None
    power_w: float | None = None
    temperature_c: int | None = None
    memory_temperature_c: int | None = None
    clock_events: int | None = None  # ClockEvent bits
    pcie_generation: int | None = None
    pcie_width: int | None = None
    processes: int | None = None
    xids: list[int] | None = None  # since the reading before


_COLUMNS = tuple(column.name for column in fields(TelemetryReading) if column.name != "xids")


@dataclass(kw_only=True, slots=True)
class Telemetry:
    """One GPU's readings over a run, in the order of time, as columns of equal length."""

    gpu: int
    time: list[float] = field(default_factory=list)  # seconds since the run began
    sm_clock_mhz: list[int | None] = field(default_factory=list)
    memory_clock_mhz: list[int | None] = field(default_factory=list)
    power_w: list[float | None] = field(default_factory=list)
    temperature_c: list[int | None] = field(default_factory=list)
    memory_temperature_c: list[int | None] = field(default_factory=list)
    clock_events: list[int | None] = field(default_factory=list)  # ClockEvent bits
    pcie_generation: list[int | None] = field(default_factory=list)
    pcie_width: list[int | None] = field(default_factory=list)
    processes: list[int | None] = field(default_factory=list)
    xids: list[int] | None = None  # no column: each code that the driver announced, if it was listened to

    def add(self, time: float, reading: TelemetryReading) -> None:
        if reading.xids is not None:
            self.xids = sorted({*(self.xids or ()), *reading.xids})
        self.time.append(time)
        for column in _COLUMNS:
            getattr(self, column).append(getattr(reading, column))

    def keep_last(self, readings: int) -> None:
        for column in ("time", *_COLUMNS):
            del getattr(self, column)[:-readings]

    def window(self, spans: Iterable[tuple[float | None, float | None]]) -> "Telemetry":
        """The readings within these spans of the run, each given by its start and end."""
        window = Telemetry(gpu=self.gpu)
        for start, end in spans:
            rows = self._rows(start, end)
            for column in ("time", *_COLUMNS):
                getattr(window, column).extend(getattr(self, column)[rows])
        return window

    def evenly_spaced(self) -> "Telemetry":
        """Readings thin out as a run goes on. Without the surplus of early ones, a share of them is a share of time."""
        rows = {time: row for row, time in enumerate(self.time)}
        times = sorted(rows)  # a window's spans may overlap, and come in any order
        gaps = [later - earlier for earlier, later in pairwise(times)]
        tenth = len(gaps) // 10
        if tenth < _LEAST_GAPS:
            return self
        early, late = statistics.median(gaps[:tenth]), statistics.median(gaps[-tenth:])
        if not 0 < _UNEVEN * early < late:
            return self
        kept = {time // late: rows[time] for time in times}.values()
        even = Telemetry(gpu=self.gpu)
        for column in ("time", *_COLUMNS):
            values = getattr(self, column)
            getattr(even, column).extend(values[row] for row in kept if row < len(values))
        return even

    def readable(self, column: str) -> list[float]:
        return [value for value in getattr(self, column) if value is not None]

    def between(self, column: str, start: float | None, end: float | None) -> list[float]:
        """The readable values of one column within a span of the run."""
        return [value for value in getattr(self, column)[self._rows(start, end)] if value is not None]

    def _rows(self, start: float | None, end: float | None) -> slice:
        if start is None or end is None:
            return slice(0)
        return slice(bisect_left(self.time, start), bisect_right(self.time, end))
