"""Apply diagnosis rules to every node at once."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nodeproof.errors import InputError
from nodeproof.superbench.analysis.criteria import Criteria
from nodeproof.superbench.analysis.data import Floats, Results, baseline_of, matches
from nodeproof.superbench.analysis.rules import DiagnosisRule

_BLOCK = 1 << 18  # values judged at a time, which bounds the memory that the criteria's terms take
_MISSING = "FailedTest"


@dataclass(kw_only=True)
class AppliedRule:
    """One rule, applied to the fleet."""

    rule: DiagnosisRule
    metrics: list[str]
    columns: NDArray[np.intp]
    baselines: Floats | None = None  # for a variance rule
    reads: set[str] = field(default_factory=set)  # the stored rules that a multi_rules looks at
    unmatched: list[str] = field(default_factory=list)  # patterns of a failure check
    violations: NDArray[np.bool_] = field(default_factory=lambda: np.zeros((0, 0), bool))  # nodes by metrics
    counts: NDArray[np.intp] = field(default_factory=lambda: np.zeros(0, np.intp))

    def judged(self, rows: Floats) -> Floats:
        """What the criteria see of some nodes' values."""
        values = rows[..., self.columns]
        with np.errstate(all="ignore"):
            return values if self.baselines is None else (values - self.baselines) / self.baselines


@dataclass
class Rejection:
    row: int
    categories: str
    details: str


@dataclass
class RuleDiagnosis:
    results: Results
    applied: list[AppliedRule]
    rejections: list[Rejection]  # in the order of the report


class _Stored(dict[str, Any]):
    """What rules have stored, by their names. It notes which of them are read."""

    reads: set[str]

    def __getitem__(self, name: str) -> Any:
        self.reads.add(name)
        return super().__getitem__(name)

    def values(self) -> Any:
        return [self[name] for name in self]


def diagnose(results: Results, rules: list[DiagnosisRule], baseline: dict[str, Any]) -> RuleDiagnosis:
    stored = _Stored()
    undecided: dict[str, NDArray[np.bool_]] = {}
    applied = []
    rejected = np.zeros(len(results.nodes), bool)
    for rule in rules:
        metrics = results.select(rule)
        columns = np.array([results.column[metric] for metric in metrics], np.intp)
        step = AppliedRule(rule=rule, metrics=metrics, columns=columns)
        applied.append(step)
        if rule.function != "multi_rules" and not (metrics and _rejects_for_absence(rule)):
            results.require_selection(rule, metrics)
        if rule.criteria is None:
            stored[rule.name] = {metric: results.values[:, results.column[metric]] for metric in metrics}
            continue
        with rule.at_its_line():
            if rule.function == "multi_rules":
                stored.reads = step.reads
                step.counts = np.broadcast_to(rule.criteria(stored), rejected.shape).astype(np.intp)
                undecided[rule.name] = rule.criteria.undecided(stored)
            else:
                _judge_metrics(step, rule.criteria, results, baseline)
        if rule.store:
            stored[rule.name] = step.counts
        else:
            rejected |= step.counts > 0
    selected = sorted({metric for step in applied for metric in step.metrics})
    results.incomplete |= results.warn_of_gaps(selected, ~rejected, "is accepted with")
    results.incomplete |= results.warn_of(
        f"{results.nodes[row]} passes the rule {name} only because it compares NaN, from 0/0 or a missing value"
        for name, where in undecided.items()
        for row in np.flatnonzero(where & ~rejected & ~results.empty)
    )
    _account_for_unread(applied, results, ~rejected)
    rejections = [_explain(row, results, applied) for row in np.flatnonzero(rejected).tolist()]
    rejections.sort(key=lambda rejection: (rejection.categories, rejection.details), reverse=True)
    return RuleDiagnosis(results, applied, rejections)


