"""Statistics of a fleet's metrics, by category."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from nodeproof.superbench.analysis import pages, workbook
from nodeproof.superbench.analysis.data import Floats, Results, rounded
from nodeproof.superbench.analysis.rules import SummaryRule
from nodeproof.support import writing

Summary = dict[str, list[tuple[str, str, float | str]]]  # metric, statistic and value, by category


def summarise(results: Results, rules: list[SummaryRule], places: int) -> Summary:
    summary: Summary = {}
    selected = set[str]()
    for rule in rules:
        if rule.category in summary:
            results.warnings.append(f"rule {rule.name} replaces an earlier rule of the category {rule.category}")
        pools = results.pools(rule)
        summary[rule.category] = [] if pools else [("", name, "") for name in rule.statistics]
        for metric in sorted(pools):
            selected.update(pools[metric])
            samples = results.samples(pools[metric])
            ordered = np.sort(samples)
            with np.errstate(all="ignore"):
                summary[rule.category] += [
                    (metric, name, rounded(_statistic(name, samples, ordered), places)) for name in rule.statistics
                ]
    results.warn_of_gaps(sorted(selected), ~results.empty, "has")
    if not selected:  # the page itself shows that a single rule has nothing
        results.idle_rules += [rule.name for rule in rules]
    return summary


def _statistic(name: str, samples: Floats, ordered: Floats) -> float:
    if name == "count":
        return float(len(samples))
    if len(samples) < (2 if name == "std" else 1):
        return math.nan
    if name == "mean":
        return float(samples.mean())
    if name == "std":
        return float(samples.std(ddof=1))
    if name == "min":
        return float(ordered[0])
    if name == "max":
        return float(ordered[-1])
    return _percentile(ordered, int(name.removeprefix("p")))


def _percentile(ordered: Floats, percent: int) -> float:
    """np.percentile to the last bit, without its cost for each of thousands of calls."""
    below, share = divmod((len(ordered) - 1) * (percent / 100), 1)
    low = float(ordered[int(below)])
    high = float(ordered[min(int(below) + 1, len(ordered) - 1)])
    return low + (high - low) * share if share < 0.5 else high - (high - low) * (1 - share)


def write_summary(summary: Summary, results: Results, folder: Path, format: str) -> Path:
    path = folder / f"results-summary.{pages.SUFFIXES[format]}"
    if format == "excel":
        rows = (workbook.cells([category, *row]) for category, rows in summary.items() for row in rows)
        with writing.replacing_own(path, pages.REPORT) as file:
            workbook.write_workbook(file, {"Raw Data": pages.raw_sheet(results), "Summary": rows})
    else:
        pages.write_lines(path, _page(summary, format))
    return path


def _page(summary: Summary, format: str) -> Iterator[str]:
    for category, rows in summary.items():
        yield pages.heading(category, format)
        yield from pages.table(["metric", "statistics", "values"], rows, format)
        if format == "md":
            yield "\n"
