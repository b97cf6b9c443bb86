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
    pools: dict[str, list[str]] = {}
    for rule in pooling:
        for name, members in results.pools(rule).items():
            pools |= dict.fromkeys([name] if isinstance(rule.aggregate, bool) else members, members)
    results.warn_of_gaps(sorted({metric for members in pools.values() for metric in members}), ~results.empty, "has")
    tests: dict[str, list[DiagnosisRule]] = {name: [] for name in pools} if limits is None else {}
    for limit in limits or []:
        for name in results.select(limit, pools):
            tests.setdefault(name, []).append(limit)
    widest = max(map(len, pools.values()), default=0)
    entries, unusable = {name: json.dumps(value) for name, value in kept.items()}, []
    for name in sorted(tests.keys() - kept.keys()):
        samples = results.samples(pools[name])
        with np.errstate(all="ignore"):
            samples = samples[np.isfinite(samples)]
            for limit in tests[name]:
                if limit.criteria is not None:
                    samples = _survivors(samples, limit.criteria, relative=limit.function == "variance")
            mean = float(samples.mean()) if len(samples) else math.nan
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
