"""Baselines from a fleet: plain means, or the means of the samples that pass the diagnosis rules."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from nodeproof.superbench.analysis.criteria import Criteria
from nodeproof.superbench.analysis.data import Floats, Results
from nodeproof.superbench.analysis.rules import DiagnosisRule, SummaryRule
from nodeproof.support.files import write_atomically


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
    unusable = []
    for name in sorted(limits_by_name.keys() - kept.keys()):
        mean = _mean(results.samples(pools[name]), limits_by_name[name])
        # In SuperBench a column of integers escapes rounding, unless a wider pool pads it with NaN.
        integers = len(pools[name]) == widest and results.integers.issuperset(pools[name])
        if not math.isfinite(mean):
            unusable.append(f"{name} has no usable sample, and is left out of the baseline")
        elif integers or "deterministic" in name:
            entries[name] = repr(mean)
        else:
            entries[name] = f"{mean:.{places}g}" if abs(mean) < 1 else f"{mean:.{places}f}"
    results.warn_of(unusable)
    return entries


def _pools(results: Results, rules: list[SummaryRule]) -> dict[str, list[str]]:
    """The metrics behind each entry. Those that a regular expression pools each keep an entry under their own name."""
    pools: dict[str, list[str]] = {}
    for rule in rules:
        for pooled_name, members in results.pools(rule).items():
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
        for name in results.select(limit, pools):
            selected.setdefault(name, []).append(limit)
    return selected


def _mean(samples: Floats, limits: list[DiagnosisRule]) -> float:
    """Of the finite samples that pass every rule."""
    with np.errstate(all="ignore"):
        samples = samples[np.isfinite(samples)]
        for limit in limits:
            if limit.criteria is not None:
                samples = _survivors(samples, limit.criteria, relative=limit.function == "variance")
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
    write_atomically(path := folder / "baseline.json", f"{{\n{lines}\n}}".encode())
    return path
