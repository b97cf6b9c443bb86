"""A GPU's memory errors, and the rows and pages that it has replaced."""

import math
from collections.abc import Iterator

from nodeproof.catalog.gpus import find_model
from nodeproof.records.health import GpuHealth, rise
from nodeproof.records.inventory import Gpu
from nodeproof.records.results import Finding
from nodeproof.support.files import GIB, MIB

# DCGM's limits.
_MAX_UNCORRECTED_REMAPS = 512
_MAX_RETIRED_PAGES = 63
_MAX_CORRECTED_REMAPS = 10  # above this, most nodes of SuperBench's study slowed down
_MAX_CORRECTED_ERRORS_A_MINUTE = 10

_BYTES_FOR_A_BAD_PAGE = 100 * MIB  # amdgpu's own default. It retires up to 16 small pages for one error

_RETURN_IT = "Take the GPU out of service and contact the vendor."


def memory_findings(gpu: Gpu, before: GpuHealth | None, after: GpuHealth, minutes: float) -> Iterator[Finding]:
    yield from _uncorrected_findings(before, after)
    corrected = rise(before.ecc_corrected, after.ecc_corrected) if before else 0
    if corrected > _MAX_CORRECTED_ERRORS_A_MINUTE * minutes:
        message = f"GPU {after.gpu} corrected {corrected} memory errors during this run."
        yield Finding("ecc-corrected", "warn", message, "Watch it: such a rate often comes before a failure.")
    if after.ecc_deferred:
        message = f"GPU {after.gpu} has found {after.ecc_deferred} uncorrectable errors in memory that was not in use."
        yield Finding("ecc-deferred", "warn", message, "Reset the GPU when it is free, and watch its retired pages.")
    if after.sram_threshold_exceeded:
        message = f"GPU {after.gpu} has passed the vendor's limit of uncorrectable SRAM errors."
        yield Finding("sram-errors", "fail", message, _RETURN_IT)
    yield from _remap_findings(after)
    yield from _wear_findings(gpu, after)


def _uncorrected_findings(before: GpuHealth | None, after: GpuHealth) -> Iterator[Finding]:
    new = rise(before.ecc_uncorrected, after.ecc_uncorrected) if before else 0
    if new > 0:
        message = f"GPU {after.gpu} had {new} uncorrectable memory errors during this run."
        yield Finding("ecc-uncorrected", "fail", message, _RETURN_IT)
    elif after.ecc_uncorrected:
        when = "since its last reset, none in this run" if before else "since its last reset"
        message = f"GPU {after.gpu} has had {after.ecc_uncorrected} uncorrectable memory errors {when}."
        action = "Restart jobs that were running then, and reset the GPU when it is free."
        yield Finding("ecc-uncorrected-earlier", "warn", message, action)
    elif earlier := after.lifetime_ecc_uncorrected:
        message = f"GPU {after.gpu} had {earlier} uncorrectable memory errors earlier in its life."
        yield Finding("ecc-history", "info", message)


def _remap_findings(health: GpuHealth) -> Iterator[Finding]:
    if health.remap_failed:
        yield Finding("remap-failed", "fail", f"GPU {health.gpu} could not remap a faulty memory row.", _RETURN_IT)
    elif health.unrepairable_memory:
        message = f"GPU {health.gpu} has unrepairable memory: no spare is left for its faulty part."
        yield Finding("memory-unrepairable", "fail", message, _RETURN_IT)
    elif health.repair_pending:
        message = f"GPU {health.gpu} still uses a faulty memory channel or TPC whose repair is pending."
        yield Finding("repair-pending", "fail", message, "Drain the node and reboot it.")
    elif health.remap_pending or health.retirement_pending:
        message = f"GPU {health.gpu} still uses faulty memory that is marked for replacement."
        yield Finding("remap-pending", "fail", message, "Drain the node and reset the GPU.")


def _most_retired_pages(gpu: Gpu, health: GpuHealth) -> float:
    if gpu.vendor != "amd":
        return _MAX_RETIRED_PAGES
    model = find_model(gpu.name)  # a partitioned card does not tell the size of its whole memory
    memory_bytes = gpu.memory_bytes or (model.memory_gb * GIB if model else math.inf)
    return health.retired_page_limit or memory_bytes / _BYTES_FOR_A_BAD_PAGE


def _wear_findings(gpu: Gpu, health: GpuHealth) -> Iterator[Finding]:
    rows = health.remapped_uncorrected or 0
    pages = health.retired_pages or 0
    if rows >= _MAX_UNCORRECTED_REMAPS or pages >= _most_retired_pages(gpu, health):
        message = f"GPU {health.gpu} has replaced {max(rows, pages)} faulty rows or pages of memory."
        yield Finding("memory-worn", "fail", message, _RETURN_IT)
    elif (health.remapped_corrected or 0) > _MAX_CORRECTED_REMAPS:
        message = f"GPU {health.gpu} has remapped {health.remapped_corrected} memory rows after corrected errors."
        yield Finding("many-remaps", "warn", message, "Watch its speed, and plan to replace it.")
