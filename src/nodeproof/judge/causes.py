"""Why a GPU was slow, and what to do: from its work in each cycle, and from what it reported meanwhile."""

import statistics
from collections.abc import Sequence

from nodeproof.catalog.gpus import find_model
from nodeproof.judge.clocks import (
    COOLING,
    SUPPLY,
    THERMAL,
    UNLOCK,
    locked_clock,
    met_power_limit,
    power_limit_lowered,
    share_of,
)
from nodeproof.judge.expectations import Figure
from nodeproof.records.health import ClockEvent, Telemetry
from nodeproof.records.inventory import Gpu
from nodeproof.records.run import Run

Cause = tuple[str, str]  # a sentence without its full stop, and the action

_REPLACE = "Reset the GPU and check again. If it is still slow, replace it."

_EVENT_SHARE = 0.1
_MOST_OF_THE_TIME = 0.5
_LOW_MEMORY_CLOCK = 0.94  # of the maximum. Under CUDA a workstation card's runs at 0.95
_RIGHT_WORK = 0.96  # of a healthy card's in each cycle


def explain_slowness(run: Run, gpu: Gpu, figures: Sequence[Figure]) -> Cause:
    """`figures` fell short, the worst first."""
    spans = [(figure.measurement.start, figure.measurement.end) for figure in figures]
    window = run.telemetry_of(gpu.index).window(spans).evenly_spaced()
    for figure in figures:
        if (healthy := figure.at_its_clock) and healthy.severity_of(figure.measurement.value):
            cause, action = _memory_clock(gpu, window) or _lost_cycles(run, gpu)
            return f"{_work_in_a_cycle(figure)}, so a low clock does not explain it. {cause}", action

    cause, action = _missing_sms(gpu, figures[0]) or cause_of_low_clock(run, gpu, window)
    for figure in figures:
        healthy = figure.at_its_clock
        if healthy and healthy.basis == "typical" and figure.measurement.value >= _RIGHT_WORK * healthy.value:
            return f"{_work_in_a_cycle(figure)}, as a healthy one does. {cause}", action
    return cause, action


def cause_of_low_clock(run: Run, gpu: Gpu, window: Telemetry) -> Cause:
    events = window.readable("clock_events")
    clocks = window.readable("sm_clock_mhz")
    at_clock = f" at {statistics.median(clocks):.0f} MHz" if clocks else ""
    if share_of(events, ClockEvent.POWER_BRAKE) > _EVENT_SHARE:
        return f"An external power brake held it{at_clock}", SUPPLY
    if share_of(events, THERMAL) > _EVENT_SHARE:
        hottest = max(window.readable("temperature_c"), default=0)
        return f"Heat held it{at_clock} ({hottest:.0f} C)", COOLING
    if share_of(events, ClockEvent.HARDWARE_SLOWDOWN) > _EVENT_SHARE:
        return f"A hardware slowdown held it{at_clock}", f"{SUPPLY} {COOLING}"
    if slow_memory := _memory_clock(gpu, window):
        return slow_memory
    if locked_clock(gpu, window) or share_of(events, ClockEvent.APPLICATION_CLOCKS) > _MOST_OF_THE_TIME:
        return f"Its clock is set or locked{at_clock}", UNLOCK
    if power_limit_lowered(gpu) and met_power_limit(run, gpu):
        cause = f"Its power limit is {gpu.power_limit_w:.0f} W in place of {gpu.default_power_limit_w:.0f} W"
        return f"{cause}, which explains only a part of that", "Check it at its default power limit."
    if share_of(events, ClockEvent.POWER_CAP) > _MOST_OF_THE_TIME and gpu.power_limit_w:
        cause = f"Its power limit of {gpu.power_limit_w:.0f} W held it{at_clock}, sooner than it should"
        return cause, f"{SUPPLY} {_REPLACE}"
    cause = "Its clocks, power and temperature show no cause" if clocks else "No telemetry was read meanwhile"
    return cause, _REPLACE


def _work_in_a_cycle(figure: Figure) -> str:
    measurement = figure.measurement
    share = f"{figure.cycle_share or 0:.0%}"
    return f"In {measurement.metric} it used {share} of each cycle's peak at {measurement.clock_mhz:.0f} MHz"


def _lost_cycles(run: Run, gpu: Gpu) -> Cause:
    """Cycles go on while another process has the GPU."""
    before = run.before.gpu(gpu.index)
    if before and (before.has_tenant or before.display):
        return "Another process is on it, and may have taken turns", f"Check again without that process. {_REPLACE}"
    cause = "Either the chip is faulty, or it waited: for a busy host, or while an unseen process took turns on it"
    return cause, "Check again on an idle node. If it is still slow, reset the GPU, and then replace it."


def _memory_clock(gpu: Gpu, window: Telemetry) -> Cause | None:
    highest = max(window.readable("memory_clock_mhz"), default=None)
    if not highest or highest >= _LOW_MEMORY_CLOCK * (gpu.max_memory_clock_mhz or 0):
        return None
    cause = f"Its memory ran at {highest:.0f} of {gpu.max_memory_clock_mhz} MHz"
    return cause, "Have an administrator reset the clocks, or reset the GPU."


def _missing_sms(gpu: Gpu, figure: Figure) -> Cause | None:
    model = find_model(gpu.name)
    sms = figure.measurement.sms
    if model is None or gpu.mig or not sms or sms >= model.sms:
        return None
    action = "Look for an MPS limit (CUDA_MPS_ACTIVE_THREAD_PERCENTAGE). Without one, it is not the card that it says."
    return f"It offers {sms} SMs, where its model has {model.sms}", action
