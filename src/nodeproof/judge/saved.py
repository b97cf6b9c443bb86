"""Saved results as a fleet table, with each run judged again by today's rules."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, compress
from pathlib import Path

import numpy as np

from nodeproof.errors import InputError
from nodeproof.ingest.json_stream import Damage
from nodeproof.ingest.results import SavedResults, read_results
from nodeproof.ingest.runs import Row, build_table
from nodeproof.judge.history import latest, real_runs
from nodeproof.judge.node import judge
from nodeproof.judge.wrong_answers import add_wrong_answers, of_earlier_summary, of_moved_cards
from nodeproof.records.links import LINKS
from nodeproof.records.results import Finding
from nodeproof.records.table import Column, FleetTable, Node, Rows

_MAX_NAMED_LOSSES = 20


def load_fleet(paths: Sequence[Path], *, traces: bool = False) -> FleetTable:
    """One row for each node, with its latest result of each check. `traces` keeps telemetry for a report."""
    layout: Rows[Column] = Rows()
    results = read_results(paths, judge, layout, traces=traces)
    columns = list(layout.index)
    rows = _latest_rows(results, columns)
    return _latest_table(results, paths, *_without_unused_columns(rows, columns))


def load_series(paths: Sequence[Path]) -> list[FleetTable]:
    """Tables with the same columns, oldest first: one for each path, or for each run of the nodes in a lone path."""
    layout: Rows[Column] = Rows()
    readings = [read_results([path], judge, layout) for path in paths]
    layout.check_size(sum(len(history) for results in readings for history in results.histories.values()))
    columns = list(layout.index)
    tables = [
        _latest_table(results, [path], _latest_rows(results, columns), columns)
        for results, path in zip(readings, paths, strict=True)
    ]
    return tables if len(tables) > 1 else [*_earlier_tables(readings[0], columns), *tables]


def _latest_rows(results: SavedResults, columns: list[Column]) -> dict[str, Row]:
    return {name: latest(history, columns) for name, history in results.histories.items()}


def _without_unused_columns(rows: dict[str, Row], columns: list[Column]) -> tuple[dict[str, Row], list[Column]]:
    """What only superseded runs measured would otherwise be missed on every node."""
    is_used = np.zeros(len(columns), bool)
    for row in rows.values():
        is_used[row.positions] = True
    if is_used.all():
        return rows, columns
    new_positions = np.cumsum(is_used, dtype=np.int32) - 1
    moved = {name: replace(row, positions=new_positions[row.positions]) for name, row in rows.items()}
    return moved, list(compress(columns, is_used))


def _latest_table(
    results: SavedResults, paths: Sequence[Path], rows: dict[str, Row], columns: list[Column]
) -> FleetTable:
    for notes in results.notes:
        node = rows.setdefault(notes.node, _row_without_run(notes.node)).node
        node.findings += notes.findings
        node.unconfirmed |= set(notes.unconfirmed)
        if notes.node not in results.histories and any(finding.untested for finding in notes.findings):
            node.statuses[LINKS] = "error"  # a node with no status is said to have reported nothing; the notes say why
    unnamed = []
    for damage in results.damage:
        if damage.node is None:
            unnamed.append(_loss(damage))
        else:
            rows.setdefault(damage.node, _row_without_run(damage.node)).node.findings.append(_loss(damage))
    losses = unnamed[:_MAX_NAMED_LOSSES]
    if more := len(unnamed) - len(losses):
        losses.append(replace(losses[0], message=f"{more:,} more lines or files could not be read."))
    table = build_table(list(rows.values()), columns)
    every_run = (row.node for history in results.histories.values() for row in history)
    wrong_answers = chain(of_moved_cards(every_run, table.nodes), _set_aside_wrong_answers(paths))
    return replace(table, nodes=add_wrong_answers(table.nodes, wrong_answers), findings=losses)


def _set_aside_wrong_answers(paths: Sequence[Path]) -> Iterator[tuple[str, Finding]]:
    """`sb run` renames the summary of an earlier run in its folder."""
    for folder in filter(os.path.isdir, paths):
        for summary in sorted(folder.rglob("results-summary.jsonl.bak*")):
            with suppress(InputError):  # an interrupted run leaves an empty one
                yield from of_earlier_summary(load_fleet([summary]))


def _earlier_tables(results: SavedResults, columns: list[Column]) -> list[FleetTable]:
    """Each node's first run, then each one's second, and so on, without any node's last."""
    earlier = [real_runs(history)[:-1] for history in results.histories.values()]
    steps = range(max(map(len, earlier), default=0))
    return [build_table([runs[step] for runs in earlier if step < len(runs)], columns) for step in steps]


def _loss(damage: Damage) -> Finding:
    return Finding.not_tested("lost-input", f"{damage}.", "Mend the file, or run the node again.")


def _row_without_run(name: str) -> Row:
    return Row(Node(name=name), np.empty(0, np.int32), np.empty(0, np.float32))
