"""The user's own pass marks."""

from collections.abc import Iterator

from nodeproof.judge.expectations import Figure
from nodeproof.records.results import Finding
from nodeproof.records.run import Run


def judge_marks(run: Run, figures: list[Figure]) -> Iterator[Finding]:
    for figure in figures:
        if (miss := figure.worst_miss("mark")) is None:
            continue
        mark, severity = miss
        measurement, check = figure.measurement, figure.result.name
        part = "The host" if figure.gpu is None else f"GPU {figure.gpu}"
        measured = f"{measurement.metric} is {measurement.value:.4g} {measurement.unit}"
        message = f"{part} misses your mark in {check}: {measured}, against {mark.value:g}."
        action = "Mend the part, or change `limits: required`."
        yield Finding("below-required", severity, message, action, gpu=figure.gpu, check=check, basis="mark")
