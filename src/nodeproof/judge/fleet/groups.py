"""Sort nodes into groups whose members should perform alike."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from nodeproof.judge.fleet.blocks import Block
from nodeproof.judge.fleet.generations import MAX_FAULTY_SHARE, generations_of
from nodeproof.records.results import Finding
from nodeproof.records.table import FleetTable, Indices, Node

_MIN_NODES_OF_A_SIZE = 3  # fewer nodes with half the usual GPUs may have lost the others


@dataclass
class NodeGroup:
    name: str
    rows: Indices
    gpus: int  # that each of its nodes should have
    doubt: Finding | None = None  # why its nodes may be faulty ones, and not another kind
    reference_rows: Indices = field(default_factory=lambda: np.empty(0, np.intp))  # limits are learnt from these


def group_nodes(table: FleetTable, blocks: list[Block]) -> list[NodeGroup]:
    """The largest group comes first."""
    by_hardware: dict[tuple[str, str, bool], list[int]] = defaultdict(list)
    for row, node in enumerate(table.nodes):
        by_hardware[node.hardware, node.suite, node.simulated].append(row)
    groups = [group for rows in by_hardware.values() for group in _split(table, blocks, rows)]
    groups.sort(key=lambda group: -len(group.rows))
    _number_namesakes(groups)
    for group in groups:
        is_real = np.array([not table.nodes[row].injected for row in group.rows])
        group.reference_rows = group.rows[is_real] if is_real.any() else group.rows
    return groups


def _split(table: FleetTable, blocks: list[Block], members: list[int]) -> list[NodeGroup]:
    """Nodes that name the same hardware, by their number of GPUs and, where a name is missing, by their speeds."""
    first = table.nodes[members[0]]
    groups = []
    for gpus, rows in _by_gpu_count(table.nodes, members).items():
        name = _name(first, gpus)
        if first.gpu_model and first.cpu_model:
            groups.append(NodeGroup(name, np.array(rows), gpus))
        else:
            generations = generations_of(table, blocks, np.array(rows), gpus)
            groups += [NodeGroup(name, each.rows, gpus, each.doubt) for each in generations]
    return groups


def _name(node: Node, gpus: int) -> str:
    cards = f"{gpus} x {node.gpu_model or 'unnamed GPU'}" if gpus else node.gpu_model
    name = ", ".join(filter(None, [cards, node.cpu_model])) or "unnamed hardware"
    return f"{name} (simulated)" if node.simulated else name


def _number_namesakes(groups: list[NodeGroup]) -> None:
    uses = Counter(group.name for group in groups)
    seen: Counter[str] = Counter()
    for group in groups:
        if uses[group.name] > 1:
            seen[group.name] += 1
            group.name += f", kind {seen[group.name]}"


def _by_gpu_count(nodes: list[Node], rows: list[int]) -> dict[int, list[int]]:
    """By the number of GPUs that each node should have: the next that machines of this fleet were built with."""
    sizes = _built_sizes(Counter(nodes[row].gpus for row in rows))
    members = defaultdict(list)
    for row in rows:
        size = min((size for size in sizes if size >= nodes[row].gpus), default=max(sizes))
        members[size].append(row)
    return members


def _built_sizes(nodes_with: Counter[int]) -> set[int]:
    """Machines are built with a power of two of GPUs. A node with another count, or a rare one, has lost some."""
    commonest = max(nodes_with, key=lambda gpus: (nodes_with[gpus], gpus))
    most_faulty = max(1, MAX_FAULTY_SHARE * nodes_with.total())

    def is_built(gpus: int) -> bool:
        too_many_for_faults = nodes_with[gpus] > most_faulty
        if gpus.bit_count() == 1:
            return too_many_for_faults or nodes_with[gpus] >= _MIN_NODES_OF_A_SIZE or gpus > commonest
        return gpus > 0 and too_many_for_faults and gpus + 1 not in nodes_with

    sizes = set(filter(is_built, nodes_with))
    largest = max(nodes_with)
    if not sizes or largest.bit_count() == 1:
        sizes.add(largest)
    return sizes
