"""The output folder: each rank's results.json, and the summaries that are made from them."""

import itertools
import json
import os
import re
import statistics
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from nodeproof.errors import InputError
from nodeproof.superbench.local.monitor import summarise_samples
from nodeproof.support import writing
from nodeproof.support.files import MIB, read_text

_LIMIT = 256 * MIB
_REDUCTIONS: dict[str, Callable[[list[float]], float]] = {
    "avg": statistics.fmean, "max": max, "min": min, "sum": sum, "last": lambda values: values[-1],
}  # fmt: skip


RESULTS_FILE = "results.json"
MONITOR_FILE = "monitor.jsonl"


def now() -> str:
    return f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S}"


@dataclass(kw_only=True)
class BenchmarkRecord:
    """One object of results.json."""

    name: str
    type: str = "micro"
    run_count: int = 1
    return_code: int
    start_time: str = field(default_factory=now)
    end_time: str = field(default_factory=now)
    raw_data: dict[str, Any] = field(default_factory=dict)
    result: dict[str, list[int | float]] = field(default_factory=dict)  # a count stays a whole number
    reduce_op: dict[str, str | None] = field(default_factory=dict)
    # Ours: why it failed, what was left out, and whether its figures can be compared with SuperBench's.
    notes: list[str] = field(default_factory=list)


def encode_records(records: list[BenchmarkRecord]) -> bytes:
    documents = [asdict(record) for record in records]
    for document in documents:
        document["result"] = {"return_code": [document["return_code"]]} | document["result"]
        document["reduce_op"] = {"return_code": None} | document["reduce_op"]
    return json.dumps(documents).encode()


def read_records(path: Path) -> list[BenchmarkRecord]:
    try:
        found = msgspec.json.decode(read_text(path, _LIMIT), type=list[BenchmarkRecord | None])
    except msgspec.DecodeError as error:
        raise InputError(f"is no valid results.json: {error}", path) from error
    return [record for record in found if record]


def read_rank(folder: Path) -> list[BenchmarkRecord]:
    """Nothing, for a rank that has not yet recorded anything."""
    path = folder / RESULTS_FILE
    return read_records(path) if path.exists() else []


def set_aside(path: Path) -> None:
    """Rename an earlier run's file or folder to NAME.bakK."""
    if path.is_file() or (path.is_dir() and any(path.iterdir())):
        names = (path.with_name(f"{path.name}.bak{number}") for number in itertools.count(1))
        writing.rename_new(path, next(name for name in names if not os.path.lexists(name)))


def rank_folders(entry: Path) -> dict[int, Path]:
    ranked = {int(found[1]): path for path in entry.glob("rank*") if (found := re.fullmatch(r"rank(\d+)", path.name))}
    return dict(sorted(ranked.items()))


def summarise_node(node: Path, entries: list[str]) -> dict[str, float]:
    """Write a node's results-summary.json. A rank's number is its folder's, whichever other ranks failed."""
    by_name = defaultdict[str, dict[int, BenchmarkRecord]](dict)
    samples = []
    for entry in sorted(entries):
        for rank, folder in rank_folders(node / "benchmarks" / entry).items():
            for record in read_rank(folder):
                by_name[record.name][rank] = record
            if (folder / MONITOR_FILE).exists():
                samples += read_text(folder / MONITOR_FILE, _LIMIT).splitlines()
    summary: dict[str, float] = {}
    for name, records in by_name.items():
        for metric in dict.fromkeys(metric for record in records.values() for metric in record.result):
            summary |= _flattened(name, metric, records)
    summary = dict(sorted(summary.items())) | summarise_samples(samples)
    set_aside(path := node / "results-summary.json")
    writing.create(path, json.dumps(summary, indent=2).encode())
    return summary


def _flattened(name: str, metric: str, records: dict[int, BenchmarkRecord]) -> dict[str, float]:
    having = {rank: record for rank, record in records.items() if metric in record.result}
    first = next(iter(having.values()))
    runs = max(len(record.result[metric]) for record in having.values())
    # The last sound rank keeps its number too. A name with a colon of its own already says whose it is.
    others_failed = any(record.return_code != first.return_code for record in records.values())
    ranked = len(having) > 1 or (others_failed and ":" not in metric)
    numbered = runs > 1 or (first.run_count > 1 and metric != "return_code")
    reduce = _REDUCTIONS.get(first.reduce_op.get(metric) or "")
    flat: dict[str, float] = {}
    for run in range(runs):
        key = f"{name}/{run}/{metric}" if numbered else f"{name}/{metric}"
        values = _values_of_run(having, metric, run)
        flat |= {key: reduce(list(values.values()))} if reduce else _by_rank(key, values, ranked)
    return flat


def _values_of_run(records: dict[int, BenchmarkRecord], metric: str, run: int) -> dict[int, float]:
    values = {rank: record.result[metric][run] for rank, record in records.items() if run < len(record.result[metric])}
    return {rank: int(value) for rank, value in values.items()} if metric == "return_code" else values


def _by_rank(key: str, values: dict[int, float], ranked: bool) -> dict[str, float]:
    return {f"{key}:{rank}" if ranked else key: value for rank, value in values.items()}
