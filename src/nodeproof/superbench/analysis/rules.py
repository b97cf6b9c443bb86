"""Rule files, checked before any data is read."""

import difflib
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from nodeproof.errors import InputError, unknown_name
from nodeproof.superbench.analysis.criteria import Criteria
from nodeproof.superbench.config.document import ROOT, as_names, read_document
from nodeproof.superbench.time_limit import time_limit
from nodeproof.support.yaml_file import YamlDocument, as_mapping

_FUNCTIONS = ("variance", "value", "failure_check", "multi_rules")
_KEYS = ("categories", "metrics", "function", "criteria", "store", "statistics", "aggregate")
_STATISTICS = ("mean", "min", "max", "std", "count")


@dataclass(kw_only=True)
class Rule:
    name: str
    category: str
    patterns: list[str]
    document: YamlDocument
    warnings: list[str]

    def at_its_line(self) -> AbstractContextManager[None]:
        """A context in which errors name this rule and its line."""
        return self.document.at(ROOT, "rules", self.name, subject=f"rule {self.name}")


@dataclass(kw_only=True)
class DiagnosisRule(Rule):
    function: str | None
    criteria: Criteria | None  # None: the rule only stores its metrics' values
    store: bool


@dataclass(kw_only=True)
class SummaryRule(Rule):
    statistics: list[str]
    aggregate: bool | re.Pattern[str]


Kind = TypeVar("Kind", bound=Rule)


def read_diagnosis_rules(path: Path) -> list[DiagnosisRule]:
    return _read(path, _diagnosis_rule)


def read_summary_rules(path: Path) -> list[SummaryRule]:
    return _read(path, _summary_rule)


def _read(path: Path, build: Callable[[dict[str, Any], Rule], Kind]) -> list[Kind]:
    document = read_document(path)
    with document.at(ROOT, "rules"):
        if not (entries := as_mapping(document.content[ROOT].get("rules"), "rules")):
            raise InputError("has no rules under `superbench: rules:`")
    rules = []
    for name, entry in entries.items():
        with document.at(ROOT, "rules", name, subject=f"rule {name}"):
            fields = as_mapping(entry, "a rule")
            if not isinstance(category := fields.get("categories"), str):
                raise InputError("needs `categories`, a single name")
            patterns = as_names(fields.get("metrics"), "metrics")
            if "metrics" not in fields and fields.get("function") != "multi_rules":
                raise InputError("needs `metrics`")
            warnings = [f"rule {name}: {text}" for text in _likely_slips(fields)]
            common = Rule(name=name, category=category, patterns=patterns, document=document, warnings=warnings)
            rules.append(build(fields, common))
    return rules


def _likely_slips(fields: dict[str, Any]) -> Iterator[str]:
    """People keep notes under keys of their own, so only a near miss counts as a slip."""
    if not fields.get("metrics") and fields.get("function") != "multi_rules":
        yield "`metrics` is empty"
    absent = [key for key in _KEYS if key not in fields]
    for key in fields:
        if key not in _KEYS and (close := difflib.get_close_matches(key.lower(), absent, n=1, cutoff=0.75)):
            yield f"the key {key} is ignored. Did you mean {close[0]}?"


def _diagnosis_rule(fields: dict[str, Any], common: Rule) -> DiagnosisRule:
    if not isinstance(store := fields.get("store", False), bool):
        raise InputError("`store` must be true or false")
    if store and "criteria" not in fields:
        return DiagnosisRule(**vars(common), function=None, criteria=None, store=True)
    for key in ("function", "criteria"):
        if key not in fields:
            raise InputError(f"needs `{key}`")
    if (function := fields["function"]) not in _FUNCTIONS:
        raise InputError(unknown_name("function", function, _FUNCTIONS))
    criteria = Criteria(fields["criteria"])
    if function == "multi_rules":
        common.patterns = []
    else:
        criteria(np.zeros(1))  # a trial: it must take a number, and give true or false
    return DiagnosisRule(**vars(common), function=function, criteria=criteria, store=store)


def _summary_rule(fields: dict[str, Any], common: Rule) -> SummaryRule:
    if not (statistics := as_names(fields.get("statistics"), "statistics")):
        raise InputError("needs `statistics`")
    for name in statistics:
        if name not in _STATISTICS and not re.fullmatch(r"p(0?[1-9]|[1-9][0-9])", name):
            raise InputError(f"unknown statistic {name!r}. Choose from: {', '.join(_STATISTICS)}, p1 to p99")
    aggregate = fields.get("aggregate") or False
    if isinstance(aggregate, str):
        aggregate = compiled(aggregate)
    if not isinstance(aggregate, bool) and not getattr(aggregate, "groups", 0):
        raise InputError("`aggregate` must be true, false or a regular expression with a group")
    return SummaryRule(**vars(common), statistics=statistics, aggregate=aggregate)


def compiled(pattern: str) -> re.Pattern[str]:
    try:
        with time_limit(f"the pattern {pattern}"):
            return re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise InputError(f"{pattern!r} is no regular expression: {error}") from error
