"""Which of the nodes that Ray remembers belong to the fleet."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

Record = dict[str, Any]  # an entry of ray.nodes()
_UNEXPECTED_DEATH = 2  # of Ray's reasons; an autoscaler's removal of an idle node is no fault
_NOTICE_SECONDS = 60.0  # Ray may take this long to notice a death, and a replacement may join before it does


class Lifetime(NamedTuple):
    joined: float  # in seconds
    died: float


def nodes_by_name(records: list[Record], lifetimes: Mapping[str, Lifetime]) -> dict[str, Record]:
    """The living nodes, and the dead whose place none has taken. Namesakes get a part of their IDs.

    `lifetimes` are by node ID.
    """
    alive = [record for record in records if record["Alive"]]
    died = [record for record in records if not record["Alive"] and record.get("DeathReason") == _UNEXPECTED_DEATH]
    names = Counter(record["NodeManagerHostname"] for record in alive)
    nodes = {}
    for record in alive + _not_replaced(died, alive, lifetimes):
        name = record["NodeManagerHostname"]
        if names[name] > 1:
            name += f"-{record['NodeID'][:8]}"
        nodes[name] = record
    return nodes


def _not_replaced(died: list[Record], alive: list[Record], lifetimes: Mapping[str, Lifetime]) -> list[Record]:
    """A host comes back under its own name, and a pod under a new one. Each newcomer stands for one dead node."""
    living_names = {record["NodeManagerHostname"] for record in alive}
    last_deaths = {record["NodeManagerHostname"]: record for record in _in_order_of_joining(died, lifetimes)}
    gone = [record for name, record in last_deaths.items() if name not in living_names]
    # A replacement may have died and been replaced in its turn.
    newcomers = [record for record in alive if record["NodeManagerHostname"] not in last_deaths] + gone
    newcomers = _in_order_of_joining(newcomers, lifetimes)
    missing = []
    for dead in gone:
        successor = next((record for record in newcomers if _replaces(record, dead, lifetimes)), None)
        if successor is None:
            missing.append(dead)
        else:
            newcomers.remove(successor)
    return missing


def _in_order_of_joining(records: list[Record], lifetimes: Mapping[str, Lifetime]) -> list[Record]:
    return sorted(records, key=lambda record: lifetimes.get(record["NodeID"], Lifetime(0, 0)).joined)


def _replaces(newcomer: Record, dead: Record, lifetimes: Mapping[str, Lifetime]) -> bool:
    new = lifetimes.get(newcomer["NodeID"])
    old = lifetimes.get(dead["NodeID"])
    if new is None or old is None or _kind(newcomer) != _kind(dead):
        return False
    started_together = new.joined < old.joined + _NOTICE_SECONDS
    return new.joined > old.died - (0 if started_together else _NOTICE_SECONDS)


def _kind(record: Record) -> tuple[str | None, ...]:
    """Ray forgets a dead node's resources, and keeps its labels."""
    labels = record.get("Labels") or {}
    return labels.get("ray.io/node-group"), labels.get("ray.io/accelerator-type")
