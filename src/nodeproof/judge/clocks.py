"""What held a GPU's clock down: its power limit, a lock, or one of the events that its driver reports."""

from collections.abc import Sequence

from nodeproof.catalog.gpus import find_model
from nodeproof.records.health import ClockEvent, Telemetry
from nodeproof.records.inventory import Gpu
from nodeproof.records.run import Run

THERMAL = ClockEvent.SOFTWARE_THERMAL | ClockEvent.HARDWARE_THERMAL
THROTTLING = THERMAL | ClockEvent.POWER_CAP | ClockEvent.HARDWARE_SLOWDOWN | ClockEvent.POWER_BRAKE

COOLING = "Check its fans, heat sink or coolant, and the temperature of the air that reaches it."
SUPPLY = "Check the power supplies and the GPU's power cables."
UNLOCK = "Have an administrator reset the clocks (nvidia-smi -rgc and -rac)."

LEAST_READINGS = 3  # a driver also reports a slowdown for a moment when the clock changes

# Of the driver's maximum. That of a GeForce or a workstation card is a limit for overclocking, which it never reaches.
SURELY_REACHED = 0.8
_LOCKED_BELOW = 0.94  # of the clock that it should reach
_LEAST_FREE_READINGS = 3
_LEAST_FREE_SHARE = 0.25

_LOWERED_POWER_LIMIT = 0.98  # of the default
# Of the power limit. That of a Grace module covers its CPU and memory too.
_SURELY_AT_THE_LIMIT = 0.9
_SURELY_BELOW_THE_LIMIT = 0.5


def count_of(events: Sequence[float], wanted: ClockEvent) -> int:
    mask = int(wanted)  # arithmetic on the enum itself is many times slower
    return sum(1 for bits in events if int(bits) & mask)


def share_of(events: Sequence[float], wanted: ClockEvent) -> float:
    return count_of(events, wanted) / len(events) if events else 0.0


def top_clock(gpu: Gpu) -> float | None:
    """The MHz that a healthy card reaches when nothing holds it back."""
    if not gpu.max_sm_clock_mhz:
        return None
    model = find_model(gpu.name)
    return min(model.boost_mhz, gpu.max_sm_clock_mhz) if model else SURELY_REACHED * gpu.max_sm_clock_mhz


def locked_clock(gpu: Gpu, loaded: Telemetry) -> float | None:
    """The MHz above which it never rose under load, though nothing throttled it. The driver does not report a lock."""
    if gpu.automatic_clocks:
        return None
    highest = max(loaded.readable("sm_clock_mhz"), default=None)
    top = top_clock(gpu)
    if not highest or not top or highest >= _LOCKED_BELOW * top or highest == gpu.default_application_sm_clock_mhz:
        return None
    events = loaded.readable("clock_events")
    free = len(events) - count_of(events, THROTTLING | ClockEvent.IDLE)
    return highest if free >= max(_LEAST_FREE_READINGS, _LEAST_FREE_SHARE * len(events)) else None


def power_limit_lowered(gpu: Gpu) -> bool:
    if not gpu.power_limit_w or not gpu.default_power_limit_w:
        return False
    return gpu.power_limit_w < _LOWERED_POWER_LIMIT * gpu.default_power_limit_w


def met_power_limit(run: Run, gpu: Gpu) -> bool:
    """Whether its power limit may have held its clock. It may where the run shows nothing to the contrary."""
    burns = [result for result in run.results_in("power") if result.gpu == gpu.index]
    drawn = [figure.value for result in burns for figure in result.measurements if figure.area == "power"]
    if drawn and gpu.power_limit_w:
        used = max(drawn) / gpu.power_limit_w
        if not _SURELY_BELOW_THE_LIMIT < used < _SURELY_AT_THE_LIMIT:
            return used >= _SURELY_AT_THE_LIMIT
    events = run.telemetry_of(gpu.index).readable("clock_events")
    return not events or count_of(events, ClockEvent.POWER_CAP) > 0
