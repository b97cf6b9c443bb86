"""Hand a fleet's folder to the judge: to find the nodes that should run again, and for the diagnosis at the end."""

from dataclasses import replace

from nodeproof.fleet.repeat import REPEATED
from nodeproof.fleet.store import Store
from nodeproof.ingest.runs import build_table, table_of
from nodeproof.judge.fleet.diagnose import diagnose
from nodeproof.judge.fleet_run import judge_fleet_run
from nodeproof.judge.node import judge
from nodeproof.judge.saved import load_fleet
from nodeproof.records.baseline import Baseline
from nodeproof.records.diagnosis import Assessment, NodeDiagnosis
from nodeproof.records.fleet_run import FleetRun
from nodeproof.records.run import Run
from nodeproof.records.table import FleetTable
from nodeproof.suite.registry import all_checks


def slow_checks(store: Store, baseline: Baseline | None) -> dict[str, set[str]]:
    """By node, the checks in which it looks slow beside the fleet, and which it has yet to run again."""
    return _unconfirmed(_table(store), store, baseline)


def conclude(run: FleetRun, store: Store, baseline: Baseline | None) -> Assessment:
    table = _table(store, traces=True)
    run = replace(run, unconfirmed=_unconfirmed(table, store, baseline))
    assessment, notes = judge_fleet_run(run, table, baseline)
    store.save_notes(notes)
    is_gap_noted = any(finding.untested for note in notes for finding in note.findings)
    if is_gap_noted or not run.interrupted:
        store.note_ending()
    return assessment


def _table(store: Store, traces: bool = False) -> FleetTable:
    if store.unsaved_runs:
        return table_of(_decisive(store.all_runs()))
    return load_fleet([store.runs], traces=traces) if any(store.runs.glob("*.json")) else build_table([], [])


def _decisive(runs: list[Run]) -> list[Run]:
    """Each node's last run that failed, or else its last."""
    by_node = {run.node: run for run in runs} | {run.node: run for run in runs if run.verdict == "fail"}
    return [judge(by_node[node]) for node in sorted(by_node)]


def _unconfirmed(table: FleetTable, store: Store, baseline: Baseline | None) -> dict[str, set[str]]:
    nodes = diagnose(table, baseline).diagnosis.nodes
    return {node.node: checks for node in nodes if (checks := _unrepeated(node, store))}


def _unrepeated(node: NodeDiagnosis, store: Store) -> set[str]:
    """A burn is its own confirmation, and too long to repeat. Injected slowness would not come again."""
    checks = all_checks()
    slow = {outlier.check for outlier in node.outliers if outlier.check in checks and not checks[outlier.check].soaks}
    if not slow or node.injected:
        return set()
    run = store.load(node.node)
    if run is None:
        return set()
    return slow - {result.name for result in run.checks if REPEATED.of(result) is not None}
