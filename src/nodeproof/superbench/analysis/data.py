"""The results of a fleet, the metrics that rules select from them, and what SuperBench would pass in silence."""

import contextlib
import difflib
import json
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nodeproof.errors import InputError
from nodeproof.ingest.superbench.summary import read_summary
from nodeproof.superbench.analysis.rules import Rule, SummaryRule, compiled
from nodeproof.superbench.log import log
from nodeproof.superbench.outcome import BAD_INPUT, FAULT, INCOMPLETE
from nodeproof.superbench.time_limit import time_limit
from nodeproof.support.files import MIB, read_text
from nodeproof.support.text import first_few

Floats = NDArray[np.float64]
_MAX_NAMED = 20  # nodes, for each kind of warning


def benchmark_of(name: str) -> str | None:
    return name.partition("/")[0].partition(":")[0] if "/" in name else None


class Results:
    def __init__(self, path: Path) -> None:
        summary = read_summary(path)
        self.nodes = summary.nodes
        self.metrics = summary.metrics
        self.values = summary.values  # nodes by metrics
        self.damage = summary.damage
        self.integers = summary.integers
        self.column = {metric: index for index, metric in enumerate(self.metrics)}
        self.warnings: list[str] = []
        self.incomplete = False  # one of the warnings is of something that the output should have covered
        self.can_reject = True  # false for diagnosis rules that only store
        self.idle_rules: list[str] = []  # they select no metric at all
        self._by_benchmark = _by_benchmark(self.metrics)
        first: dict[str, int] = {}
        self.warn_of(
            f"{path}, line {line}: {node} is already on line {first[node]}; both rows count"
            for node, line in zip(summary.nodes, summary.lines, strict=True)
            if first.setdefault(node, line) != line
        )
        self.empty = np.asarray(np.isnan(self.values).all(axis=1))
        self.incomplete |= self.warn_of(
            f"{self.nodes[row]} has no results at all" for row in np.flatnonzero(self.empty)
        )

    def conclude(self, outcome: str, *, strict: bool, rejected: bool = False) -> int:
        """Say what was found, and give the exit status. As in SuperBench, to reject a node is a success."""
        for warning in self.warnings:
            log.warning(warning)
        for damage in self.damage[:_MAX_NAMED]:
            log.error(str(damage))
        log.info(outcome)
        if self.damage:
            log.error(f"{len(self.damage):,} line(s) could not be used in full, so the output is incomplete")
        if self.idle_rules:
            log.error(f"these rules select no metric, and so test nothing: {first_few(self.idle_rules)}")
        if not self.can_reject:
            log.error("no rule can reject a node. Remove `store: true`, or read the stored rule in a multi_rules")
        if strict and (rejected or self.warnings):
            log.error("--strict turns rejected nodes and warnings into a failure")
            return FAULT
        if self.idle_rules or not self.can_reject:
            return BAD_INPUT
        return INCOMPLETE if self.damage or self.incomplete else 0

    def warn_of(self, messages: Iterable[str]) -> bool:
        """Whether there was any."""
        found = list(messages)
        self.warnings += found[:_MAX_NAMED]
        if len(found) > _MAX_NAMED:
            self.warnings.append(f"and {len(found) - _MAX_NAMED:,} more of that kind")
        return bool(found)

    def warn_of_gaps(self, metrics: list[str], among: NDArray[np.bool_], outcome: str) -> bool:
        """Name the nodes that lack a finite value for one of `metrics`, and say whether there was any."""
        gaps = ~np.isfinite(self.values)[:, [self.column[metric] for metric in metrics]]
        counts = gaps.sum(axis=1)
        return self.warn_of(
            f"{self.nodes[row]} {outcome} no finite value for {metrics[gaps[row].argmax()]}"
            + (f" and {counts[row] - 1:,} more" if counts[row] > 1 else "")
            for row in np.flatnonzero(among & ~self.empty & (counts > 0))
        )

    def require_selection(self, rule: Rule, metrics: list[str]) -> None:
        """For a rule on which a verdict or a baseline rests. `metrics` are those that it has selected."""
        if not metrics:
            self.idle_rules.append(rule.name)
        groups = _by_benchmark(metrics)
        self.incomplete |= not all(matches(pattern, _candidates(pattern, groups)) for pattern in rule.patterns)

    def select(self, rule: Rule, among: Collection[str] | None = None) -> list[str]:
        """The metrics of a rule: within a pattern's benchmark, those that equal it or hold a match of it."""
        groups = self._by_benchmark if among is None else _by_benchmark(among)
        chosen: dict[str, None] = {}
        self.warnings += rule.warnings
        for pattern in rule.patterns:
            candidates = _candidates(pattern, groups)
            with rule.at_its_line():
                found = matches(pattern, candidates)
            chosen |= dict.fromkeys(found)
            if not found:
                known = candidates or (self.metrics if among is None else list(among))
                close = difflib.get_close_matches(pattern, known[:2000], n=1, cutoff=0.8)
                scope = "" if among is None else " of those that the summary rules choose, by their pooled names"
                hint = f". Did you mean {close[0]}?" if close else ""
                self.warnings.append(f"rule {rule.name}: the pattern {pattern} selects no metric{scope}{hint}")
        return list(chosen)

    def pools(self, rule: SummaryRule) -> dict[str, list[str]]:
        """The rule's metrics by the name under which they are pooled."""
        pools = defaultdict(list)
        metrics = self.select(rule)
        with rule.at_its_line(), time_limit("the pattern of `aggregate`"):
            for metric in metrics:
                pools[_pooled_name(metric, rule.aggregate)].append(metric)
        return pools

    def samples(self, metrics: list[str]) -> Floats:
        pooled: Floats = np.concatenate([self.values[:, self.column[metric]] for metric in metrics])
        return pooled[~np.isnan(pooled)]


