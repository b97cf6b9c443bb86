"""A GPU's clock on its own. Good work in each cycle is worth little if the cycles are few."""

from collections import defaultdict
from collections.abc import Iterator

from nodeproof.catalog.gpus import find_model
from nodeproof.catalog.references import find_reference
from nodeproof.judge.causes import cause_of_low_clock
from nodeproof.judge.clocks import (
    SURELY_REACHED,
    THROTTLING,
    UNLOCK,
    locked_clock,
    met_power_limit,
    power_limit_lowered,
    share_of,
    top_clock,
)
from nodeproof.judge.expectations import Figure
from nodeproof.judge.link_rates import is_for_data_centres
from nodeproof.judge.power_caps import power_left
from nodeproof.records.inventory import Gpu
from nodeproof.records.results import COMPLETED, Finding, Severity, by_urgency
from nodeproof.records.run import Run

# Of the clock that the GPU should reach.
_LEAST_FREE_CLOCK = 0.75
_LEAST_CLOCK_AT_THE_LIMIT = 0.25  # cards of 70 W, such as the T4 and the L4, sustain about twice this
# A card with more power keeps more. The lowest that is catalogued is the RTX 6000 Ada, at about 0.5.
_AMPLE_POWER_W = 150
_LEAST_CLOCK_WITH_AMPLE_POWER = 0.35
_CRAWL = 0.5  # a data-centre GPU that is given work does not stay below this, however light the work

_SELDOM = 0.1


def judge_clocks(run: Run, figures: list[Figure]) -> Iterator[Finding]:
    loaded = set()
    for gpu, products in _products_by_gpu(run, figures):
        found = filter(None, [_locked(run, gpu, products), _low(run, gpu, products)])
        yield from by_urgency(found)[:1]
        loaded.add(gpu.index)
    for gpu in run.inventory.gpus:
        if gpu.index not in loaded and (finding := _locked_under_light_work(run, gpu)):
            yield finding


