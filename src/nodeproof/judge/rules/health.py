"""What a GPU's own counters say, before and after the run."""

import math
from collections.abc import Iterator
from dataclasses import replace

import msgspec

from nodeproof.catalog.gpus import find_model
from nodeproof.records.health import GpuHealth
from nodeproof.records.inventory import Gpu
from nodeproof.records.results import Finding, Severity
from nodeproof.records.run import Run

# DCGM's limits. The one for corrected remaps is the count above which most nodes of SuperBench's study slowed down.
_MAX_UNCORRECTED_REMAPS, _MAX_RETIRED_PAGES, _MAX_CORRECTED_REMAPS = 512, 63, 10
_MAX_PCIE_REPLAYS, _MAX_NVLINK_CRC_ERRORS = 80, 100
_MAX_CORRECTED_ERRORS = 10  # a minute
_GIGATRANSFERS = {1: 2.5, 2: 5, 3: 8, 4: 16, 5: 32, 6: 64}
_RECOVERY = {
    1: "Reset the GPU.",
    2: "Reboot the node.",
    3: "Stop the jobs that use its peer links.",
    4: "Drain the GPU, then reset it.",
}
_IMEX_RECOVERY = 5
_RESET = "Drain the node and reset the GPU."
_VENDOR = "Take the GPU out of service and contact the vendor."

_Remark = tuple[str, Severity, str, str]  # code, severity, what follows "GPU N", action


def health_after(run: Run, index: int) -> GpuHealth | None:
    facts = next((result.facts for result in run.results("gpu.health") if result.gpu == index), {})
    return msgspec.convert(facts["after"], GpuHealth) if "after" in facts else None


def judge_health(run: Run) -> list[Finding]:
    findings = []
    for result in run.results("gpu.health"):
        gpu, before = run.inventory.gpu(result.gpu), run.before.gpu(result.gpu)
        if gpu is None or before is None:
            continue
        after, minutes = health_after(run, gpu.index) or before, max(1.0, run.seconds / 60)
        remarks = [
            *_memory(before, after, minutes),
            *_state(gpu, before, after),
            *_pcie(gpu, before, after, minutes),
            *_nvlink(run, gpu, before, after),
        ]
        for code, severity, what, action in remarks:
            finding = Finding(
                code=code, severity=severity, gpu=gpu.index, message=f"GPU {gpu.index} {what}.", action=action
            )
            findings.append(replace(finding, check="gpu.health", pci=gpu.pci))
    return findings


def _rise(before: int | None, after: int | None) -> int:
    return 0 if before is None or after is None else after - before


def _memory(before: GpuHealth, after: GpuHealth, minutes: float) -> Iterator[_Remark]:
    if (new := _rise(before.ecc_uncorrected, after.ecc_uncorrected)) > 0:
        yield "ecc-uncorrected", "fail", f"had {new} uncorrectable memory errors during this run", _VENDOR
    elif after.ecc_uncorrected:
        what = f"has had {after.ecc_uncorrected} uncorrectable memory errors since its last reset, none in this run"
        yield (
            "ecc-uncorrected-earlier",
            "warn",
            what,
            "Restart jobs that were running then, and reset the GPU when it is free.",
        )
    elif after.lifetime_ecc_uncorrected:
        yield (
            "ecc-history",
            "info",
            f"had {after.lifetime_ecc_uncorrected} uncorrectable memory errors earlier in its life",
            "",
        )
    if (new := _rise(before.ecc_corrected, after.ecc_corrected)) > _MAX_CORRECTED_ERRORS * minutes:
        yield (
            "ecc-corrected",
            "warn",
            f"corrected {new} memory errors during this run",
            "Watch it: such a rate often comes before a failure.",
        )
    if after.sram_threshold_exceeded:
        yield "sram-errors", "fail", "has passed the vendor's limit of uncorrectable SRAM errors", _VENDOR
    if after.remap_failed:
        yield "remap-failed", "fail", "could not remap a faulty memory row", _VENDOR
    elif after.remap_pending or after.retirement_pending:
        yield "remap-pending", "fail", "still uses faulty memory that is marked for replacement", _RESET
    if (after.remapped_uncorrected or 0) >= _MAX_UNCORRECTED_REMAPS or (after.retired_pages or 0) >= _MAX_RETIRED_PAGES:
        yield (
            "memory-worn",
            "fail",
            f"has replaced {after.remapped_uncorrected or after.retired_pages} faulty rows or pages of memory",
            _VENDOR,
        )
    elif (after.remapped_corrected or 0) > _MAX_CORRECTED_REMAPS:
        yield (
            "many-remaps",
            "warn",
            f"has remapped {after.remapped_corrected} memory rows after corrected errors",
            "Watch its speed, and plan to replace it.",
        )


