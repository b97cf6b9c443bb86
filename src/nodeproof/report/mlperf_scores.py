"""Scores, by "Benchmark Results" in github.com/mlcommons/training_policies, training_rules.adoc."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path

from nodeproof.ingest.mlperf import TrainingLog

# The runs in one result, as mlperf_logging 4.1 lists them in benchmark_meta.py.
_BENCHMARKS_BY_RUNS = {
    3: "deepseekv3_671b gpt3 llama31_405b qwen35_397b_grpo",
    5: "dlrm maskrcnn resnet retinanet ssd",
    10: "bert dlrm_dcnv2 dlrmv4 flux1 gnmt gnn gpt_oss_20b llama2_70b_lora llama31_8b minigo ncf rgat rnnt "
    "stable_diffusion transformer",
    40: "unet3d",
}
REQUIRED_RUNS = {name: runs for runs, names in _BENCHMARKS_BY_RUNS.items() for name in names.split()}
_DROPPED_RUNS = {"unet3d": 4}  # at each end. The others drop one.
_SYSTEM = attrgetter("organisation", "platform", "division", "global_batch")
_LOST_LINES = 0.1  # GPUs are counted by their lines, and a log may lack a few


@dataclass(frozen=True, kw_only=True)
class Score:
    organisation: str
    platform: str
    benchmark: str
    folder: str
    runs: int
    scaling_factor: float
    seconds: float


def results(logs: Sequence[TrainingLog]) -> Iterator[list[TrainingLog]]:
    """The runs of each result. A result is one system's runs in one folder."""
    folders: dict[tuple[Path, str], list[TrainingLog]] = defaultdict(list)
    for log in logs:
        if not log.notice:
            folders[Path(log.path).parent.resolve(), log.benchmark].append(log)
    for runs in folders.values():
        submitted = [log for log in runs if Path(log.path).match("result_*.txt*")]  # any other is a launcher's copy
        yield from _by_system(without_copies(submitted or runs))


def without_copies(logs: Sequence[TrainingLog]) -> list[TrainingLog]:
    """No two runs start in the same millisecond and last equally long."""
    runs: dict[TrainingLog, TrainingLog] = {}
    for log in logs:
        runs.setdefault(replace(log, path=""), log)
    return list(runs.values())


def _by_system(logs: list[TrainingLog]) -> list[list[TrainingLog]]:
    systems: list[list[TrainingLog]] = []
    for log in sorted(logs, key=lambda log: log.status == "unfinished"):  # those tell least about their system
        same = next((runs for runs in systems if _share_a_system(runs[0], log)), None)
        if same is None:
            systems.append([log])
        else:
            same.append(log)
    return systems


def _share_a_system(one: TrainingLog, other: TrainingLog) -> bool:
    """Unedited logs have a placeholder for a name, so the size of the job must agree too."""
    if one.gpus and other.gpus and not math.isclose(one.gpus, other.gpus, rel_tol=_LOST_LINES):
        return False
    pairs = zip(_SYSTEM(one), _SYSTEM(other), strict=True)
    return all(ours == theirs for ours, theirs in pairs if ours and theirs)


def score_of(runs: list[TrainingLog]) -> Score | None:
    """Of more runs than are required, every window of consecutive ones is scored, and the median counts."""
    first = runs[0]
    required = REQUIRED_RUNS.get(first.benchmark)
    if required is None or len(runs) < required:
        return None
    times = [log.time_to_train_seconds or math.inf for log in sorted(runs, key=lambda log: log.started_ms)]
    dropped = _DROPPED_RUNS.get(first.benchmark, 1)
    windows = [sorted(times[start : start + required]) for start in range(len(times) - required + 1)]
    seconds = statistics.median_high(statistics.fmean(window[dropped:-dropped]) for window in windows)
    if seconds == math.inf:
        return None
    return Score(
        organisation=first.organisation,
        platform=first.platform,
        benchmark=first.benchmark,
        folder=str(Path(first.path).parent),
        runs=len(runs),
        scaling_factor=first.scaling_factor,
        seconds=round(seconds * first.scaling_factor, 3),
    )
