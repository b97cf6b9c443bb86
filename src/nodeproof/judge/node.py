"""The verdict on one run, from its records alone."""

from collections.abc import Iterator
from dataclasses import replace

from nodeproof.judge.fleet.baseline import judge_against
from nodeproof.judge.rules.collectives import judge_collectives
from nodeproof.judge.rules.coverage import judge_completion, judge_presence
from nodeproof.judge.rules.health import judge_health
from nodeproof.judge.rules.infiniband import judge_ports
from nodeproof.judge.rules.kernel_log import judge_live_log
from nodeproof.judge.rules.pcie import judge_pcie
from nodeproof.judge.rules.peers import judge_fingerprints, judge_peer_copies, judge_sms
from nodeproof.judge.rules.speed import judge_speed
from nodeproof.judge.rules.telemetry import judge_load
from nodeproof.records.baseline import Baseline
from nodeproof.records.results import COMPLETED, Finding, Result, by_urgency, verdict_of
from nodeproof.records.run import Run

# A symptom, and the findings on the same GPU that already name its cause or tell the same story.
_EXPLAINED_BY = {"slow-host-copy": ("pcie-degraded",), "slow-under-load": ("slow-compute",)}


def judge(run: Run, baseline: Baseline | None = None) -> Run:
    """A copy of the run with its findings, statuses, expected values and verdict worked out afresh."""
    checks = [
        replace(result, measurements=[replace(m, expected=None, basis=None) for m in result.measurements])
        for result in run.checks
    ]
    run = replace(run, checks=checks)
    findings = [finding for result in checks for finding in result.observed]
    for judge_part in (
        judge_presence,
        judge_completion,
        judge_health,
        judge_load,
        judge_pcie,
        judge_speed,
        judge_peer_copies,
        judge_collectives,
        judge_fingerprints,
        judge_sms,
        judge_ports,
        judge_live_log,
        _judge_required,
    ):
        findings += judge_part(run)
    if baseline is not None:
        known = {(finding.gpu, finding.check) for finding in findings if finding.severity == "fail"}
        findings += [finding for finding in judge_against(run, baseline) if (finding.gpu, finding.check) not in known]
    return with_findings(run, [*findings, *_judge_injection(run, findings)])


def with_findings(run: Run, findings: list[Finding]) -> Run:
    """The run with exactly these findings, and the statuses and verdict that follow from them."""
    findings = [replace(f, untested=True) if run.strict and f.code == "not-seen" else f for f in findings]
    checks = [_with_status(result, findings) for result in run.checks]
    failed = {(finding.gpu, finding.code) for finding in findings if finding.severity == "fail"}
    shown = [f for f in findings if not any((f.gpu, cause) in failed for cause in _EXPLAINED_BY.get(f.code, ()))]
    return replace(run, checks=checks, findings=by_urgency(shown), verdict=verdict_of(shown))


def is_slow(judged: Run, result: Result) -> bool:
    blamed = (finding.code for finding in judged.findings if _concerns(finding, result))
    return any(code.startswith("slow-") or code == "below-required" for code in blamed)


def _concerns(finding: Finding, result: Result) -> bool:
    return finding.check == result.name and (result.gpu is None or finding.gpu in (None, result.gpu))


def _with_status(result: Result, findings: list[Finding]) -> Result:
    if result.status not in COMPLETED:
        return result
    severities = {finding.severity for finding in findings if _concerns(finding, result)}
    return replace(result, status="failed" if "fail" in severities else "warned" if "warn" in severities else "passed")


def _judge_required(run: Run) -> Iterator[Finding]:
    """The user's own pass marks."""
    for result in run.checks:
        for measurement in result.measurements:
            if (mark := run.limits.required.get(result.name, {}).get(measurement.metric)) is None:
                continue
            measurement.expected, measurement.basis = mark, "your own mark"
            if measurement.value < mark if measurement.better == "higher" else measurement.value > mark:
                gpu = result.gpu if measurement.gpu is None else measurement.gpu
                figure = f"{measurement.metric} is {measurement.value:.4g} {measurement.unit}"
                part = "The host" if gpu is None else f"GPU {gpu}"
                message = f"{part} misses your mark in {result.name}: {figure}, against {mark:g}."
                yield Finding(
                    code="below-required",
                    severity="fail",
                    gpu=gpu,
                    check=result.name,
                    message=message,
                    action="Mend the part, or change `limits: required`.",
                )


def _judge_injection(run: Run, findings: list[Finding]) -> Iterator[Finding]:
    if not run.injected:
        return
    targets = [result for result in run.checks if "injected" in result.facts]
    where = f" into {', '.join(result.name for result in targets)} on {targets[0].target}" if targets else ""
    message = f"The fault {run.injection} was injected on purpose{where}. This run says nothing about the hardware."
    yield Finding(code="injected", severity="info", message=message)
    if verdict_of(findings) == "pass":
        message = "The injected fault went unnoticed. Slowness shows only against a data sheet, siblings or a baseline."
        yield Finding(
            code="injection-unnoticed",
            severity="warn",
            message=message,
            action="Pass --baseline, or set your own marks under `limits: required`.",
        )
