"""Files and folders of results as a fleet table."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from nodeproof.ingest.history import latest, real_runs
from nodeproof.ingest.inputs import Wanted, read_inputs
from nodeproof.ingest.json_stream import Damage
from nodeproof.ingest.own_records import SavedRun
from nodeproof.ingest.readers import NODE_NOTES, SAVED_RUNS, SUPERBENCH_SUMMARY
from nodeproof.ingest.runs import Row, build_table, row_of
from nodeproof.ingest.superbench.rows import rows_of
from nodeproof.ingest.superbench.summary import Summary
from nodeproof.records.links import LINKS, NodeNotes
from nodeproof.records.results import Finding
from nodeproof.records.run import Run
from nodeproof.records.table import Column, FleetTable, Node, Rows

_RESULTS = Wanted((SAVED_RUNS, NODE_NOTES, SUPERBENCH_SUMMARY), "holds neither nodeproof runs nor SuperBench results")
_MAX_NAMED_LOSSES = 20
# A row keeps too little of its run to be judged later, so each run goes through this as it is read.
Judge = Callable[[Run], Run]


def read_table(paths: Sequence[Path], judge: Judge, *, traces: bool = False) -> FleetTable:
    """One row for each node, with its latest result of each check. `traces` keeps telemetry for a report."""
    layout: Rows[Column] = Rows()
    return _read(paths, judge, layout, traces).latest_table()


def read_series(paths: Sequence[Path], judge: Judge) -> list[FleetTable]:
    """Tables with the same columns, oldest first: one for each path, or for each run of the nodes in a lone path."""
    layout: Rows[Column] = Rows()
    readings = [_read([path], judge, layout, traces=False) for path in paths]
    layout.check_size(sum(len(history) for reading in readings for history in reading.histories.values()))
    if len(readings) > 1:
        return [reading.latest_table() for reading in readings]
    return [*readings[0].earlier_tables(), readings[0].latest_table()]


class _NodeHistories:
    """All that was read, by node."""

    def __init__(self, layout: Rows[Column]) -> None:
        self.layout = layout
        self.histories: dict[str, list[Row]] = defaultdict(list)
        self.findings: dict[str, list[Finding]] = defaultdict(list)  # that belong to no run of the node
        self.losses: list[Finding] = []  # that name no node

    def add_rows(self, rows: list[Row]) -> None:
        for row in rows:
            self.histories[row.node.name].append(row)
        self.layout.check_size(len(self.histories))

    def add_damage(self, damage: Damage) -> None:
        loss = Finding.not_tested("lost-input", f"{damage}.", "Mend the file, or run the node again.")
        if damage.node is None:
            self.losses.append(loss)
        else:
            self.findings[damage.node].append(loss)

    def latest_table(self) -> FleetTable:
        columns = list(self.layout.index)
        rows = {name: latest(history, columns) for name, history in self.histories.items()}
        for name, findings in self.findings.items():
            if name not in rows:
                rows[name] = _row_without_run(name, findings)
            rows[name].node.findings.extend(findings)
        losses = self.losses[:_MAX_NAMED_LOSSES]
        if unnamed := len(self.losses) - len(losses):
            losses.append(replace(losses[0], message=f"{unnamed:,} more lines or files could not be read."))
        return replace(build_table(list(rows.values()), columns), findings=losses)

    def earlier_tables(self) -> list[FleetTable]:
        """Each node's first run, then each one's second, and so on, without any node's last."""
        columns = list(self.layout.index)
        earlier = [real_runs(history)[:-1] for history in self.histories.values()]
        steps = range(max(map(len, earlier), default=0))
        return [build_table([runs[step] for runs in earlier if step < len(runs)], columns) for step in steps]


def _row_without_run(name: str, findings: list[Finding]) -> Row:
    """The judge says of a node with no status that it reported nothing. A fleet's notes may already say why."""
    is_explained = any(finding.untested and finding.code != "lost-input" for finding in findings)
    statuses = {LINKS: "error"} if is_explained else {}
    return Row(Node(name=name, statuses=statuses), np.empty(0, np.int32), np.empty(0, np.float32))


def _read(paths: Sequence[Path], judge: Judge, layout: Rows[Column], traces: bool) -> _NodeHistories:
    nodes = _NodeHistories(layout)
    for record in read_inputs(paths, _RESULTS):
        match record:
            case SavedRun():
                row = row_of(judge(record.run), layout, traces=traces)
                row.node.source = record.source
                nodes.add_rows([row])
            case Summary():
                nodes.add_rows(rows_of(record, layout))
            case NodeNotes():
                nodes.findings[record.node] += record.findings
            case Damage():
                nodes.add_damage(record)
    for history in nodes.histories.values():
        history.sort(key=lambda row: row.node.started)
    return nodes