def judge_caps(run: Run, figures: list[Figure]) -> Iterator[Finding]:
    """What a lowered power limit costs, once for all the GPUs that have it."""
    capped: dict[tuple[str, float | None], list[tuple[Gpu, Figure]]] = defaultdict(list)
    for gpu, products in _products_by_gpu(run, figures):
        burns = [figure for figure in products if "power" in figure.result.areas]
        if burns and power_limit_lowered(gpu) and not gpu.mig:
            capped[gpu.name, gpu.power_limit_w].append((gpu, burns[0]))
    for alike in capped.values():
        by_speed = sorted(alike, key=lambda pair: pair[1].measurement.value)
        gpu, usual = by_speed[len(by_speed) // 2]  # the slowest may have a fault of its own
        numbers = ", ".join(str(each.index) for each, _ in alike)
        subject = f"GPU {numbers}" if len(alike) == 1 else f"GPUs {numbers}"
        cap = f"The cap of {gpu.power_limit_w:.0f} W on {subject}, in place of {gpu.default_power_limit_w:.0f} W,"
        message = f"{cap} {_cost(run, gpu, usual)}."
        yield Finding("power-cap-cost", "info", message, gpu=gpu.index if len(alike) == 1 else None)


def _cost(run: Run, gpu: Gpu, burn: Figure) -> str:
    measurement = burn.measurement
    model = find_model(gpu.name)
    reached = f"{measurement.value:.4g} {measurement.unit} in {measurement.metric}"
    typical = model.typical["sustained"].get(measurement.metric) if model else None
    if not met_power_limit(run, gpu):
        return "was never reached, and costs nothing"
    if model is None or typical is None:
        return f"leaves a sustained {reached}" + (
            f", at {measurement.clock_mhz:.0f} MHz" if measurement.clock_mhz else ""
        )
    lost = max(0, 1 - measurement.value / typical)
    return f"costs up to {lost:.0%} of the sustained speed: {reached}, where a healthy {model.name} has {typical:.4g}"


def _products_by_gpu(run: Run, figures: list[Figure]) -> Iterator[tuple[Gpu, list[Figure]]]:
    """The speeds of products that were large enough to load each GPU."""
    products = defaultdict(list)
    for figure in figures:
        measurement = figure.measurement
        reference = find_reference(measurement.reference) if measurement.area == "compute" else None
        is_product = reference and reference.kind == "datasheet" and reference.holds_for(figure.result.settings)
        if is_product and measurement.verified and measurement.value > 0 and not run.simulated:
            products[figure.gpu].append(figure)
    return ((gpu, products[gpu.index]) for gpu in run.inventory.gpus if gpu.index in products)


def _locked(run: Run, gpu: Gpu, products: list[Figure]) -> Finding | None:
    spans = [(figure.measurement.start, figure.measurement.end) for figure in products]
    loaded = run.telemetry_of(gpu.index).window(spans).evenly_spaced()
    locked = locked_clock(gpu, loaded)
    top = top_clock(gpu)
    if locked is None or top is None:
        return None
    # Where the power limit often holds it lower still, the lock costs little.
    binds = share_of(loaded.readable("clock_events"), THROTTLING) < _SELDOM
    severity: Severity = "fail" if binds and locked < _LEAST_FREE_CLOCK * top else "warn"
    return _lock_finding(gpu, locked, top, severity, products[0].result.name)


def _locked_under_light_work(run: Run, gpu: Gpu) -> Finding | None:
    """Where no product was timed, as at the level instant. Light work need not reach the highest clock."""
    worked = [result for result in run.results_in("compute") if result.gpu == gpu.index and result.status in COMPLETED]
    if not worked or run.simulated or gpu.virtual:
        return None
    locked = locked_clock(gpu, run.telemetry_of(gpu.index))
    top = top_clock(gpu)
    if locked is None or top is None or locked >= _LEAST_FREE_CLOCK * top:
        return None
    severity: Severity = "fail" if locked < _CRAWL * top and is_for_data_centres(gpu) else "warn"
    return _lock_finding(gpu, locked, top, severity, worked[0].name)


def _lock_finding(gpu: Gpu, locked: float, top: float, severity: Severity, check: str) -> Finding:
    message = (
        f"GPU {gpu.index}'s clock is set or locked: it never rose above {locked:.0f} MHz under load, "
        f"though nothing throttled it. It should reach {top:.0f}."
    )
    return Finding("slow-clock", severity, message, UNLOCK, gpu=gpu.index, check=check, pci=gpu.pci)


def _low(run: Run, gpu: Gpu, products: list[Figure]) -> Finding | None:
    """For a GPU without a model's speeds, which a low clock would miss."""
    counted = [figure for figure in products if figure.measurement.clock_mhz]
    if not counted or not gpu.max_sm_clock_mhz or (find_model(gpu.name) and not gpu.mig):
        return None
    burns = [figure for figure in counted if "power" in figure.result.areas]
    best = max(burns or counted, key=lambda figure: figure.measurement.clock_mhz or 0)
    measurement = best.measurement

    is_ample = (gpu.default_power_limit_w or 0) >= _AMPLE_POWER_W
    at_the_limit = _LEAST_CLOCK_WITH_AMPLE_POWER if is_ample else _LEAST_CLOCK_AT_THE_LIMIT
    least_share = at_the_limit * power_left(run, gpu) if met_power_limit(run, gpu) else _LEAST_FREE_CLOCK
    least = least_share * SURELY_REACHED * gpu.max_sm_clock_mhz
    if (measurement.clock_mhz or 0) >= least:
        return None
    window = run.telemetry_of(gpu.index).window([(measurement.start, measurement.end)])
    cause, action = cause_of_low_clock(run, gpu, window)
    message = f"GPU {gpu.index} ran at {measurement.clock_mhz:.0f} of {gpu.max_sm_clock_mhz} MHz under load. {cause}."
    return Finding("slow-clock", "fail", message, action, gpu=gpu.index, check=best.result.name, pci=gpu.pci)
