"""Which GPUs are slow, and why."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from nodeproof.catalog.references import find_reference
from nodeproof.judge.areas import rule_of
from nodeproof.judge.conditions import was_shared
from nodeproof.judge.datasheet import Expectation, comparable_model, slowdown
from nodeproof.judge.expectations import Figure
from nodeproof.judge.rules.telemetry import explain_slowness
from nodeproof.judge.siblings import gpu_of
from nodeproof.records.inventory import Gpu
from nodeproof.records.metrics import TIMED
from nodeproof.records.results import Finding, Measurement, Result, Severity
from nodeproof.records.run import Run

_NAMED_METRICS = 8


@dataclass(frozen=True)
class _Shortfall:
    result: Result
    measurement: Measurement
    expectation: Expectation
    severity: Severity

    @property
    def share(self) -> float:
        return slowdown(self.measurement.value, self.expectation.value, self.measurement.better)

    @property
    def label(self) -> str:
        return " ".join(filter(None, [self.measurement.metric, self.measurement.part]))


def judge_speed(run: Run, figures: list[Figure]) -> Iterator[Finding]:
    """One finding for each GPU and check that falls short of the catalogue, of its link or of its siblings."""
    shortfalls: dict[tuple[str, int], list[_Shortfall]] = defaultdict(list)
    gpus = {}
    for figure in figures:
        result, measurement = figure.result, figure.measurement
        # A wrong answer or no progress is a finding of its own, and its timing means nothing.
        if measurement.role not in TIMED or not measurement.verified or not measurement.value > 0:
            continue
        miss = figure.worst_miss("typical", "floor", "link", "siblings")
        if miss and (gpu := gpu_of(run, result, measurement)):
            gpus[gpu.index] = gpu
            shortfalls[result.name, gpu.index].append(_Shortfall(result, measurement, *miss))
    for (_, index), found in shortfalls.items():
        found.sort(key=lambda shortfall: (shortfall.severity != "fail", -shortfall.share))
        yield _blame(run, gpus[index], found)


def _blame(run: Run, gpu: Gpu, shortfalls: list[_Shortfall]) -> Finding:
    worst = shortfalls[0]
    result = worst.result
    evidence = _evidence(shortfalls)
    if was_shared(run, result, gpu.index):
        message = f"GPU {gpu.index} was shared with another process, so its speed cannot be judged: {evidence}."
        action = "Check again when the GPU is free."
        return Finding.not_tested("gpu-busy", message, action, gpu=gpu.index, check=result.name)

    rule = rule_of(worst.measurement.area)
    code, what = rule.code, rule.what
    if "power" in result.areas:
        code, what = "slow-under-load", "is slow under sustained load"
    if worst.measurement.reference is None:  # the words for its area may not tell which check it was
        what += f" in {result.name}"
    cause, action = rule.outside_the_gpu or explain_slowness(run, gpu, [each.measurement for each in shortfalls])
    message = f"GPU {gpu.index} {what}: {evidence}. {cause}."
    basis = worst.expectation.basis
    return Finding(code, worst.severity, message, action, gpu=gpu.index, check=result.name, pci=gpu.pci, basis=basis)


def _evidence(shortfalls: list[_Shortfall]) -> str:
    worst, *others = shortfalls
    measurement, expectation = worst.measurement, worst.expectation
    verb, comparison = ("reached", "below") if measurement.better == "higher" else ("took", "slower than")
    evidence = (
        f"{worst.label} {verb} {measurement.value:.4g} {measurement.unit}, "
        f"{worst.share:.0%} {comparison} {expectation.name} ({expectation.value:.4g})"
    )
    if others:
        evidence += f"; also slow: {', '.join(other.label for other in others[:_NAMED_METRICS])}"
    if len(others) > _NAMED_METRICS:
        evidence += f" and {len(others) - _NAMED_METRICS} more"
    return evidence


def judge_references(run: Run, figures: list[Figure]) -> Iterator[Finding]:
    """Say which GPUs' speeds the catalogue should have bounded, and could not."""
    uncompared: dict[str, set[int]] = defaultdict(set)
    for figure in figures:
        gpu = run.inventory.gpu(figure.gpu)
        if gpu and (reason := _why_uncompared(run, gpu, figure)):
            uncompared[reason].add(gpu.index)
    for reason, indices in uncompared.items():
        listed = ", ".join(map(str, sorted(indices)))
        subject, gpu_index = (f"GPU {listed}", min(indices)) if len(indices) == 1 else (f"GPUs {listed}", None)
        message = f"{subject}: speed was measured but not compared with a data sheet, because {reason}."
        action = "Compare it with like nodes by `nodeproof diagnose`, or set your own marks under `limits: required`."
        yield Finding("no-reference", "info", message, action, gpu=gpu_index)


def _why_uncompared(run: Run, gpu: Gpu, figure: Figure) -> str | None:
    reference = find_reference(figure.measurement.reference)
    if reference is None or reference.kind not in ("datasheet", "pcie"):
        return None
    if run.simulated:
        return "the CPU stood in for the GPU"
    if gpu.mig or gpu.virtual:
        return f"{'a MIG slice' if gpu.mig else 'a vGPU'} is only a part of a GPU"
    if comparable_model(gpu) is None:
        return f"the catalogue has no {gpu.name}"
    if not reference.holds_for(figure.result.settings):
        return f"{figure.result.name} ran with smaller settings than the default"
    return None
