"""The answer of `nodeproof stack`, as text and as a JSON document."""

import shutil
import sys
import textwrap
from collections import Counter
from dataclasses import asdict, dataclass, field
from itertools import groupby
from typing import Any

from nodeproof.catalog.cuda import cuda_tables
from nodeproof.stack.answer import Answer, Support
from nodeproof.stack.model import Containers, GpuCode, Origin, Stack
from nodeproof.stack.targets import Target
from nodeproof.support.text import printable

_HEADLINES = {"runs": "RUNS", "fails": "WILL NOT RUN", "unknown": "UNKNOWN"}
_WIDTH, _LABEL = 120, 10
_NODES_SHOWN = 6


@dataclass(frozen=True, kw_only=True)
class StackReport:
    stack: Stack
    answers: list[Answer]  # one for each machine
    supports: list[Support]
    without_gpu: list[str] = field(default_factory=list)  # nodes of a fleet

    @property
    def worst(self) -> Answer:
        return min(self.answers, key=lambda answer: ("fails", "unknown", "runs").index(answer.verdict))

    @property
    def oldest_driver(self) -> str | None:
        drivers = [support.oldest_driver for support in self.supports]
        return min(drivers, key=lambda driver: [int(part) for part in driver.split(".")], default=None)


def _libraries(stack: Stack) -> list[tuple[str, GpuCode, Containers]]:
    return [
        (name, code, held)
        for code in stack.code
        for name, held in (code.libraries or {code.name: code.containers}).items()
    ]


def _targets(containers: Containers) -> list[tuple[Target, int]]:
    counts: Counter[Target] = Counter()
    for targets, count in containers.items():
        counts.update(dict.fromkeys(targets, count))
    return sorted(counts.items(), key=lambda item: (item[0].ptx, item[0].number, item[0].suffix, item[0].isa or ()))


def stack_document(report: StackReport) -> dict[str, Any]:
    """The worst answer at the top, so that one machine and many have the same fields."""
    code = [
        {
            "name": name,
            "cuda": code.cuda and str(code.cuda),
            "containers": containers.total(),
            "targets": [
                {"target": str(target), "ptx_version": target.isa and str(target.isa), "containers": count}
                for target, count in _targets(containers)
            ],
        }
        for name, code, containers in _libraries(report.stack)
    ]
    return asdict(report.worst) | {
        "form": report.stack.form,
        "code": code,
        "oldest_driver": report.oldest_driver,
        "supported": [asdict(support) for support in report.supports],
        "matrix": [asdict(answer) for answer in report.answers],
        "nodes_without_gpu": report.without_gpu,
        "tables": cuda_tables().checked,
    }


def _section(label: str, items: list[str], *, wrap: bool = True) -> list[str]:
    rows, width = [], min(_WIDTH, shutil.get_terminal_size().columns) if sys.stdout.isatty() else _WIDTH
    for item in map(printable, items):
        pieces = textwrap.wrap(
            item, max(width - _LABEL, 20), subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
        )
        rows += pieces if wrap else [item]
    return [f"{label if i == 0 else '':<{_LABEL}}{row}" for i, row in enumerate(rows)]


def _place(origin: Origin | None) -> list[str]:
    if origin is None or not origin.text:
        return []
    name = "standard input" if origin.file == "-" else origin.file
    return [f"{name}{f', line {origin.line}' if origin.line else ''}: {origin.text}"]


def _fixes(answer: Answer) -> list[str]:
    none = ["None of the changes in the tables makes it run there."] if answer.verdict == "fails" else []
    return _section("Fix", answer.fix.splitlines() or none, wrap=False) + _section("Or", answer.other_fixes)


def _one(answer: Answer) -> list[str]:
    where = " with ".join(filter(None, [answer.gpu, answer.driver and f"driver {answer.driver}"]))
    cause = f" ({answer.cause})" if answer.verdict == "fails" else ""
    headline = f"{_HEADLINES[answer.verdict]}{f' on {where}' if where else ''}{cause}"
    why = answer.reasons if answer.verdict == "runs" else [answer.message, *answer.reasons]
    return [printable(headline), "", *_section("Line", _place(answer.origin)), *_section("Why", why), *_fixes(answer)]


def _table(rows: list[list[str]]) -> list[str]:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in cells]


def _nodes(names: list[str]) -> str:
    more = len(names) - _NODES_SHOWN
    return ", ".join(names[:_NODES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def _matrix(answers: list[Answer]) -> list[str]:
    def cell(answer: Answer | None) -> str:
        if answer is None:
            return "-"
        nodes = f" ({len(answer.nodes)} node{'s' * (len(answer.nodes) > 1)})" if answer.nodes else ""
        return (answer.cause if answer.verdict == "fails" else answer.verdict) + nodes

    drivers, gpus = list(dict.fromkeys(a.driver for a in answers)), list(dict.fromkeys(a.gpu for a in answers))
    by_machine = {(answer.gpu, answer.driver): answer for answer in answers}
    rows = [["GPU \\ driver", *(driver or "not given" for driver in drivers)]]
    rows += [[gpu or "not given", *(cell(by_machine.get((gpu, driver))) for driver in drivers)] for gpu in gpus]
    running = sum(answer.verdict == "runs" for answer in answers)
    lines = [f"Runs on {running} of {len(answers)} pair{'s' * (len(answers) > 1)} of GPU and driver", "", *_table(rows)]
    if nodes := [node for answer in answers if answer.verdict == "runs" for node in answer.nodes]:
        lines += ["", *_section("Runs on", [_nodes(nodes)])]
    for answer in (answer for answer in answers if answer.verdict != "runs"):
        lines += ["", printable(f"{answer.gpu or 'Any GPU'} with driver {answer.driver or 'not given'}")]
        lines += _section("Nodes", [_nodes(answer.nodes)] if answer.nodes else []) + _section(
            "Line", _place(answer.origin)
        )
        lines += _section("Why", [answer.message]) + _fixes(answer)
    return lines


def _supports(supports: list[Support]) -> list[str]:
    rows = []
    for (driver, branches), group in groupby(supports, key=lambda s: (s.oldest_driver, s.forward_branches)):
        older = f" (data-centre models also on {', '.join(f'R{branch}' for branch in branches)})" if branches else ""
        rows.append(f"driver {driver} or later{older}: " + "; ".join(f"{s.capability} ({s.examples})" for s in group))
    return rows


def stack_text(report: StackReport) -> str:
    single = len(report.answers) == 1 and not report.worst.nodes
    lines = _one(report.worst) if single else [*_matrix(report.answers), ""]
    lines += _section("No GPU", [_nodes(report.without_gpu)] if report.without_gpu else [])
    lines += _section("Assumed", list(dict.fromkeys(note for answer in report.answers for note in answer.assumptions)))
    for name, _, containers in _libraries(report.stack):
        total = containers.total()
        targets = [
            f"{target}{f' (PTX {target.isa})' if target.isa else ''}{f' in {count}' if count < total else ''}"
            for target, count in _targets(containers)
        ]
        lines += _section("Targets", [f"{name}, {total} container{'s' * (total > 1)}: {', '.join(targets)}"])
    return "\n".join([*lines, *_section("Supports", _supports(report.supports))]).rstrip()
