"""A GPU's clocks, power, temperatures and link at one moment, from NVML."""

from functools import partial

from nodeproof.probes.nvidia.nvml import MEMORY_CLOCK, SM_CLOCK, Nvml, watts
from nodeproof.records.health import TelemetryReading

_MEMORY_TEMPERATURE_FIELD = 82
_POWER_NOW_FIELD = 186


def read_telemetry(nvml: Nvml, index: int) -> TelemetryReading:
    ask = partial(nvml.of_gpu, index)
    # ClockEvent has the values of NVML's bits, so they need no translation.
    events = ask("GetCurrentClocksEventReasons")
    if events is None:  # its name in older drivers
        events = ask("GetCurrentClocksThrottleReasons")
    processes = ask("GetComputeRunningProcesses")
    return TelemetryReading(
        sm_clock_mhz=ask("GetClockInfo", SM_CLOCK),
        memory_clock_mhz=ask("GetClockInfo", MEMORY_CLOCK),
        power_w=read_power(nvml, index),
        temperature_c=ask("GetTemperature", 0),
        memory_temperature_c=nvml.field(index, _MEMORY_TEMPERATURE_FIELD) or None,
        clock_events=events,
        pcie_generation=ask("GetCurrPcieLinkGeneration"),
        pcie_width=ask("GetCurrPcieLinkWidth"),
        processes=None if processes is None else len(processes),
    )


def read_power(nvml: Nvml, index: int) -> float | None:
    # The plain query averages over a second, which would smear the load steps.
    return watts(nvml.field(index, _POWER_NOW_FIELD) or nvml.of_gpu(index, "GetPowerUsage"))
