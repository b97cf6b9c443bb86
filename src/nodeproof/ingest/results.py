"""Files and folders of results as a fleet table."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from nodeproof.errors import InputError
from nodeproof.ingest.history import latest, real_runs
from nodeproof.ingest.json_stream import MAX_DAMAGED, Damage, documents, refuse_deep
from nodeproof.ingest.runs import Row, build_table, row_of
from nodeproof.ingest.superbench.rows import rows_of
from nodeproof.ingest.superbench.summary import SummaryBuilder
from nodeproof.records.results import Finding
from nodeproof.records.run import RUN_FORMAT, Run, run_from
from nodeproof.records.table import Column, FleetTable, Node, Rows

_SUFFIXES = (".json", ".jsonl", ".ndjson")
# SuperBench keeps these beside its summary, which holds the same results.
_DETAILS = ("monitor.jsonl", "sys_info.json")
_FOREIGN = "holds neither nodeproof runs nor SuperBench results"
_NAMED_LOSSES = 20
# A row keeps too little of its run to be judged later, so each run goes through this as it is read.
Judge = Callable[[Run], Run]


def read_table(paths: Sequence[Path], judge: Judge, *, traces: bool = False) -> FleetTable:
    """One row for each node, with its latest result of each check. `traces` keeps telemetry for a report."""
    layout: Rows[Column] = Rows()
    reading = _Reading(paths, judge, layout, traces)
    return reading.table(list(layout.index))


def read_series(paths: Sequence[Path], judge: Judge) -> list[FleetTable]:
    """Tables with the same columns, oldest first: one for each path, or for each run of the nodes in a lone path."""
    layout: Rows[Column] = Rows()
    readings = [_Reading([path], judge, layout, traces=False) for path in paths]
    columns = list(layout.index)
    layout.check_size(sum(reading.rows for reading in readings))
    if len(readings) > 1:
        return [reading.table(columns) for reading in readings]
    histories = [real_runs(rows) for rows in readings[0].histories.values()]
    steps = range(max(map(len, histories)) - 1)
    earlier = [build_table([rows[step] for rows in histories if step < len(rows) - 1], columns) for step in steps]
    return [*earlier, readings[0].table(columns)]


class _Reading:
    def __init__(self, paths: Sequence[Path], judge: Judge, layout: Rows[Column], traces: bool) -> None:
        self.judge = judge
        self.layout, self.traces, self.rows = layout, traces, 0
        self.histories: dict[str, list[Row]] = defaultdict(list)
        self.damage: list[Damage] = []
        seen = set()
        for path in paths:
            in_folder, found = path.is_dir(), False
            for file in self._files_in(path) if in_folder else [path]:
                repeated = (resolved := os.path.realpath(file)) in seen
                seen.add(resolved)
                found |= repeated or self._read(file, in_folder)
            if not found:
                raise self.damage[-1].error() if self.damage else InputError(_FOREIGN, path)
        for rows in self.histories.values():
            rows.sort(key=lambda row: row.node.started)

    def _files_in(self, folder: Path) -> Iterator[Path]:
        def unreadable(error: OSError) -> None:
            self.damage.append(Damage(Path(error.filename), None, f"cannot be read: {error.strerror}"))

        for parent, folders, names in os.walk(folder, onerror=unreadable):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            for name in sorted(names):
                plain, path = name.lower().removesuffix(".gz"), Path(parent, name)
                if plain.endswith(_SUFFIXES) and plain not in _DETAILS and name[0] != "." and not path.is_fifo():
                    yield path

    def _read(self, path: Path, in_folder: bool) -> bool:
        """Whether the file holds results. In a folder, other JSON is passed over and a damaged file is a loss."""
        summary, before, foreign = SummaryBuilder(path), self.rows, []
        try:
            for item in documents(path):
                if isinstance(item, Damage):
                    summary.damage.append(item)
                elif _is_run(item[1]):
                    self._add_run(path, *item, summary.damage)
                elif "kind" not in item[1] and "node" in item[1]:
                    summary.add(*item)
                else:
                    refuse_deep(item[1], path, item[0])
                    foreign.append(Damage(path, item[0], 'has no "node" name'))
                    if len(foreign) > MAX_DAMAGED:
                        foreign.append(Damage(path, item[0], "the rest of the file was not read"))
                        break
        except InputError as error:
            if not in_folder or not isinstance(error.__cause__, OSError | EOFError):
                raise
            summary.damage.append(Damage(path, None, error.cause))
        results = summary.finish()
        if any("/" in metric for metric in results.metrics) or (results.nodes and not results.metrics):
            for row in rows_of(results, path, self.layout):
                self._keep(row)
        elif results.nodes:
            foreign, results.damage = [Damage(path, None, _FOREIGN)], []

        if self.rows > before:
            self.damage += sorted(results.damage + foreign, key=lambda damage: damage.line or math.inf)
            return True
        lost = results.damage or ([] if foreign else [Damage(path, None, "is empty")])
        if not in_folder:
            first = lost[0] if lost and not foreign else Damage(path, None, _FOREIGN)
            raise (
                replace(first, cause=f"{first.cause}, so the file {_FOREIGN}").error() if first.line else first.error()
            )
        self.damage += [damage for damage in lost if damage.cause != "is not a JSON object"][:1]
        return False

    def _add_run(self, path: Path, line: int, record: dict[str, Any], damage: list[Damage]) -> None:
        try:
            run = run_from(record)
        except msgspec.ValidationError as error:
            refuse_deep(record, path, line)
            name = record.get("node")
            damage.append(Damage(path, line, f"is not a valid run: {error}", name if isinstance(name, str) else None))
            return
        if not 1 <= run.format <= RUN_FORMAT:
            cause = f"has format {run.format}; this nodeproof reads 1 to {RUN_FORMAT}. Upgrade nodeproof"
            raise InputError(cause, path, line)
        row = row_of(self.judge(run), self.layout, traces=self.traces)
        row.node.source = str(path) if line == 1 else f"{path}, line {line}"
        self._keep(row)

    def _keep(self, row: Row) -> None:
        self.histories[row.node.name].append(row)
        self.rows += 1
        self.layout.check_size(len(self.histories))

    def table(self, columns: list[Column]) -> FleetTable:
        rows = {name: latest(history, columns) for name, history in self.histories.items()}
        losses = []
        for damage in self.damage:
            action = "Mend the file, or run the node again."
            loss = Finding(code="lost-input", severity="warn", message=f"{damage}.", action=action, untested=True)
            if damage.node is None:
                losses.append(loss)
                continue
            empty = Row(Node(name=damage.node), np.empty(0, np.int32), np.empty(0, np.float32))
            rows.setdefault(damage.node, empty).node.findings.append(loss)
        if len(losses) > _NAMED_LOSSES:
            more = f"{len(losses) - _NAMED_LOSSES:,} more lines or files could not be read."
            losses[_NAMED_LOSSES:] = [replace(losses[0], message=more)]
        return replace(build_table(list(rows.values()), columns), findings=losses)


def _is_run(record: dict[str, Any]) -> bool:
    return record.get("kind") == "run" or ("kind" not in record and "format" in record and "checks" in record)
