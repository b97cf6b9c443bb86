"""Wrong answers that a node's own runs do not hold: a card's from another node, and those in SuperBench's summaries."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from nodeproof.ingest.superbench.return_codes import WRONG_ANSWER
from nodeproof.records.results import Finding
from nodeproof.records.table import FleetTable, Node


def add_wrong_answers(nodes: Sequence[Node], found: Iterable[tuple[str, Finding]]) -> list[Node]:
    """`found` names each one's node. A GPU gets no second finding of the same code."""
    by_name = {node.name: node for node in nodes}
    for name, finding in found:
        node = by_name.get(name)
        if node and not any(each.wrong_answer and _place(each) == _place(finding) for each in node.findings):
            by_name[name] = replace(node, findings=[*node.findings, finding])
    return list(by_name.values())


def of_moved_cards(earlier: Iterable[Node], present: Sequence[Node]) -> Iterator[tuple[str, Finding]]:
    """A card takes its wrong answers along to another node."""
    holders = defaultdict[str, list[tuple[str, int]]](list)
    for node in present:
        for card, gpu in node.cards:
            holders[card].append((node.name, gpu))
    for old in earlier:
        if old.is_rehearsal:
            continue
        for finding in (finding for finding in old.findings if finding.wrong_answer):
            places = holders[old.identity.get(f"GPU {finding.gpu}", "")]
            if len(places) == 1 and places[0][0] != old.name:  # a serial that several show names no card
                name, gpu = places[0]
                message = f"This card was in {old.name} ({old.source}): {finding.message}"
                yield name, replace(finding, gpu=gpu, message=message)


def of_earlier_summary(table: FleetTable) -> Iterator[tuple[str, Finding]]:
    """A summary names no card, so nothing in a later one can clear these."""
    codes = [index for index, column in enumerate(table.columns) if column.role == "return-code"]
    for row, position in np.argwhere(table.values[:, codes] == WRONG_ANSWER).tolist():
        node, column = table.nodes[row], table.columns[codes[position]]
        message = (
            f"In earlier results ({node.source}), {column.check} gave an invalid result (return code {WRONG_ANSWER}). "
            "No later run clears a wrong answer."
        )
        action = "Replace the part that the benchmark's log names. Then move those results away."
        yield node.name, Finding("wrong-answer", "fail", message, action, gpu=column.gpu, wrong_answer=True)


def _place(finding: Finding) -> tuple[str, int | None]:
    return finding.code, finding.gpu
