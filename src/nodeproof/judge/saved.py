"""Saved results as a fleet table, with each run judged again by today's rules."""

from collections.abc import Sequence
from pathlib import Path

from nodeproof.ingest.results import read_series, read_table
from nodeproof.judge.node import judge
from nodeproof.records.table import FleetTable


def load_fleet(paths: Sequence[Path], *, traces: bool = False) -> FleetTable:
    """One row for each node. `traces` keeps telemetry for a report."""
    return read_table(paths, judge, traces=traces)


def load_series(paths: Sequence[Path]) -> list[FleetTable]:
    """Tables with the same columns, oldest first."""
    return read_series(paths, judge)
