"""Merge a check's second attempt, which was made to confirm a slow figure, into its first."""

from dataclasses import replace

from nodeproof.checks.failures import HARDWARE_ERROR
from nodeproof.judge.observations import finding_of
from nodeproof.records.results import COMPLETED, Finding, Measurement, Observation, Result


def with_second_attempt(first: Result, second: Result, *, same_run: bool) -> Result:
    """The better figure of the two, and any fault that the second met.

    A figure's times point into its run's telemetry, so one from another run takes those of the figure that it replaces.
    """
    faults = [fault for fault in _faults_of(second) if fault not in first.observed]
    merged = replace(first, observed=[*first.observed, *faults])
    if second.status not in COMPLETED:
        return merged
    again = {measurement.key: measurement for measurement in second.measurements if measurement.verified}
    measurements = []
    for original in first.measurements:
        best = _better_of(original, again.get(original.key, original))
        measurements.append(best if same_run else replace(best, start=original.start, end=original.end))
    return replace(merged, measurements=measurements, attempts=first.attempts + second.attempts)


def _better_of(first: Measurement, second: Measurement) -> Measurement:
    """Noise only ever slows a device down, so the better of two attempts is nearer the truth."""
    improved = second.value > first.value if first.better == "higher" else second.value < first.value
    return second if improved else first


def _faults_of(result: Result) -> list[Finding]:
    faults = [finding for finding in result.observed if finding.severity == "fail"]
    if result.cause == HARDWARE_ERROR:  # the merged result keeps the first attempt's status, so this needs a finding
        message = f"A second attempt at {result.name} on {result.target} met a hardware error: {result.detail}."
        action = "Drain the node and reset the GPU."
        seen = Observation("fault", HARDWARE_ERROR, message, action, gpu=result.gpu, check=result.name)
        faults.append(finding_of(seen))
    return faults
