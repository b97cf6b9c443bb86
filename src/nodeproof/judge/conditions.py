"""The conditions under which a figure was taken."""

import statistics

from nodeproof.catalog.gpus import PCIE_LANE_GBS
from nodeproof.catalog.references import kind_of
from nodeproof.records.facts import HEALTH_AFTER
from nodeproof.records.results import Result
from nodeproof.records.run import Run


def was_shared(run: Run, result: Result, gpu: int | None) -> bool:
    """Whether another process may have been using the GPU while this result was taken."""
    counts = run.telemetry_of(gpu).between("processes", result.start, result.start + result.seconds)
    if counts and statistics.median(counts) > 1:
        return True
    after = [HEALTH_AFTER.of(health) for health in run.results_in("health") if health.gpu == gpu]
    return any(health and health.has_tenant for health in [run.before.gpu(gpu), *after])


def link_under_load(run: Run, result: Result) -> tuple[int, int] | None:
    """The best generation and width seen during the host copies. An idle link drops to Gen1, which proves nothing."""
    series = run.telemetry_of(result.gpu)
    copies = [copy for copy in result.measurements if kind_of(copy.reference) == "pcie"]

    def best(column: str) -> int:
        readings = [value for copy in copies for value in series.between(column, copy.start, copy.end)]
        return int(max(readings, default=0))

    generation = best("pcie_generation")
    width = best("pcie_width")
    if generation not in PCIE_LANE_GBS or not width:
        return None
    # A hypervisor may report a link that the copies have just outrun.
    outrun = max(copy.value for copy in copies) > PCIE_LANE_GBS[generation] * width
    return None if outrun else (generation, width)
