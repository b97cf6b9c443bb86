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
class Applied:
    """One rule, applied to the fleet."""

    rule: DiagnosisRule
    metrics: list[str]
    columns: NDArray[np.intp]
    baselines: Floats | None = None  # for a variance rule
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
    applied: list[Applied]
    rejections: list[Rejection]  # in the order of the report


def diagnose(results: Results, rules: list[DiagnosisRule], baseline: dict[str, Any]) -> RuleDiagnosis:
    stored: dict[str, Any] = {}
    undecided: dict[str, NDArray[np.bool_]] = {}
    applied, rejected = [], np.zeros(len(results.nodes), bool)
    for rule in rules:
        metrics = results.select(rule)
        step = Applied(rule=rule, metrics=metrics, columns=np.array([results.column[m] for m in metrics], np.intp))
        applied.append(step)
        if rule.criteria is None:
            stored[rule.name] = {metric: results.values[:, results.column[metric]] for metric in metrics}
            continue
        with rule.at_its_line():
            if rule.function == "multi_rules":
                step.counts = np.broadcast_to(rule.criteria(stored), rejected.shape).astype(np.intp)
                undecided[rule.name] = rule.criteria.undecided(stored)
            else:
                _judge_metrics(step, rule.criteria, results, baseline)
        if rule.store:
            stored[rule.name] = step.counts
        else:
            rejected |= step.counts > 0
    selected = sorted({metric for step in applied for metric in step.metrics})
    results.warn_of_gaps(selected, ~rejected, "is accepted with")
    results.warn_of(
        f"{results.nodes[row]} passes the rule {name} only because it compares NaN, from 0/0 or a missing value"
        for name, where in undecided.items()
        for row in np.flatnonzero(where & ~rejected & ~results.empty)
    )
    rejections = [_explain(row, results, applied) for row in np.flatnonzero(rejected).tolist()]
    rejections.sort(key=lambda rejection: (rejection.categories, rejection.details), reverse=True)
    return RuleDiagnosis(results, applied, rejections)


def _judge_metrics(step: Applied, criteria: Criteria, results: Results, baseline: dict[str, Any]) -> None:
    rule, nodes = step.rule, len(results.nodes)
    if rule.function == "variance":
        step.baselines = np.array([baseline_of(metric, baseline) for metric in step.metrics])
        for index in np.flatnonzero(~np.isfinite(step.baselines) | (step.baselines == 0)):
            if len(results.samples([metric := step.metrics[index]])):
                state = "a baseline of 0" if step.baselines[index] == 0 else "no number in the baseline"
                raise InputError(f"{metric} has {state}" + ("" if baseline else ". Pass one with --baseline-file"))
    if rule.function == "failure_check":
        step.unmatched = [pattern for pattern in rule.patterns if not matches(pattern, step.metrics)]
    step.violations, step.counts = np.empty((nodes, len(step.metrics)), bool), np.full(nodes, len(step.unmatched))
    height = 1 + _BLOCK // (1 + len(step.metrics))
    for rows in (slice(first, first + height) for first in range(0, nodes, height)):
        judged = step.judged(results.values[rows])
        missing = np.isnan(judged)
        step.violations[rows] = violated = criteria(judged) & ~missing
        step.counts[rows] += (violated | missing if rule.function == "failure_check" else violated).sum(axis=1)


def _explain(row: int, results: Results, applied: list[Applied]) -> Rejection:
    details, categories = list[str](), set[str]()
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
        missing, violated = np.flatnonzero(np.isnan(values)), np.flatnonzero(step.violations[row])
        details += [f"{name}_miss" for name in [*step.unmatched, *(step.metrics[index] for index in missing)]]
        for index in violated:
            figures = f"VAL: {values[index]:.4f}"
            if step.baselines is not None:
                base = step.baselines[index]
                figures = f"B/L: {base:.4f} {figures} VAR: {(values[index] - base) / base * 100:.2f}%"
            details.append(f"{step.metrics[index]}({figures} Rule:{rule.criteria.text})")
        if len(missing):
            categories.add(_MISSING)
        if step.unmatched or (len(violated) and not rule.store):
            categories.add(rule.category)
        if rule.function == "failure_check":
            details = list(set(details))
    return Rejection(row, ",".join(sorted(filter(None, categories))), ",".join(sorted(details)))
