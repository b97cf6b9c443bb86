"""Baselines from a fleet: plain means, or the means of the samples that pass the diagnosis rules."""

import json
import math
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nodeproof.superbench.analysis.criteria import Criteria
from nodeproof.superbench.analysis.data import Floats, Results
from nodeproof.superbench.analysis.rules import DiagnosisRule, SummaryRule
from nodeproof.support import writing

_RETURN_CODE = re.compile(r"(.*/)return_code(:\d+)?")


def generate_baseline(
    results: Results, pooling: list[SummaryRule], limits: list[DiagnosisRule] | None, kept: dict[str, Any], places: int
) -> dict[str, str]:
    """Each entry as JSON text, since a baseline keeps its trailing zeros. Entries of `kept` stay as they are."""
    pools = _pools(results, pooling)
    pooled_metrics = {metric for members in pools.values() for metric in members}
    results.warn_of_gaps(sorted(pooled_metrics), ~results.empty, "has")
    limits_by_name = _limits_by_name(results, pools, limits)
    widest = max(map(len, pools.values()), default=0)
    entries = {name: json.dumps(value) for name, value in kept.items()}
    failures = _failures(results)
    unusable = []
    for name in sorted(limits_by_name.keys() - kept.keys()):
        samples = _passing(results.samples(pools[name]), limits_by_name[name])
        mean = _mean(samples)
        if node := _failed_contributor(results, pools[name], samples, failures):
            unusable.append(f"{name} includes a figure from {node}, where the benchmark failed. Leave that node out")
        # In SuperBench a column of integers escapes rounding, unless a wider pool pads it with NaN.
        integers = len(pools[name]) == widest and results.integers.issuperset(pools[name])
        if not math.isfinite(mean):
            unusable.append(f"{name} has no usable sample, and is left out of the baseline")
        elif integers or "deterministic" in name:
            entries[name] = repr(mean)
        else:
            entries[name] = f"{mean:.{places}g}" if abs(mean) < 1 else f"{mean:.{places}f}"
    results.incomplete |= results.warn_of(unusable)
    return entries


def _pools(results: Results, rules: list[SummaryRule]) -> dict[str, list[str]]:
    """The metrics behind each entry. Those that a regular expression pools each keep an entry under their own name."""
    pools: dict[str, list[str]] = {}
    for rule in rules:
        own_pools = results.pools(rule)
        results.require_selection(rule, [metric for members in own_pools.values() for metric in members])
        for pooled_name, members in own_pools.items():
            names = [pooled_name] if isinstance(rule.aggregate, bool) else members
            pools |= dict.fromkeys(names, members)
    return pools


def _limits_by_name(
    results: Results, pools: dict[str, list[str]], limits: list[DiagnosisRule] | None
) -> dict[str, list[DiagnosisRule]]:
    """With diagnosis rules, only the pools that they select get an entry."""
    if limits is None:
        return {name: [] for name in pools}
    selected: dict[str, list[DiagnosisRule]] = {}
    for limit in limits:
        names = results.select(limit, pools)
        if limit.function == "variance":  # the other rules need no baseline
            results.require_selection(limit, names)
        for name in names:
            selected.setdefault(name, []).append(limit)
    return selected


def _failures(results: Results) -> dict[str, NDArray[np.bool_]]:
    """The nodes on which some rank failed, by the prefix of the benchmark's metrics."""
    failures = defaultdict[str, NDArray[np.bool_]](lambda: np.zeros(len(results.nodes), bool))
    for metric, column in results.column.items():
        if code := _RETURN_CODE.fullmatch(metric):
            failures[code[1]] |= np.nan_to_num(results.values[:, column]) != 0
    return {prefix: failed for prefix, failed in failures.items() if failed.any()}


def _failed_contributor(
    results: Results, metrics: list[str], samples: Floats, failures: dict[str, NDArray[np.bool_]]
) -> str | None:
    """A node whose benchmark failed, and whose figure is among the `samples`. SuperBench averages those too."""
    for prefix, failed in failures.items():
        for metric in metrics:
            if metric.startswith(prefix) and not _RETURN_CODE.fullmatch(metric):
                rows = np.flatnonzero(failed & np.isin(results.values[:, results.column[metric]], samples))
                if len(rows):
                    return results.nodes[int(rows[0])]
    return None


def _passing(samples: Floats, limits: list[DiagnosisRule]) -> Floats:
    """The finite samples that pass every rule."""
    samples = samples[np.isfinite(samples)]
    with np.errstate(all="ignore"):
        for limit in limits:
            if limit.criteria is not None:
                samples = _survivors(samples, limit.criteria, relative=limit.function == "variance")
    return samples


def _mean(samples: Floats) -> float:
    with np.errstate(all="ignore"):
        return float(samples.mean()) if len(samples) else math.nan


def _survivors(samples: Floats, criteria: Criteria, *, relative: bool) -> Floats:
    while len(samples) and (mean := samples.mean()) != 0:
        violated = np.broadcast_to(criteria((samples - mean) / mean if relative else samples), samples.shape)
        if not violated.any():
            break
        samples = samples[~violated]
    return samples


def write_baseline(entries: dict[str, str], folder: Path) -> Path:
    lines = ",\n".join(f"  {json.dumps(name)}: {entries[name]}" for name in sorted(entries))
    writing.create(path := folder / "baseline.json", f"{{\n{lines}\n}}".encode())
    return path
