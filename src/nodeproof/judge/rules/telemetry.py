"""What a GPU's clocks, power and temperature did under load."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from nodeproof.judge.clocks import COOLING, LEAST_READINGS, SUPPLY, THERMAL, count_of
from nodeproof.judge.link_rates import is_for_data_centres
from nodeproof.judge.rules.heat import heat_finding
from nodeproof.records.health import ClockEvent, Telemetry, TelemetryReading
from nodeproof.records.inventory import Gpu
from nodeproof.records.limits import Limits
from nodeproof.records.results import COMPLETED, Finding, Result
from nodeproof.records.run import Run

_COLDEST_CELSIUS = -20
_HOTTEST_CELSIUS = 150
_SLOWING_CELSIUS = 90
_HARDWARE_SLOWDOWN_SHARE = 0.05


def judge_load(run: Run) -> list[Finding]:
    findings = []
    for gpu in run.inventory.gpus:
        worked = [
            result
            for result in run.checks
            if result.gpu == gpu.index and result.seconds and "health" not in result.areas
        ]
        if not worked:
            health = run.before.gpu(gpu.index)
            if health and health.temperature_c is not None and gpu.visible:
                findings += _wedged_findings(gpu, [health.temperature_c])
            continue
        at_full_load = [result for result in worked if "power" in result.areas]
        loads = at_full_load or worked
        series = run.telemetry_of(gpu.index)
        loaded = series.window([(load.start, load.start + load.seconds) for load in loads]).evenly_spaced()
        burns = [result for result in at_full_load if result.status in COMPLETED]
        burn = max(burns, key=lambda result: result.seconds, default=None)
        found = load_findings(gpu, series, loaded, run.limits, full_load=burn is not None, burn=burn)
        findings += [replace(finding, check=loads[0].name) for finding in found]
    return findings


def load_findings(
    gpu: Gpu, series: Telemetry, loaded: Telemetry, limits: Limits, *, full_load: bool, burn: Result | None = None
) -> list[Finding]:
    """`loaded` is the window of `series` in which the GPU worked. A `full_load` is long enough to leave readings."""
    temperatures = series.readable("temperature_c")
    events_under_load = loaded.readable("clock_events")
    findings = _wedged_findings(gpu, temperatures)
    if not findings:
        if full_load and not events_under_load and not gpu.virtual:
            message = f"GPU {gpu.index} gave no clock event reasons under load, so throttling was not seen."
            findings.append(Finding.not_tested("not-seen", message, "Check that `nvidia-smi -q -d PERFORMANCE` works."))
        findings += _throttling_findings(gpu, series, loaded, limits, burn)
    return [replace(finding, gpu=gpu.index, pci=gpu.pci) for finding in findings]


def moment_findings(gpu: Gpu, reading: TelemetryReading, *, is_loaded: bool) -> list[Finding]:
    """Of a single reading, as another tool printed it."""
    degrees = reading.temperature_c
    if wedged := _wedged_findings(gpu, [] if degrees is None else [degrees]):
        return wedged
    events = reading.clock_events or 0
    at = "" if degrees is None else f", at {degrees} C"
    by_heat = f"GPU {gpu.index} is slowed by heat{at}."
    if events & ClockEvent.POWER_BRAKE:
        return [Finding("power-brake", "fail", f"GPU {gpu.index} is slowed by the chassis's power brake.", SUPPLY)]
    if events & ClockEvent.HARDWARE_THERMAL:
        return [Finding("thermal-slowdown", "fail", by_heat, COOLING)]
    if events & ClockEvent.HARDWARE_SLOWDOWN:
        message = f"GPU {gpu.index} has halved its clock to protect itself{at}."
        return [Finding("hardware-slowdown", "fail", message, f"{SUPPLY} {COOLING}")]
    if events & ClockEvent.SOFTWARE_THERMAL:  # a desktop's card is built to run at its target
        is_fault = is_loaded and is_for_data_centres(gpu)
        return [Finding("thermal-slowdown", "fail" if is_fault else "warn", by_heat, COOLING)]
    if reading.clock_events is None and (degrees or 0) >= _SLOWING_CELSIUS:
        message = f"GPU {gpu.index} is at {degrees} C, where most models slow down."
        return [Finding("thermal-slowdown", "warn", message, COOLING)]
    return []


def _wedged_findings(gpu: Gpu, temperatures: Sequence[float]) -> list[Finding]:
    impossible = [degrees for degrees in temperatures if not _COLDEST_CELSIUS < degrees < _HOTTEST_CELSIUS]
    if not impossible:
        return []
    message = f"GPU {gpu.index} reports a temperature of {impossible[0]:.0f} C, so it is probably wedged."
    return [Finding("invalid-telemetry", "fail", message, "Reboot the host.", gpu=gpu.index, pci=gpu.pci)]


def _throttling_findings(
    gpu: Gpu, series: Telemetry, loaded: Telemetry, limits: Limits, burn: Result | None
) -> Iterator[Finding]:
    braked = count_of(series.readable("clock_events"), ClockEvent.POWER_BRAKE) > 0
    if braked:
        yield Finding("power-brake", "fail", f"GPU {gpu.index} was slowed by the chassis's power brake.", SUPPLY)
    if heat := heat_finding(gpu, series, loaded, limits, burn):
        yield heat
    events = loaded.readable("clock_events")
    halved = count_of(events, ClockEvent.HARDWARE_SLOWDOWN | THERMAL) - count_of(events, THERMAL)  # not by heat
    if not braked and halved >= max(LEAST_READINGS, _HARDWARE_SLOWDOWN_SHARE * len(events)):
        message = f"GPU {gpu.index} halved its clock to protect itself for {halved / len(events):.0%} of the load."
        yield Finding("hardware-slowdown", "fail", message, f"{SUPPLY} {COOLING}")
