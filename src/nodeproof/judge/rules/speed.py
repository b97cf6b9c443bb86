"""Which GPUs are slow, and why."""

import statistics
from collections import defaultdict
from dataclasses import dataclass

from nodeproof.judge.expectations import (
    SPEED_CHECKS,
    Expectation,
    comparable_model,
    expectations,
    has_standard_settings,
)
from nodeproof.judge.rules.health import health_after
from nodeproof.judge.rules.telemetry import explain_slowness
from nodeproof.records.inventory import Gpu
from nodeproof.records.results import Finding, Measurement, Result, Severity
from nodeproof.records.run import Run

SLOW_CODES = {
    "gpu.gemm": "slow-compute",
    "gpu.burn": "slow-under-load",
    "gpu.memory-bandwidth": "slow-memory",
    "gpu.host-copy": "slow-host-copy",
}
_WHAT = {
    "gpu.gemm": "computes slowly",
    "gpu.burn": "is slow under sustained load",
    "gpu.memory-bandwidth": "has slow memory",
    "gpu.host-copy": "copies slowly to or from the host",
}


@dataclass(frozen=True)
class _Shortfall:
    measurement: Measurement
    expectation: Expectation
    severity: Severity

    @property
    def share(self) -> float:
        return 1 - self.measurement.value / self.expectation.value


def judge_speed(run: Run) -> list[Finding]:
    """Also sets each measurement's `expected` and `basis`."""
    findings, uncompared = [], defaultdict[str, set[int]](set)
    for result in run.checks:
        if result.name not in SPEED_CHECKS or (gpu := run.inventory.gpu(result.gpu)) is None or not result.measurements:
            continue
        if shortfalls := _shortfalls(run, gpu, result):
            findings.append(_blame(run, gpu, result, shortfalls))
        if reason := _why_uncompared(run, gpu, result):
            uncompared[reason].add(gpu.index)
    for reason, indices in uncompared.items():
        names = f"GPU{'s' * (len(indices) > 1)} {', '.join(map(str, sorted(indices)))}"
        message = f"{names}: speed was measured but not compared with a data sheet, because {reason}."
        action = "Compare it with like nodes by `nodeproof diagnose`, or set your own marks under `limits: required`."
        findings.append(
            Finding(
                code="no-reference",
                severity="info",
                gpu=min(indices) if len(indices) == 1 else None,
                message=message,
                action=action,
            )
        )
    return findings


def was_shared(run: Run, result: Result) -> bool:
    """Whether another process may have been using the GPU while this result was taken."""
    counts = run.telemetry_of(result.gpu).between("processes", result.start, result.start + result.seconds)
    states = [run.before.gpu(result.gpu), health_after(run, result.gpu) if result.gpu is not None else None]
    return (bool(counts) and statistics.median(counts) > 1) or any(state and state.has_tenant for state in states)


def _shortfalls(run: Run, gpu: Gpu, result: Result) -> list[_Shortfall]:
    shortfalls = []
    for measurement in result.measurements:
        wanted = expectations(run, gpu, result, measurement)
        if wanted:
            measurement.expected, measurement.basis = float(f"{wanted[0].value:.4g}"), wanted[0].basis
        elif measurement.unit == "W":
            measurement.expected, measurement.basis = gpu.power_limit_w, "its power limit"
        # A wrong answer or no progress is a finding of its own, and its timing means nothing.
        if measurement.verified and measurement.value > 0:
            missed = [
                _Shortfall(measurement, one, severity)
                for one in wanted
                if (severity := one.severity_of(measurement.value))
            ]
            shortfalls += sorted(missed, key=lambda shortfall: shortfall.severity != "fail")[:1]
    return sorted(shortfalls, key=lambda shortfall: (shortfall.severity != "fail", -shortfall.share))


def _blame(run: Run, gpu: Gpu, result: Result, shortfalls: list[_Shortfall]) -> Finding:
    worst, others = shortfalls[0], [shortfall.measurement.metric for shortfall in shortfalls[1:]]
    figure = f"{worst.measurement.metric} reached {worst.measurement.value:.4g} {worst.measurement.unit}"
    evidence = f"{figure}, {worst.share:.0%} below {worst.expectation.basis} ({worst.expectation.value:.4g})"
    evidence += f"; also slow: {', '.join(others)}" if others else ""
    if was_shared(run, result):
        message = f"GPU {gpu.index} was shared with another process, so its speed cannot be judged: {evidence}."
        return Finding(
            code="gpu-busy",
            severity="warn",
            untested=True,
            gpu=gpu.index,
            check=result.name,
            message=message,
            action="Check again when the GPU is free.",
        )
    if result.name == "gpu.host-copy":
        cause = "The limit lies in its PCIe path or in the host's memory"
        action = "Look at the links above it (lspci -vv), the IOMMU mode, and which NUMA node it belongs to."
    else:
        cause, action = explain_slowness(run, gpu, [shortfall.measurement for shortfall in shortfalls])
    message = f"GPU {gpu.index} {_WHAT[result.name]}: {evidence}. {cause}."
    return Finding(
        code=SLOW_CODES[result.name],
        severity=worst.severity,
        gpu=gpu.index,
        check=result.name,
        pci=gpu.pci,
        message=message,
        action=action,
    )


def _why_uncompared(run: Run, gpu: Gpu, result: Result) -> str | None:
    if run.simulated:
        return "the CPU stood in for the GPU"
    if gpu.mig or gpu.virtual:
        return f"{'a MIG slice' if gpu.mig else 'a vGPU'} is only a part of a GPU"
    if comparable_model(gpu) is None:
        return f"the catalogue has no {gpu.name}"
    return None if has_standard_settings(result) else f"{result.name} ran with smaller settings than the default"
