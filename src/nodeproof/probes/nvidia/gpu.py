"""A GPU's description, health and telemetry, from NVML."""

import time
from typing import Any

import msgspec

from nodeproof.probes import pci
from nodeproof.probes.nvidia.nvml import Nvml, NvmlError
from nodeproof.probes.recording import Recording
from nodeproof.records.health import GpuHealth, TelemetryReading
from nodeproof.records.inventory import DriverState, Gpu, pci_address
from nodeproof.records.nvml_codes import HealthCodes, subject_of

_SM_CLOCK, _MEMORY_CLOCK = 1, 2
_CORRECTED, _UNCORRECTED = 0, 1
_VOLATILE, _LIFETIME = 0, 1
_PASSTHROUGH, _VGPU = 1, 2
# NVML field identifiers.
_MEMORY_TEMPERATURE, _POWER_NOW, _RECOVERY_ACTION = 82, 186, 230
_MAX_NVLINKS = 36
# Each NVLink generation counts errors in its own fields: (field, whether it is kept link by link).
_NVLINK_ERRORS = {
    "replay": [(52, False), (161, True)],
    "recovery": [(59, False), (162, True), (215, True)],
    "crc": [(38, False), (163, True), (208, True)],
}


class NvidiaBackend:
    def __init__(self, nvml: Nvml) -> None:
        self._nvml = nvml

    @property
    def recording(self) -> Recording:
        return self._nvml.recording

    def driver_state(self) -> DriverState:
        count = self._nvml.ask("DeviceGetCount")
        cuda = self._nvml.optional("SystemGetCudaDriverVersion")
        return DriverState(
            status="ready",
            gpu_count=count,
            version=self._nvml.optional("SystemGetDriverVersion"),
            cuda=f"{cuda // 1000}.{cuda % 1000 // 10}" if cuda else None,
        )

    def describe_gpu(self, index: int) -> Gpu:
        return describe_gpu(self._nvml, index)

    def read_health(self, index: int) -> GpuHealth:
        return read_health(self._nvml, index)

    def read_telemetry(self, index: int) -> TelemetryReading:
        return msgspec.convert(read_telemetry(self._nvml, index), TelemetryReading)

    def read_power(self, index: int) -> float | None:
        return read_power(self._nvml, index)


def describe_gpu(nvml: Nvml, index: int) -> Gpu:
    try:
        name, uuid = nvml.ask("GetName", index), nvml.ask("GetUUID", index)
    except NvmlError as error:
        return Gpu(index=index, error=str(error), lost=error.lost)

    def ask(query: str, *arguments: int) -> Any:
        return nvml.optional(query, index, *arguments)

    address = pci_address(_member(ask("GetPciInfo"), "busId") or "")
    capability = ask("GetCudaComputeCapability")
    ecc = _member(ask("GetEccMode"), 0)
    mig = _member(ask("GetMigMode"), 0) == 1
    slices = [nvml.optional("GetUUID", (index, n)) for n in range((ask("GetMaxMigDeviceCount") or 0) if mig else 0)]
    mode = ask("GetVirtualizationMode")
    place = pci.place_of(address) if address else pci.PciLocation()
    return Gpu(
        index=index,
        name=name,
        uuid=uuid,
        pci=address,
        serial=ask("GetSerial"),
        vbios=ask("GetVbiosVersion"),
        capability="{}.{}".format(*capability) if capability else None,
        memory_bytes=_member(ask("GetMemoryInfo"), "total"),
        max_sm_clock_mhz=ask("GetMaxClockInfo", _SM_CLOCK),
        max_memory_clock_mhz=ask("GetMaxClockInfo", _MEMORY_CLOCK),
        power_limit_w=_watts(ask("GetEnforcedPowerLimit")),
        default_power_limit_w=_watts(ask("GetPowerManagementDefaultLimit")),
        ecc_enabled=_flag(ecc),
        pcie_max_generation=ask("GetMaxPcieLinkGeneration"),
        pcie_max_width=ask("GetMaxPcieLinkWidth"),
        slot_width=None if mode in (_PASSTHROUGH, _VGPU) else place.slot_width,  # a guest sees no real slot
        pcie_root=place.root_port,
        numa=place.numa,
        mig=mig,
        slices=[uuid for uuid in slices if uuid],
        virtual=mode == _VGPU,
    )


