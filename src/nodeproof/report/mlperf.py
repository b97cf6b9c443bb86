"""MLPerf logs as a table."""

from collections.abc import Sequence
from dataclasses import astuple, fields
from pathlib import Path

from nodeproof.ingest.mlperf import RATED_BENCHMARK, TrainingLog
from nodeproof.report.mlperf_scores import REQUIRED_RUNS, results, score_of, without_copies
from nodeproof.report.tables import TableReport


def training_report(logs: Sequence[TrainingLog]) -> TableReport:
    scores = [score for runs in results(logs) if (score := score_of(runs))]
    return TableReport(
        title="MLPerf logs",
        headings=["Log", "System", "GPUs", "Status", "Time to train", "Accuracy", "Sequences/s per GPU"],
        rows=[_row(log) for log in logs],
        notes=_notes(logs),
        fields=[field.name for field in fields(TrainingLog)],
        values=[astuple(log) for log in logs],
        document={"format": 1, "kind": "mlperf", "logs": logs, "scores": scores},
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


def _score_note(runs: list[TrainingLog]) -> str:
    first = runs[0]
    subject = f"{Path(first.path).parent}: {first.organisation}: {first.platform}"
    required = REQUIRED_RUNS.get(first.benchmark)
    if required is None:
        return f"{subject} has no score: the rules for the benchmark {first.benchmark!r} are not known."
    if len(runs) < required:
        return f"{subject} has no score: {first.benchmark} needs {required} runs, and it has {len(runs)}."
    if (score := score_of(runs)) is None:
        return f"{subject} has no score: too many runs did not reach the target."
    text = f"{subject} scores {score.seconds / 60:.2f} min, the mean of {required} runs without the fastest and slowest"
    if len(runs) > required:
        text += f", in the median window of its {len(runs)}"
    if score.scaling_factor != 1:
        text += f", scaled by {score.scaling_factor:g}"
    return f"{text}."


def _notes(logs: Sequence[TrainingLog]) -> list[str]:
    notes = [_score_note(runs) for runs in results(logs) if len(runs) > 1]
    if copies := len(logs) - len(without_copies(logs)):
        notes.append(f"{copies} of the logs are copies of others. A score counts each run once.")
    notes += [f"{log.path}: {log.notice}" for log in logs if log.notice]
    notes += [f"{log.path}: it does not tell how many GPUs ran." for log in logs if log.gpus is None]
    notes += [f"{log.path}: only BERT logs give a rate." for log in logs if log.benchmark != RATED_BENCHMARK]
    return notes