def matches(pattern: str, metrics: list[str]) -> list[str]:
    try:
        search = compiled(pattern).search
    except InputError:
        if pattern not in metrics:  # a name with brackets in it need not be a valid expression
            raise
        return [pattern]
    with time_limit(f"the pattern {pattern}"):
        return [metric for metric in metrics if metric == pattern or search(metric)]


def _candidates(pattern: str, groups: dict[str, list[str]]) -> list[str]:
    return groups.get(benchmark_of(pattern) or "/", [])


def _by_benchmark(metrics: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for metric in metrics:
        if (benchmark := benchmark_of(metric)) is not None:
            groups[benchmark].append(metric)
    return groups


def _pooled_name(metric: str, aggregate: bool | re.Pattern[str]) -> str:
    if isinstance(aggregate, re.Pattern) and (match := aggregate.search(metric)):
        pieces = []
        position = 0
        for start, end in (match.span(group + 1) for group in range(aggregate.groups)):
            if start >= position:  # neither unused nor inside another group
                pieces.append(metric[position:start])
                position = end
        return "*".join([*pieces, metric[position:]])
    return re.sub(r":\d+$", "", metric) if aggregate else metric


def read_baseline(path: Path | None) -> dict[str, Any]:
    if path is None:
        return {}
    if not (text := read_text(path, 64 * MIB, strict=True)).strip():
        raise InputError("is empty", path)
    try:
        baseline = json.loads(text)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "a number is too long, or the nesting too deep")
        raise InputError(f"is not valid JSON: {cause}", path, getattr(error, "lineno", None)) from error
    if not isinstance(baseline, dict) or any(isinstance(value, dict | list) for value in baseline.values()):
        raise InputError("must be a flat JSON map from metric names to numbers", path)
    return baseline


def baseline_of(metric: str, baseline: dict[str, Any]) -> float:
    """By the full name, or else without the rank, or else by the benchmark's name. NaN if there is no number."""
    short = metric.rpartition(":")[0] if ":" in metric else metric.partition("/")[0]
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        return float(baseline.get(metric, baseline.get(short)))  # type: ignore[arg-type]
    return math.nan


def rounded(value: float, places: int) -> float:
    """To significant digits below 1, and to decimals above. Zero places leave it alone."""
    if not places or not math.isfinite(value):
        return value
    return float(f"{value:.{places}g}") if abs(value) < 1 else round(value, places)