def read_health(nvml: Nvml, index: int) -> GpuHealth:
    def ask(query: str, *arguments: int) -> Any:
        return nvml.optional(query, index, *arguments)

    nvml.errors.clear()
    remapped = ask("GetRemappedRows")
    retired = [pages for cause in (0, 1) if (pages := ask("GetRetiredPages", cause)) is not None]
    fabric = ask("GetGpuFabricInfoV") or ask("GetGpuFabricInfo")
    links = {link: up for link in range(_MAX_NVLINKS) if (up := ask("GetNvLinkState", link)) is not None}
    active = [link for link, up in links.items() if up]
    codes = HealthCodes(
        recovery_action=ask("GetFieldValues", _RECOVERY_ACTION, 0),
        fabric_state=_member(fabric, "state"),
        fabric_status=_member(fabric, "status"),
        fabric_health=_member(fabric, "healthSummary"),
    )
    health = GpuHealth(
        gpu=index,
        ecc_corrected=ask("GetTotalEccErrors", _CORRECTED, _VOLATILE),
        ecc_uncorrected=ask("GetTotalEccErrors", _UNCORRECTED, _VOLATILE),
        lifetime_ecc_corrected=ask("GetTotalEccErrors", _CORRECTED, _LIFETIME),
        lifetime_ecc_uncorrected=ask("GetTotalEccErrors", _UNCORRECTED, _LIFETIME),
        sram_threshold_exceeded=_flag(_member(ask("GetSramEccErrorStatus"), "bThresholdExceeded")),
        remapped_corrected=_member(remapped, 0),
        remapped_uncorrected=_member(remapped, 1),
        remap_pending=_flag(_member(remapped, 2)),
        remap_failed=_flag(_member(remapped, 3)),
        retired_pages=sum(map(len, retired)) if retired else None,
        retirement_pending=_flag(ask("GetRetiredPagesPendingStatus")),
        pcie_replays=ask("GetPcieReplayCounter"),
        nvlinks=len(links) or None,
        nvlinks_up=len(active) if links else None,
        nvlink_errors=_nvlink_errors(nvml, index, active),
        temperature_c=ask("GetTemperature", 0),
        utilization=_member(ask("GetUtilizationRates"), "gpu"),
        memory_used_bytes=_member(ask("GetMemoryInfo"), "used"),
        processes=ask("GetComputeRunningProcesses"),
        **codes.in_words(),
    )
    health.unreadable = {subject_of(query): str(error) for query, error in nvml.errors.items()}
    health.lost = any(error.lost for error in nvml.errors.values())
    return health


def read_settled_health(nvml: Nvml, index: int, patience: float = 2.0) -> GpuHealth:
    """Health once the GPU is idle. Utilisation is an average, so it lingers after a job has ended."""
    give_up = time.monotonic() + patience
    while (health := read_health(nvml, index)).busy and time.monotonic() < give_up:
        time.sleep(0.25)
    return health


def read_telemetry(nvml: Nvml, index: int) -> dict[str, float | None]:
    """One reading of each column of Telemetry, other than the time."""

    def ask(query: str, *arguments: int) -> Any:
        return nvml.optional(query, index, *arguments)

    events = ask("GetCurrentClocksEventReasons")
    processes = ask("GetComputeRunningProcesses")
    return {
        "sm_clock_mhz": ask("GetClockInfo", _SM_CLOCK),
        "memory_clock_mhz": ask("GetClockInfo", _MEMORY_CLOCK),
        "power_w": read_power(nvml, index),
        "temperature_c": ask("GetTemperature", 0),
        "memory_temperature_c": ask("GetFieldValues", _MEMORY_TEMPERATURE, 0) or None,
        "clock_events": ask("GetCurrentClocksThrottleReasons") if events is None else events,
        "pcie_generation": ask("GetCurrPcieLinkGeneration"),
        "pcie_width": ask("GetCurrPcieLinkWidth"),
        "processes": None if processes is None else len(processes),
    }


def read_power(nvml: Nvml, index: int) -> float | None:
    # The plain query averages over a second, which would smear the load steps.
    return _watts(nvml.optional("GetFieldValues", index, _POWER_NOW, 0) or nvml.optional("GetPowerUsage", index))


def _nvlink_errors(nvml: Nvml, index: int, links: list[int]) -> dict[str, int]:
    totals = {}
    for name, fields in _NVLINK_ERRORS.items() if links else ():
        for field, by_link in fields:
            scopes = links if by_link else [0]
            if (first := nvml.optional("GetFieldValues", index, field, scopes[0])) is not None:
                totals[name] = first + sum(nvml.optional("GetFieldValues", index, field, n) or 0 for n in scopes[1:])
                break
    return totals


def _member(answer: Any, key: int | str) -> Any:
    return answer.get(key) if isinstance(answer, dict) else None if answer is None else answer[key]


def _flag(value: int | None) -> bool | None:
    return None if value is None else bool(value)


def _watts(milliwatts: int | None) -> float | None:
    return None if milliwatts is None else round(milliwatts / 1000, 1)
