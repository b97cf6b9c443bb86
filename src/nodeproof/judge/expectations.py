"""What a GPU's figure should be: by its data sheet, its link and its siblings."""

import statistics
from dataclasses import dataclass

from nodeproof.catalog.gpus import PCIE_LANE_GBS, GpuModel, find_model
from nodeproof.records.inventory import Gpu
from nodeproof.records.results import Measurement, Result, Severity
from nodeproof.records.run import Run

SPEED_CHECKS = ("gpu.gemm", "gpu.burn", "gpu.memory-bandwidth", "gpu.host-copy")
# The data sheets' figures hold for these settings. Smaller problems are slower on a healthy GPU.
_LEAST_SETTINGS: dict[str, dict[str, float]] = {
    "gpu.gemm": {"size": 8192, "rest": 0.02},
    "gpu.burn": {"size": 8192, "seconds": 4},
    "gpu.memory-bandwidth": {"mebibytes": 1024},
    "gpu.host-copy": {"mebibytes": 32},
}
# Their speed varies with the version of cuBLAS by more than a fault would change it.
_LIBRARY_BOUND = ("fp8", "int8")
_SUSTAINED_SHARE = 0.8  # of a burst's speed
_LINK_EFFICIENCY = 0.8
_MESH_LINKS = 12


@dataclass(frozen=True)
class Expectation:
    value: float
    basis: str  # completes "below ..."
    warn_below: float
    fail_below: float

    def severity_of(self, figure: float) -> Severity | None:
        return "fail" if figure < self.fail_below else "warn" if figure < self.warn_below else None


def comparable_model(gpu: Gpu) -> GpuModel | None:
    """A slice or a share of a GPU has no data sheet of its own."""
    return None if gpu.mig or gpu.virtual else find_model(gpu.name)


def mesh_bandwidth(gpus: list[Gpu]) -> float | None:
    """A GPU's NVLink GB/s one way, on boards that join every pair alike, as from the A100 on. None elsewhere."""
    models = [comparable_model(gpu) for gpu in gpus]
    if not models or not all(model and (model.nvlinks or 0) >= _MESH_LINKS for model in models):
        return None
    return min(model.nvlink_gbs or 0 for model in models if model) / 2


def has_standard_settings(result: Result) -> bool:
    return all(result.settings.get(name, least) >= least for name, least in _LEAST_SETTINGS[result.name].items())


def expectations(run: Run, gpu: Gpu, result: Result, measurement: Measurement) -> list[Expectation]:
    """The first is the one to show beside the figure."""
    if run.simulated or measurement.unit == "W":
        return []
    absolute = None
    if has_standard_settings(result) and result.name == "gpu.host-copy":
        absolute = _from_link(run, result)
    elif has_standard_settings(result) and (model := comparable_model(gpu)):
        absolute = _from_data_sheet(run, model, result.name, measurement.metric)
    return [found for found in (absolute, _from_siblings(run, gpu, result, measurement.metric)) if found]


def _from_data_sheet(run: Run, model: GpuModel, check: str, metric: str) -> Expectation | None:
    key = "memory" if check == "gpu.memory-bandwidth" else metric
    may_fail = key not in model.unconfirmed and key not in _LIBRARY_BOUND
    if typical := model.typical.get(check, {}).get(metric):
        fail_below = typical * (1 - run.limits.slow_fail)
        if not may_fail:
            return Expectation(typical, f"a healthy {model.name}", fail_below, 0)
        return Expectation(typical, f"a healthy {model.name}", typical * (1 - run.limits.slow_warn), fail_below)
    if key not in model.peak:
        return None
    share = model.memory_floor if key == "memory" else model.floor * (_SUSTAINED_SHARE if check == "gpu.burn" else 1)
    floor = model.peak[key] * share * (0.5 if key in _LIBRARY_BOUND else 1)
    return Expectation(floor, f"the floor for a healthy {model.name}", floor, floor if may_fail else 0)


def _from_link(run: Run, result: Result) -> Expectation | None:
    """Only a warning: many platforms put a narrower link, which we cannot see, between the switch and the CPU."""
    if (link := link_under_load(run, result)) is None:
        return None
    expected = PCIE_LANE_GBS[link[0]] * link[1] * _LINK_EFFICIENCY
    return Expectation(expected, f"a Gen{link[0]} x{link[1]} link", expected / 2, 0)


def _from_siblings(run: Run, gpu: Gpu, result: Result, metric: str) -> Expectation | None:
    figures = [
        measurement.value
        for other in run.results(result.name)
        if other is not result and (sibling := run.inventory.gpu(other.gpu)) and _alike(gpu, sibling)
        if result.name != "gpu.host-copy" or link_under_load(run, other) == link_under_load(run, result)
        for measurement in other.measurements
        if measurement.metric == metric and measurement.verified
    ]
    if not figures:
        return None
    # The upper median: with half of the GPUs slow, the healthy ones still set the mark.
    usual = statistics.median_high(figures)
    # Host copies also depend on which socket and switch a GPU hangs from.
    slack = 2.5 if result.name == "gpu.host-copy" else 1
    return Expectation(
        usual,
        "its siblings",
        usual * (1 - slack * run.limits.sibling_warn),
        usual * (1 - slack * run.limits.sibling_fail),
    )


def _alike(one: Gpu, other: Gpu) -> bool:
    return one.name == other.name and not (one.mig or other.mig or one.virtual or other.virtual)


def link_under_load(run: Run, result: Result) -> tuple[int, int] | None:
    """The best generation and width seen during the host copies. An idle link drops to Gen1, which proves nothing."""
    series, copies = run.telemetry_of(result.gpu), result.measurements
    generation, width = (
        int(max((value for copy in copies for value in series.between(column, copy.start, copy.end)), default=0))
        for column in ("pcie_generation", "pcie_width")
    )
    if generation not in PCIE_LANE_GBS or not width:
        return None
    # A hypervisor may report a link that the copies have just outrun.
    return (generation, width) if max(copy.value for copy in copies) <= PCIE_LANE_GBS[generation] * width else None
