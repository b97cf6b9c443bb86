"""Whether heat slowed a GPU under load, and whether that lasted."""

import statistics

from nodeproof.catalog.gpus import find_model
from nodeproof.judge.clocks import COOLING, LEAST_READINGS, THERMAL, count_of, share_of, top_clock
from nodeproof.records.health import ClockEvent, Telemetry
from nodeproof.records.inventory import Gpu
from nodeproof.records.limits import Limits
from nodeproof.records.results import Finding, Result

_READINGS_FOR_A_TREND = 30
_SMALL_LOSS = 0.9  # of the clock
_FAN_LAG_SECONDS = 60  # from a card's first slowdown until its fans have caught up
_LONG_BURN_SECONDS = 2 * _FAN_LAG_SECONDS
_LAST_PART = 0.9  # of a burn


def heat_finding(gpu: Gpu, series: Telemetry, loaded: Telemetry, limits: Limits, burn: Result | None) -> Finding | None:
    at = f"at up to {max(series.readable('temperature_c'), default=0):.0f} C"
    sustained = _sustained_share(loaded)
    if sustained > 0 and sustained >= limits.thermal_share:
        share = share_of(loaded.readable("clock_events"), THERMAL)
        message = f"GPU {gpu.index} was slowed by heat for {share:.0%} of the load, {at}."
        return Finding("thermal-slowdown", "warn" if _holds_its_target(gpu, loaded) else "fail", message, COOLING)
    if count_of(series.readable("clock_events"), THERMAL) < LEAST_READINGS:
        return None
    if burn is None or burn.seconds < _LONG_BURN_SECONDS:
        action = "Run `nodeproof check --level standard` to see whether it lasts."
        return Finding("thermal-slowdown", "warn", f"GPU {gpu.index} was briefly slowed by heat, {at}.", action)
    if _cooling_caught_up(series, burn):
        message = f"GPU {gpu.index} was briefly slowed by heat, {at}. Its cooling then caught up with the load."
        return Finding("thermal-slowdown", "info", message)
    return Finding("thermal-slowdown", "warn", f"GPU {gpu.index} was slowed by heat at times, {at}.", COOLING)


def _sustained_share(loaded: Telemetry) -> float:
    """Heat builds up, so a slowdown that has set in by the last third counts as sustained."""
    events = loaded.readable("clock_events")
    overall = share_of(events, THERMAL)
    if len(events) < _READINGS_FOR_A_TREND:
        return overall
    last_third = [bits for bits in loaded.clock_events[2 * len(loaded.time) // 3 :] if bits is not None]
    return max(overall, share_of(last_third, THERMAL))


def _cooling_caught_up(series: Telemetry, burn: Result) -> bool:
    """A short and shallow slowdown, after which the burn's second half was seen to run freely, and no hotter."""
    middle, end = burn.start + burn.seconds / 2, burn.start + burn.seconds
    rows = zip(series.time, series.clock_events, strict=True)
    hot = [time for time, bits in rows if time < middle and (bits or 0) & THERMAL]
    if not hot or hot[-1] - hot[0] > _FAN_LAG_SECONDS or _was_protected(series):
        return False
    if not series.between("clock_events", burn.start + _LAST_PART * burn.seconds, end):
        return False
    if count_of(series.between("clock_events", middle, series.time[-1]), THERMAL) >= LEAST_READINGS:
        return False
    spell, later = series.window([(time, time) for time in hot]), series.window([(middle, end)])
    slowed, free = spell.readable("sm_clock_mhz"), later.readable("sm_clock_mhz")
    if not slowed or not free or statistics.mean(slowed) < _SMALL_LOSS * statistics.median(free):
        return False
    degrees = later.readable("temperature_c")
    return bool(degrees) and statistics.median(degrees) <= max(spell.readable("temperature_c"), default=0)


def _was_protected(series: Telemetry) -> bool:
    events = series.readable("clock_events")
    is_halved = count_of(events, ClockEvent.HARDWARE_SLOWDOWN) >= LEAST_READINGS
    return is_halved or count_of(events, ClockEvent.HARDWARE_THERMAL) > 0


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
