"""Figures that prove nothing: a test that reached only a part of the GPU, or a value that is no number."""

import math
from collections.abc import Iterator

from nodeproof.catalog.references import kind_of
from nodeproof.judge.expectations import Figure
from nodeproof.records.results import Finding
from nodeproof.records.run import Run

_COVERED = {"memory-coverage": "memory", "sm-coverage": "SMs"}


def judge_shares(run: Run, figures: list[Figure]) -> Iterator[Finding]:
    for figure in figures:
        result, measurement = figure.result, figure.measurement
        part = _COVERED.get(kind_of(measurement.reference) or "")
        if part is None or not figure.worst_miss("floor"):
            continue
        if any(finding.severity == "fail" for finding in result.observed):  # it stopped at the fault
            continue
        message = f"{result.name} on GPU {figure.gpu} reached only {measurement.value:.0%} of the GPU's {part}."
        action = "Check again when no other process is using the GPU."
        yield Finding.not_tested("partly-covered", message, action, gpu=figure.gpu, check=result.name)


def judge_numbers(run: Run, figures: list[Figure]) -> Iterator[Finding]:
    for figure in figures:
        if not math.isfinite(figure.measurement.value):
            where = "" if figure.gpu is None else f" on GPU {figure.gpu}"
            message = f"{figure.result.name}/{figure.measurement.metric}{where} is not a number."
            action = "Run `nodeproof check` on the node again."
            yield Finding.not_tested("missing-results", message, action, gpu=figure.gpu, check=figure.result.name)
