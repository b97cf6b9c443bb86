"""Saved results as a fleet table, with each run judged again by today's rules."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from nodeproof.ingest.json_stream import Damage
from nodeproof.ingest.results import SavedResults, read_results
from nodeproof.ingest.runs import Row, build_table
from nodeproof.judge.history import latest, real_runs
from nodeproof.judge.node import judge
from nodeproof.records.links import LINKS
from nodeproof.records.results import Finding
from nodeproof.records.table import Column, FleetTable, Node, Rows

_MAX_NAMED_LOSSES = 20


def load_fleet(paths: Sequence[Path], *, traces: bool = False) -> FleetTable:
    """One row for each node, with its latest result of each check. `traces` keeps telemetry for a report."""
    layout: Rows[Column] = Rows()
    results = read_results(paths, judge, layout, traces=traces)
    return _latest_table(results, list(layout.index))


def load_series(paths: Sequence[Path]) -> list[FleetTable]:
    """Tables with the same columns, oldest first: one for each path, or for each run of the nodes in a lone path."""
    layout: Rows[Column] = Rows()
    readings = [read_results([path], judge, layout) for path in paths]
    layout.check_size(sum(len(history) for results in readings for history in results.histories.values()))
    columns = list(layout.index)
    tables = [_latest_table(results, columns) for results in readings]
    return tables if len(tables) > 1 else [*_earlier_tables(readings[0], columns), *tables]


def _latest_table(results: SavedResults, columns: list[Column]) -> FleetTable:
    rows = {name: latest(history, columns) for name, history in results.histories.items()}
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
    return replace(build_table(list(rows.values()), columns), findings=losses)


def _earlier_tables(results: SavedResults, columns: list[Column]) -> list[FleetTable]:
    """Each node's first run, then each one's second, and so on, without any node's last."""
    earlier = [real_runs(history)[:-1] for history in results.histories.values()]
    steps = range(max(map(len, earlier), default=0))
    return [build_table([runs[step] for runs in earlier if step < len(runs)], columns) for step in steps]


def _loss(damage: Damage) -> Finding:
    return Finding.not_tested("lost-input", f"{damage}.", "Mend the file, or run the node again.")


def _row_without_run(name: str) -> Row:
    return Row(Node(name=name), np.empty(0, np.int32), np.empty(0, np.float32))
