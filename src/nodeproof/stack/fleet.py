"""The kinds of machine in a fleet, from its saved runs."""

from pathlib import Path
from typing import NamedTuple

from nodeproof.errors import InputError
from nodeproof.ingest.inputs import Wanted, read_inputs
from nodeproof.ingest.json_stream import Damage
from nodeproof.ingest.own_records import SavedRun
from nodeproof.ingest.readers import NODE_NOTES, SAVED_RUNS
from nodeproof.stack.machines import Machine, machines_of

_RUNS = Wanted(
    (SAVED_RUNS, NODE_NOTES), "holds no saved run. Save some with `nodeproof check --out` or `nodeproof fleet --out`"
)


class _NodeState(NamedTuple):
    started: str
    machines: list[Machine]


def read_fleet(paths: list[Path]) -> tuple[dict[Machine, list[str]], list[str]]:
    """Each kind of machine with its nodes, and the nodes without a GPU. A node counts as its latest run shows it."""
    nodes_of: dict[Machine, list[str]] = {}
    without_gpu = []
    for node, state in sorted(_latest_states(paths).items()):
        for machine in state.machines:
            nodes_of.setdefault(machine, []).append(node)
        if not state.machines:
            without_gpu.append(node)
    if not nodes_of:
        raise InputError("no saved run describes a GPU", paths[0])
    return nodes_of, without_gpu


def _latest_states(paths: list[Path]) -> dict[str, _NodeState]:
    latest: dict[str, _NodeState] = {}
    for record in read_inputs(paths, _RUNS):
        if isinstance(record, Damage):  # the lost node may be the one on which the software fails
            raise record.error()
        if isinstance(record, SavedRun):
            run = record.run
            if run.node not in latest or run.started >= latest[run.node].started:
                latest[run.node] = _NodeState(run.started, machines_of(run.inventory))
    return latest
