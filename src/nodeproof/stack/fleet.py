"""The kinds of machine in a fleet, from its saved runs."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from nodeproof.errors import InputError
from nodeproof.records.run import Run, load_run
from nodeproof.stack.machines import Machine, machines_of
from nodeproof.support.files import MIB, read_text


@dataclass
class _Header:
    kind: str | None = None


def _is_run(path: Path) -> bool:
    """A folder of results also holds evidence and other files. A damaged one is left for load_run to name."""
    try:
        return msgspec.json.decode(read_text(path, 256 * MIB), type=_Header).kind == "run"
    except msgspec.ValidationError:
        return False
    except (msgspec.DecodeError, RecursionError):
        return True


def _runs(path: Path) -> Iterator[Run]:
    if not path.is_dir():
        yield load_run(path)
        return
    files = [file for file in sorted(path.rglob("*.json*")) if file.name.endswith((".json", ".json.gz"))]
    runs = (load_run(file) for file in files if file.is_file() and _is_run(file))
    if (first := next(runs, None)) is None:
        raise InputError("holds no saved run. Save some with `nodeproof check --out` or `nodeproof fleet --out`", path)
    yield first
    yield from runs


def read_fleet(paths: list[Path]) -> tuple[dict[Machine, list[str]], list[str]]:
    """Each kind of machine with its nodes, and the nodes without a GPU. A node counts as its latest run shows it."""
    latest: dict[str, tuple[str, list[Machine]]] = {}
    for run in (run for path in paths for run in _runs(path)):
        if run.node not in latest or run.started >= latest[run.node][0]:
            latest[run.node] = (run.started, machines_of(run.inventory))
    nodes: dict[Machine, list[str]] = {}
    for node, (_, machines) in sorted(latest.items()):
        for machine in machines:
            nodes.setdefault(machine, []).append(node)
    if not nodes:
        raise InputError("no saved run describes a GPU", paths[0])
    return nodes, sorted(node for node, (_, machines) in latest.items() if not machines)
