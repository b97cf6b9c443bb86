"""Read MLPerf Training result logs."""

import contextlib
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta

from nodeproof.errors import InputError
from nodeproof.support.files import GIB, MIB, read_lines, read_text

NOTICE_KEY = "nodeproof_notice"
RANKS_KEY = "nodeproof_ranks"
RATED_BENCHMARK = "bert"  # the others log the size of the data set where it logs the sequences that it trained on
SCALING_FILE = "scaling.json"  # beside the logs of a result that converged faster than the reference
_EVENT_MARK = ":::MLLOG"
_SYSTEM_MARK = ":::SYSJSON"
_MOST_EPOCHS = 1000  # above it, an evaluation's epoch_num counts sequences
_Parsed = TypeVar("_Parsed")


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
    started_ms: float  # since 1970
    scaling_factor: float  # of its folder's score
    global_batch: float | None


@dataclass
class _Scaling:
    scaling_factor: Annotated[float, Meta(gt=0, le=1000)]


@dataclass
class _LogEvent:
    key: str
    time_ms: float
    value: Any = None
    metadata: dict[str, Any] | None = None


@dataclass
class _LogContent:
    events: dict[str, _LogEvent] = field(default_factory=dict)  # the last of each key, but the first run_start
    system: dict[str, Any] = field(default_factory=dict)
    init_starts: int = 0

    def text(self, key: str) -> str:
        return str(self.events[key].value) if key in self.events else ""

    def number(self, key: str) -> float | None:
        return _positive(self.events[key].value) if key in self.events else None


def is_log(head: str) -> bool:
    return _EVENT_MARK in head


def read_log(path: Path) -> TrainingLog:
    content = _read_content(path)
    status, seconds = _ending(content, path)
    gpus = _count_gpus(content)
    benchmark = content.text("submission_benchmark")
    sequences = _trained_sequences(content) if benchmark == RATED_BENCHMARK else None
    return TrainingLog(
        path=str(path),
        benchmark=benchmark,
        organisation=content.text("submission_org"),
        platform=content.text("submission_platform"),
        division=content.text("submission_division"),
        status=status,
        gpus=gpus,
        seconds=seconds,
        time_to_train_seconds=seconds if status == "success" else None,
        sequences=sequences,
        sequences_per_second_per_gpu=round(sequences / seconds / gpus, 1) if sequences and seconds and gpus else None,
        accuracy=content.number("eval_accuracy"),
        notice=content.text(NOTICE_KEY),
        started_ms=min(event.time_ms for event in content.events.values()),
        scaling_factor=_scaling_factor(path.parent / SCALING_FILE),
        global_batch=content.number("global_batch_size"),
    )


def _trained_sequences(content: _LogContent) -> float | None:
    if stated := content.number("train_samples"):
        return stated
    evaluation = content.events.get("eval_accuracy")
    metadata = (evaluation and evaluation.metadata) or {}
    count = _positive(metadata.get("samples_count", metadata.get("epoch_num")))
    return count if count and count > _MOST_EPOCHS else None


def _scaling_factor(path: Path) -> float:
    if not os.path.lexists(path):
        return 1.0
    try:
        return msgspec.json.decode(read_text(path, MIB), type=_Scaling).scaling_factor
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"does not give MLPerf's scaling_factor: {error}", path) from error


def _read_content(path: Path) -> _LogContent:
    content = _LogContent()
    for number, line in enumerate(read_lines(path, line_limit=MIB, size_limit=GIB), start=1):
        if _SYSTEM_MARK in line:
            content.system = _parse(line.partition(_SYSTEM_MARK)[2], dict[str, Any], path, number)
        for text in line.split(_EVENT_MARK)[1:]:  # ranks that share a file can land on one line
            event = _parse(text, _LogEvent, path, number)
            if event.key == "eval_accuracy" and event.key not in content.events:
                content.events.pop("train_samples", None)  # so early, it is the budget and not what was trained on
            if event.key != "run_start":
                content.events[event.key] = event
            elif "run_stop" in content.events:
                raise InputError("a second run starts here. Give each run a file of its own", path, number)
            else:
                content.events.setdefault(event.key, event)
            if event.key == "init_start":
                content.init_starts += 1
    if not content.events:
        raise InputError("is not an MLPerf log, as the other inputs are", path)
    return content


def _parse(text: str, kind: type[_Parsed], path: Path, line: int) -> _Parsed:
    try:  # not msgspec's decoder: Python's logs may hold NaN, and other output may follow on the line
        value, _ = json.JSONDecoder().raw_decode(text.strip())
        return msgspec.convert(value, kind)
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        raise InputError(f"the MLPerf record is damaged or cut short: {error}", path, line) from error


def _ending(content: _LogContent, path: Path) -> tuple[str, float | None]:
    """The run's status, and its seconds."""
    start = content.events.get("run_start")
    stop = content.events.get("run_stop")
    if stop is None:
        return "unfinished", None
    seconds = None if start is None else _positive((stop.time_ms - start.time_ms) / 1000)
    if seconds is None:
        raise InputError("has no run_start before its run_stop", path)
    return str((stop.metadata or {}).get("status", "unknown")), seconds


def _positive(value: Any) -> float | None:
    """As a number, if it is one by which another can safely be divided."""
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        return float(value) if 1e-9 < float(value) < 1e18 else None
    return None


def _count_gpus(content: _LogContent) -> int | None:
    """The format has no field for it. Most programs log init_start once on each rank, but some only on the first."""
    nodes = _positive(content.system.get("number_of_nodes")) or 0
    gpus_per_node = _positive(content.system.get("accelerators_per_node")) or 0
    for stated in (content.number(RANKS_KEY) or 0, nodes * gpus_per_node):
        if stated >= 1:
            return int(stated)
    if content.init_starts > 1:
        return content.init_starts
    batch = content.number("global_batch_size")
    is_on_one_gpu = batch is not None and batch == content.number("d_batch_size")
    return 1 if is_on_one_gpu else None
