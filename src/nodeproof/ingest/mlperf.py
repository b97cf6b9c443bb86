"""Read MLPerf Training result logs."""

import contextlib
import json
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from nodeproof.errors import InputError
from nodeproof.support.files import GIB, MIB, open_text, read_lines

NOTICE_KEY, RANKS_KEY = "nodeproof_notice", "nodeproof_ranks"
_EVENT, _SYSTEM = ":::MLLOG", ":::SYSJSON"
_SCORED_RUNS = 10  # BERT's number


@dataclass(frozen=True, kw_only=True)
class TrainingLog:
    path: str
    benchmark: str
    organisation: str
    platform: str
    division: str
    status: str  # "success", "aborted", or "unfinished" where the log has no end
    gpus: int | None
    seconds: float | None  # from run_start to run_stop
    time_to_train_seconds: float | None  # the same, but only if the run reached its target
    sequences: float | None
    sequences_per_second_per_gpu: float | None
    accuracy: float | None
    notice: str


@dataclass(frozen=True, kw_only=True)
class Score:
    organisation: str
    platform: str
    runs: int
    seconds: float


@dataclass
class _Event:
    key: str
    time_ms: float
    value: Any = None
    metadata: dict[str, Any] | None = field(default_factory=dict)


def find_logs(paths: Sequence[Path]) -> list[Path]:
    """The logs that these files and folders hold; none if they are results of another kind."""
    found = {path: _logs_at(path) for path in paths}
    if any(found.values()) and (other := next((path for path, logs in found.items() if not logs), None)):
        reason = "is not an MLPerf log, as the other inputs are" if other.exists() else "does not exist"
        raise InputError(reason, other)
    return list(dict.fromkeys(log for logs in found.values() for log in logs))


def _logs_at(path: Path) -> list[Path]:
    with contextlib.suppress(OSError, InputError):  # the reader of results reports these
        files = sorted(path.iterdir()) if path.is_dir() else [path]
        if not any({".json", ".jsonl"} & set(file.suffixes) for file in files):
            return [file for file in files if file.is_file() and _is_log(file)]
    return []


def _is_log(path: Path) -> bool:
    """A launcher's own output may come first."""
    with open_text(path) as file:
        return _EVENT in file.read(4 * MIB)


def read_log(path: Path) -> TrainingLog:
    last, starts, system = dict[str, _Event](), 0, dict[str, Any]()
    for number, line in enumerate(read_lines(path, line_limit=MIB, size_limit=GIB), start=1):
        if _SYSTEM in line:
            system = _parse(line.partition(_SYSTEM)[2], dict[str, Any], path, number)
        for record in line.split(_EVENT)[1:]:  # ranks that share a file can land on one line
            event = _parse(record, _Event, path, number)
            if event.key == "run_start" and "run_stop" in last:
                raise InputError("a second run starts here. Give each run a file of its own", path, number)
            if event.key != "run_start" or event.key not in last:
                last[event.key] = event
            starts += event.key == "init_start"
    values = defaultdict(str, {key: event.value for key, event in last.items()})
    seconds, status = None, "unfinished"
    if "run_stop" in last:
        seconds = "run_start" in last and _positive((last["run_stop"].time_ms - last["run_start"].time_ms) / 1000)
        if not seconds:
            raise InputError("has no run_start before its run_stop", path)
        status = str((last["run_stop"].metadata or {}).get("status", "unknown"))
    gpus = _count_gpus(values, system, starts)
    # Other benchmarks log the size of the data set under that key.
    sequences = _positive(values["train_samples"]) if values["submission_benchmark"] == "bert" else None
    return TrainingLog(
        path=str(path),
        benchmark=str(values["submission_benchmark"]),
        organisation=str(values["submission_org"]),
        platform=str(values["submission_platform"]),
        division=str(values["submission_division"]),
        status=status,
        gpus=gpus,
        seconds=seconds or None,
        time_to_train_seconds=seconds or None if status == "success" else None,
        sequences=sequences,
        sequences_per_second_per_gpu=round(sequences / seconds / gpus, 1) if sequences and seconds and gpus else None,
        accuracy=_positive(values["eval_accuracy"]),
        notice=str(values[NOTICE_KEY]),
    )


def _parse(text: str, kind: Any, path: Path, line: int) -> Any:
    try:  # not msgspec's decoder: Python's logs may hold NaN, and other output may follow on the line
        return msgspec.convert(json.JSONDecoder().raw_decode(text.strip())[0], kind)
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        raise InputError(f"the MLPerf record is damaged or cut short: {error}", path, line) from error


def _positive(value: Any) -> float | None:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        return float(value) if 1e-9 < float(value) < 1e18 else None
    return None


def _count_gpus(values: dict[str, Any], system: dict[str, Any], starts: int) -> int | None:
    """The format has no field for it. Most programs log init_start once on each rank, but some only on the first."""
    nodes, each = (_positive(system.get(key)) for key in ("number_of_nodes", "accelerators_per_node"))
    whole, part = _positive(values["global_batch_size"]), _positive(values["d_batch_size"])
    clues = (
        _positive(values[RANKS_KEY]),
        nodes and each and nodes * each,
        starts > 1 and starts,
        whole and whole == part,
    )
    return next((int(clue) for clue in clues if clue and clue >= 1), None)


def scores(logs: Sequence[TrainingLog]) -> list[Score]:
    """MLPerf's score for each system with enough runs: the mean time without the fastest and the slowest."""
    times = defaultdict[tuple[str, str], list[float]](list)
    for log in logs:
        if log.benchmark == "bert" and not log.notice:
            times[log.organisation, log.platform].append(log.time_to_train_seconds or float("inf"))
    kept = {system: sorted(runs)[1:-1] for system, runs in times.items() if len(runs) >= _SCORED_RUNS}
    return [
        Score(organisation=organisation, platform=platform, runs=len(runs) + 2, seconds=round(statistics.mean(runs), 3))
        for (organisation, platform), runs in kept.items()
        if runs[-1] < float("inf")
    ]
