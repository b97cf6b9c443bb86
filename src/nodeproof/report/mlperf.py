"""MLPerf logs as a table."""

from collections.abc import Sequence
from dataclasses import astuple, fields

from nodeproof.ingest.mlperf import RATED_BENCHMARK, TrainingLog, scores
from nodeproof.report.tables import TableReport


def training_report(logs: Sequence[TrainingLog]) -> TableReport:
    return TableReport(
        title="MLPerf logs",
        headings=["Log", "System", "GPUs", "Status", "Time to train", "Accuracy", "Sequences/s per GPU"],
        rows=[_row(log) for log in logs],
        notes=_notes(logs),
        fields=[field.name for field in fields(TrainingLog)],
        values=[astuple(log) for log in logs],
        document={"format": 1, "kind": "mlperf", "logs": logs, "scores": scores(logs)},
    )


def _row(log: TrainingLog) -> list[str]:
    minutes = None if log.time_to_train_seconds is None else log.time_to_train_seconds / 60
    return [
        log.path,
        f"{log.organisation}: {log.platform}",
        _shown(log.gpus, "{}"),
        log.status,
        _shown(minutes, "{:.2f} min"),
        _shown(log.accuracy, "{:.4f}"),
        _shown(log.sequences_per_second_per_gpu, "{:.1f}"),
    ]


def _shown(value: float | None, template: str) -> str:
    return "-" if value is None else template.format(value)


def _notes(logs: Sequence[TrainingLog]) -> list[str]:
    notes = [
        f"{score.organisation}: {score.platform} scores {score.seconds / 60:.2f} min, "
        f"the mean of {score.runs} runs without the fastest and the slowest."
        for score in scores(logs)
    ]
    notes += [f"{log.path}: {log.notice}" for log in logs if log.notice]
    notes += [f"{log.path}: it does not tell how many GPUs ran." for log in logs if log.gpus is None]
    notes += [f"{log.path}: only BERT logs give a rate." for log in logs if log.benchmark != RATED_BENCHMARK]
    return notes