def _state(gpu: Gpu, before: GpuHealth, after: GpuHealth) -> Iterator[_Remark]:
    if before.lost or after.lost:
        yield (
            "gpu-lost",
            "fail",
            "has fallen off the bus or needs a reset, says NVML",
            "Reboot the host, and contact the vendor if it recurs.",
        )
    elif after.unreadable:
        unseen = "; ".join(f"{query}: {error}" for query, error in after.unreadable.items())
        yield (
            "not-seen",
            "warn",
            f"would not show all of its health ({unseen})",
            "Run `nvidia-smi -q` with more privileges.",
        )
    if after.recovery_action == _IMEX_RECOVERY:
        yield (
            "recovery-action",
            "warn",
            "asks for its IMEX domain to be recovered",
            "Only jobs that use NVLink between nodes need that.",
        )
    elif after.recovery_action:
        yield (
            "recovery-action",
            "fail",
            f"asks for recovery action {after.recovery_action}",
            _RECOVERY.get(after.recovery_action, "Reboot the node."),
        )
    if gpu.ecc_enabled is False:
        severity: Severity = "warn" if find_model(gpu.name) else "info"
        yield (
            "ecc-off",
            severity,
            "has ECC switched off, so a memory error would go unnoticed",
            "Have an administrator switch it on.",
        )
    if gpu.power_limit_lowered:
        what = f"is limited to {gpu.power_limit_w:.0f} W of its default {gpu.default_power_limit_w:.0f} W"
        yield "power-limit", "warn", what, "Have an administrator restore the limit, unless it is meant."
    if before.has_tenant and not before.busy and not gpu.mig:
        yield (
            "other-process",
            "info",
            f"has another, idle process on it, which holds {(before.memory_used_bytes or 0) / 2**30:.1f} GiB",
            "",
        )


def _pcie(gpu: Gpu, before: GpuHealth, after: GpuHealth, minutes: float) -> Iterator[_Remark]:
    # The replays in a minute that a link at the specified bit error rate may need.
    usual = math.ceil(_GIGATRANSFERS.get(gpu.pcie_max_generation or 5, 64) * 0.06 * (gpu.pcie_max_width or 16))
    if (new := _rise(before.pcie_replays, after.pcie_replays)) > usual * minutes:
        severity: Severity = "fail" if new > _MAX_PCIE_REPLAYS * minutes else "warn"
        yield (
            "pcie-errors",
            severity,
            f"had to repeat {new} damaged PCIe packets during this run",
            "Reseat the GPU and its riser or cable.",
        )


def _nvlink(run: Run, gpu: Gpu, before: GpuHealth, after: GpuHealth) -> Iterator[_Remark]:
    model, up = find_model(gpu.name), after.nvlinks_up
    siblings = [other for other in run.inventory.gpus if other.name == gpu.name and other is not gpu and not other.mig]
    best = max((health.nvlinks_up or 0 for other in siblings if (health := run.before.gpu(other.index))), default=0)
    if up is None and best:  # with every link down, some drivers answer that the GPU has none
        up = 0
    action = "Reset all the GPUs or reboot, and check the fabric manager. Contact the vendor if they stay down."
    if _rise(before.nvlinks_up, up) < 0:
        yield "nvlink-down", "fail", f"lost {-_rise(before.nvlinks_up, up)} NVLinks during this run", action
    elif model and model.nvlinks and up is not None and up < model.nvlinks and not gpu.mig and not gpu.virtual:
        what = f"has {up} of its {model.nvlinks} NVLinks up"
        if up < best:
            yield "nvlink-down", "fail", f"{what}, where a sibling has {best}", action
        elif up == 0 and siblings:
            yield "nvlink-down", "fail", f"{what}, and so have its siblings", action
        elif siblings:  # some boards, and virtual machines with a part of one, wire fewer links
            yield (
                "nvlink-partial",
                "warn",
                f"{what}, and no sibling has more",
                "Check that the platform is built that way.",
            )
    rises = {name: _rise(before.nvlink_errors.get(name), count) for name, count in after.nvlink_errors.items()}
    if rises.get("recovery", 0) > 0:
        yield (
            "nvlink-errors",
            "fail",
            f"had to retrain an NVLink {rises['recovery']} times during this run",
            "Reset the GPU, and contact the vendor if it recurs.",
        )
    elif rises.get("replay", 0) > 0 or rises.get("crc", 0) >= _MAX_NVLINK_CRC_ERRORS:
        what = f"had {rises.get('replay', 0)} NVLink replays and {rises.get('crc', 0)} CRC errors during this run"
        yield "nvlink-errors", "warn", what, "Watch the link."
    yield from _fabric(after, alone=len(run.inventory.gpus) == 1 or gpu.mig)


def _fabric(health: GpuHealth, *, alone: bool) -> Iterator[_Remark]:
    """A GPU with no peers needs no fabric. If CUDA cannot start without one, its checks say so."""
    action = "Restart nvidia-fabricmanager and read its log. Its version must be the driver's."
    severity: Severity = "info" if alone else "fail"
    if health.fabric_state in (1, 2):
        yield "fabric", severity, "has not finished registering with the NVLink fabric", action
    elif health.fabric_state == 3 and health.fabric_status:
        yield (
            "fabric",
            severity,
            f"failed to register with the NVLink fabric (completed with NVML status {health.fabric_status})",
            action,
        )
    elif health.fabric_state == 3 and health.fabric_health in (2, 3):
        unhealthy = health.fabric_health == 2
        yield (
            "fabric",
            severity if unhealthy or alone else "warn",
            f"reports its NVLink fabric as {'unhealthy' if unhealthy else 'limited'}",
            action,
        )