def _account_for_unread(applied: list[AppliedRule], results: Results, accepted: NDArray[np.bool_]) -> None:
    """A stored rule decides nothing unless a rule that rejects reads it, at first hand or through others."""
    deciding: set[str] = set()
    for step in reversed(applied):
        rule = step.rule
        looks_at_data = rule.function != "multi_rules" or step.reads
        if looks_at_data and (not rule.store or rule.name in deciding):
            deciding |= {rule.name, *step.reads}
    results.can_reject = bool(deciding)
    results.incomplete |= results.warn_of(
        f"{results.nodes[row]} is accepted against the rule {step.rule.name}, which is stored and never read"
        for step in applied
        if step.rule.criteria and step.rule.name not in deciding
        for row in np.flatnonzero(accepted & (step.counts > 0))
    )


def _rejects_for_absence(rule: DiagnosisRule) -> bool:
    """Then a pattern that selects nothing passes no node."""
    return rule.function == "failure_check" and not rule.store


def _judge_metrics(step: AppliedRule, criteria: Criteria, results: Results, baseline: dict[str, Any]) -> None:
    rule = step.rule
    nodes = len(results.nodes)
    if rule.function == "variance":
        step.baselines = _baselines(step.metrics, results, baseline)
    if rule.function == "failure_check":
        step.unmatched = [pattern for pattern in rule.patterns if not matches(pattern, step.metrics)]
    step.violations = np.empty((nodes, len(step.metrics)), bool)
    step.counts = np.full(nodes, len(step.unmatched))
    height = 1 + _BLOCK // (1 + len(step.metrics))
    for first in range(0, nodes, height):
        rows = slice(first, first + height)
        judged = step.judged(results.values[rows])
        missing = np.isnan(judged)
        violated = criteria(judged) & ~missing
        counted = violated | missing if rule.function == "failure_check" else violated
        step.violations[rows] = violated
        step.counts[rows] += counted.sum(axis=1)


def _baselines(metrics: list[str], results: Results, baseline: dict[str, Any]) -> Floats:
    """Each metric that some node has measured needs one that can be divided by."""
    baselines = np.array([baseline_of(metric, baseline) for metric in metrics])
    for index in np.flatnonzero(~np.isfinite(baselines) | (baselines == 0)):
        metric = metrics[index]
        if len(results.samples([metric])):
            state = "a baseline of 0" if baselines[index] == 0 else "no number in the baseline"
            hint = "" if baseline else ". Pass one with --baseline-file"
            raise InputError(f"{metric} has {state}{hint}")
    return baselines


def _explain(row: int, results: Results, applied: list[AppliedRule]) -> Rejection:
    details: list[str] = []
    categories: set[str] = set()
    for step in applied:
        rule = step.rule
        if rule.criteria is None:
            continue
        if rule.function == "multi_rules":
            if step.counts[row]:
                details.append(f"{rule.name}:{rule.criteria.text}")
                categories.add(rule.category)
            continue
        values = results.values[row, step.columns]
        missing = [step.metrics[index] for index in np.flatnonzero(np.isnan(values))]
        violated = np.flatnonzero(step.violations[row]).tolist()
        details += [f"{name}_miss" for name in step.unmatched + missing]
        details += [_violation(step, rule.criteria, index, values[index]) for index in violated]
        if missing:
            categories.add(_MISSING)
        if step.unmatched or (violated and not rule.store):
            categories.add(rule.category)
        if rule.function == "failure_check":
            details = list(set(details))
    return Rejection(row, ",".join(sorted(filter(None, categories))), ",".join(sorted(details)))


def _violation(step: AppliedRule, criteria: Criteria, index: int, value: float) -> str:
    figures = f"VAL: {value:.4f}"
    if step.baselines is not None:
        base = step.baselines[index]
        figures = f"B/L: {base:.4f} {figures} VAR: {(value - base) / base * 100:.2f}%"
    return f"{step.metrics[index]}({figures} Rule:{criteria.text})"
