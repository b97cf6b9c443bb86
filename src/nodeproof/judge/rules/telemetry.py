"""What a GPU's clocks, power and temperature did under load."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace

from nodeproof.catalog.gpus import find_model
from nodeproof.judge.clocks import COOLING, SUPPLY, THERMAL, count_of, share_of, top_clock
from nodeproof.judge.link_rates import is_for_data_centres
from nodeproof.records.health import ClockEvent, Telemetry, TelemetryReading
from nodeproof.records.inventory import Gpu
from nodeproof.records.limits import Limits
from nodeproof.records.results import COMPLETED, Finding
from nodeproof.records.run import Run

_COLDEST_CELSIUS = -20
_HOTTEST_CELSIUS = 150
_SLOWING_CELSIUS = 90
_LEAST_READINGS = 3  # a driver also reports a slowdown for a moment when the clock changes
_READINGS_FOR_A_TREND = 30
_HARDWARE_SLOWDOWN_SHARE = 0.05
_LONG_LOAD_SECONDS = 120  # fans can take 50 s to catch up with a cold card that starts work
_SMALL_LOSS = 0.9  # of the boost clock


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
        loaded = series.window([(load.start, load.start + load.seconds) for load in loads])
        full_load = any(result.status in COMPLETED for result in at_full_load)
        is_long = any(result.seconds >= _LONG_LOAD_SECONDS for result in at_full_load if result.status in COMPLETED)
        found = load_findings(gpu, series, loaded, run.limits, full_load=full_load, is_long=is_long)
        findings += [replace(finding, check=loads[0].name) for finding in found]
    return findings


def load_findings(
    gpu: Gpu, series: Telemetry, loaded: Telemetry, limits: Limits, *, full_load: bool, is_long: bool = False
) -> list[Finding]:
    """`loaded` is the window of `series` in which the GPU worked. A `full_load` is long enough to leave readings."""
    temperatures = series.readable("temperature_c")
    events_under_load = loaded.readable("clock_events")
    findings = _wedged_findings(gpu, temperatures)
    if not findings:
        if full_load and not events_under_load and not gpu.virtual:
            message = f"GPU {gpu.index} gave no clock event reasons under load, so throttling was not seen."
            findings.append(Finding.not_tested("not-seen", message, "Check that `nvidia-smi -q -d PERFORMANCE` works."))
        findings += _throttling_findings(gpu, series, loaded, limits, is_long=is_long)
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
    gpu: Gpu, series: Telemetry, loaded: Telemetry, limits: Limits, *, is_long: bool
) -> Iterator[Finding]:
    hottest = max(series.readable("temperature_c"), default=0)
    events = series.readable("clock_events")
    under_load = loaded.readable("clock_events")
    braked = count_of(events, ClockEvent.POWER_BRAKE) > 0
    if braked:
        yield Finding("power-brake", "fail", f"GPU {gpu.index} was slowed by the chassis's power brake.", SUPPLY)
    sustained_heat = _sustained_thermal_share(under_load)
    if sustained_heat > 0 and sustained_heat >= limits.thermal_share:
        share = share_of(under_load, THERMAL)
        message = f"GPU {gpu.index} was slowed by heat for {share:.0%} of the load, at up to {hottest:.0f} C."
        yield Finding("thermal-slowdown", "warn" if _holds_its_target(gpu, loaded) else "fail", message, COOLING)
    elif count_of(events, THERMAL) >= _LEAST_READINGS:
        message = f"GPU {gpu.index} was briefly slowed by heat, at up to {hottest:.0f} C."
        if is_long and _cooling_caught_up(series, loaded):
            yield Finding("thermal-slowdown", "info", f"{message} Its cooling then caught up with the load.")
        else:
            action = COOLING if is_long else "Run `nodeproof check --level standard` to see whether it lasts."
            yield Finding("thermal-slowdown", "warn", message, action)
    halved = count_of(under_load, ClockEvent.HARDWARE_SLOWDOWN | THERMAL) - count_of(under_load, THERMAL)  # not by heat
    if not braked and halved >= max(_LEAST_READINGS, _HARDWARE_SLOWDOWN_SHARE * len(under_load)):
        message = f"GPU {gpu.index} halved its clock to protect itself for {halved / len(under_load):.0%} of the load."
        yield Finding("hardware-slowdown", "fail", message, f"{SUPPLY} {COOLING}")


def _cooling_caught_up(series: Telemetry, loaded: Telemetry) -> bool:
    """The hardware never had to protect itself, and no heat was seen from the middle of the load on."""
    protection = ClockEvent.HARDWARE_THERMAL | ClockEvent.HARDWARE_SLOWDOWN
    if not loaded.time or count_of(series.readable("clock_events"), protection):
        return False
    middle = statistics.median(loaded.time)
    is_seen = len(loaded.between("clock_events", middle, loaded.time[-1])) >= _READINGS_FOR_A_TREND
    return is_seen and not count_of(series.between("clock_events", middle, series.time[-1]), THERMAL)


def _holds_its_target(gpu: Gpu, loaded: Telemetry) -> bool:
    """A desktop's card boosts until it meets a target, often 83 C, and stays there. That is how it is built to run."""
    model = find_model(gpu.name)
    is_desktop = model.segment != "data-centre" if model else "GeForce" in gpu.name
    clocks = loaded.readable("sm_clock_mhz")
    top = top_clock(gpu)
    if not is_desktop or not clocks or not top:
        return False
    was_protected = count_of(loaded.readable("clock_events"), ClockEvent.HARDWARE_THERMAL) > 0
    return not was_protected and statistics.median(clocks[2 * len(clocks) // 3 :]) >= _SMALL_LOSS * top


def _sustained_thermal_share(events: list[float]) -> float:
    """Heat builds up, so a slowdown that has set in by the last third counts as sustained."""
    overall = share_of(events, THERMAL)
    if len(events) < _READINGS_FOR_A_TREND:
        return overall
    last_third = events[2 * len(events) // 3 :]
    return max(overall, share_of(last_third, THERMAL))
