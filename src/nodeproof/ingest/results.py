"""Files and folders of results, sorted by node."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from nodeproof.ingest.inputs import Wanted, read_inputs
from nodeproof.ingest.json_stream import Damage
from nodeproof.ingest.own_records import SavedRun
from nodeproof.ingest.readers import NODE_NOTES, SAVED_RUNS, SUPERBENCH_SUMMARY
from nodeproof.ingest.runs import Row, row_of
from nodeproof.ingest.superbench.rows import rows_of
from nodeproof.ingest.superbench.summary import Summary
from nodeproof.records.links import NodeNotes
from nodeproof.records.run import Run
from nodeproof.records.table import Column, Rows

_RESULTS = Wanted((SAVED_RUNS, NODE_NOTES, SUPERBENCH_SUMMARY), "holds neither nodeproof runs nor SuperBench results")
_NEVER = datetime.min.replace(tzinfo=UTC)
# A row keeps too little of its run to be judged later, so each run goes through this as it is read.
Judge = Callable[[Run], Run]


@dataclass
class SavedResults:
    histories: dict[str, list[Row]] = field(default_factory=lambda: defaultdict(list))  # by node, oldest first
    notes: list[NodeNotes] = field(default_factory=list)
    damage: list[Damage] = field(default_factory=list)


def read_results(paths: Sequence[Path], judge: Judge, layout: Rows[Column], *, traces: bool = False) -> SavedResults:
    """`layout` gains the columns of the rows. `traces` keeps telemetry for a report."""
    results = SavedResults()

    def add(rows: list[Row]) -> None:
        for row in rows:
            results.histories[row.node.name].append(row)
        layout.check_size(len(results.histories))

    for record in read_inputs(paths, _RESULTS):
        match record:
            case SavedRun():
                row = row_of(judge(record.run), layout, traces=traces)
                row.node.source = record.source
                add([row])
            case Summary():
                add(rows_of(record, layout))
            case NodeNotes():
                results.notes.append(record)
            case Damage():
                results.damage.append(record)
    for history in results.histories.values():
        history.sort(key=lambda row: row.node.start_time or _NEVER)
    return results
