"""Sort nodes into groups whose members should perform alike."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from nodeproof.judge.fleet.blocks import Block
from nodeproof.judge.fleet.robust import as_share, median
from nodeproof.records.metrics import Area
from nodeproof.records.results import Finding
from nodeproof.records.table import FleetTable, Floats, Indices, Marks, Node

_SIGNATURE: tuple[Area, ...] = ("compute", "memory", "host-link", "peer-link", "adapter", "collective", "workload")
_STEP = 0.12  # in log speed: nodes this near in every area are of one kind
_LEAP = 0.33  # a new generation gains at least this much somewhere
_MAX_FAULTY = 0.25
_MAX_KINDS = 64
_SAMPLED_COLUMNS = 64


@dataclass
class NodeGroup:
    name: str
    rows: Indices
    gpus: int  # that each of its nodes should have
    doubt: Finding | None = None  # why its nodes may be faulty ones, and not another kind
    reference_rows: Indices = field(
        default_factory=lambda: np.empty(0, np.intp)
    )  # the rows that limits are learnt from


def group_nodes(table: FleetTable, blocks: list[Block]) -> list[NodeGroup]:
    named: dict[tuple[str, str, bool], list[int]] = defaultdict(list)
    for row, node in enumerate(table.nodes):
        named[node.hardware, node.suite, node.simulated].append(row)
    groups = []
    for members in named.values():
        first = table.nodes[members[0]]
        for gpus, rows in _by_gpu_count(table.nodes, members).items():
            group = NodeGroup(_name(first, gpus), np.array(rows), gpus)
            groups += [group] if first.gpu_model and first.cpu_model else _generations(table, blocks, group)
    groups.sort(key=lambda group: -len(group.rows))
    repeats, seen = Counter(group.name for group in groups), Counter[str]()
    for group in groups:
        real = np.array([not table.nodes[row].injected for row in group.rows])
        group.reference_rows = group.rows[real] if real.any() else group.rows
        if repeats[group.name] > 1:
            seen[group.name] += 1
            group.name += f", kind {seen[group.name]}"
    return groups


def _name(node: Node, gpus: int) -> str:
    cards = f"{gpus} x {node.gpu_model or 'unnamed GPU'}" if gpus else node.gpu_model
    name = ", ".join(filter(None, [cards, node.cpu_model])) or "unnamed hardware"
    return f"{name} (simulated)" if node.simulated else name


def _by_gpu_count(nodes: list[Node], rows: list[int]) -> dict[int, list[int]]:
    """Machines are built with a power of two of GPUs. A node with another count, or a rare one, has lost some."""
    counts = Counter(nodes[row].gpus for row in rows)
    most = max(counts, key=lambda count: (counts[count], count))
    shapes = {count for count in counts if count.bit_count() == 1 and (counts[count] >= 3 or count > most)}
    shapes |= {count for count in counts if count and counts[count] > max(1, _MAX_FAULTY * len(rows))}
    shapes = {count for count in shapes if count.bit_count() == 1 or count + 1 not in counts} or {max(counts)}
    if max(counts) > max(shapes) and max(counts).bit_count() == 1:
        shapes.add(max(counts))
    members = defaultdict(list)
    for row in rows:
        members[min((count for count in shapes if count >= nodes[row].gpus), default=max(shapes))].append(row)
    return members


def _generations(table: FleetTable, blocks: list[Block], group: NodeGroup) -> list[NodeGroup]:
    """Tell kinds of hardware apart by their speeds. A fault slows one part or area; a generation changes them all."""
    signatures = _signatures(table, blocks, group.rows)
    clusters = _clusters(signatures)
    kinds: list[tuple[Floats, list[Indices], Finding | None]] = []
    for members in clusters:
        centre = median(signatures[members], 0)
        if not kinds:
            kinds.append((centre, [members], None))
            continue
        nearest = min(range(len(kinds)), key=lambda kind: np.nansum(np.abs(centre - kinds[kind][0])))
        shift = np.nan_to_num(centre - kinds[nearest][0])
        share = len(members) / len(signatures)
        sure = _is_generation(shift, len(members), share)
        doubtful = not sure and _may_be_model(shift, len(members), share, group.gpus)
        # Faster nodes are no fault, but only among themselves does one of them stand out.
        if not sure and not doubtful and not (len(members) >= 3 and shift.min() > -_STEP):
            kinds[nearest][1].append(members)
            continue
        # One node, or a few that lost the same share of everything, may be broken after all.
        uniform = sure and share <= _MAX_FAULTY and np.ptp(shift[:5][shift[:5] != 0]) < _STEP
        slower = shift.sum() < 0
        if doubtful and not slower and share > _MAX_FAULTY:
            kinds[nearest] = (*kinds[nearest][:2], _doubt(shift))
        kinds.append(
            (centre, [members], _doubt(shift) if slower and (doubtful or uniform or len(members) == 1) else None)
        )
    return [
        NodeGroup(group.name, np.sort(group.rows[np.concatenate(parts)]), group.gpus, why) for _, parts, why in kinds
    ]


def _signatures(table: FleetTable, blocks: list[Block], rows: Indices) -> Floats:
    """Each node's usual speed in each area, which one bad GPU does not move."""
    signatures = np.full((len(rows), len(_SIGNATURE)), np.nan, np.float32)
    for position, area in enumerate(_SIGNATURE):
        speeds = [block.speeds(table, rows) for block in blocks if block.area == area]
        if speeds:
            sample = np.concatenate(speeds, axis=1)
            sample = sample[:, :: sample.shape[1] // _SAMPLED_COLUMNS | 1]
            # A metric that only one generation has would hide the difference.
            counts = np.count_nonzero(~np.isnan(sample), axis=0)
            sample = sample[:, counts >= 0.9 * counts.max()]
            signatures[:, position] = median(sample - median(sample, 0), 1, lean=1)
    return signatures


def _clusters(signatures: Floats) -> list[Indices]:
    """Dense clumps of signatures, the largest first. Nodes that fit none come singly."""
    left, clusters = np.arange(len(signatures)), list[Indices]()
    while len(left) and len(clusters) < _MAX_KINDS:
        rest = signatures[left]
        seeds = [seed for seed in rest[:: len(left) // 32 + 1] if not np.isnan(seed).all()] or [rest[0]]
        near = max((_near(rest, seed) for seed in seeds), key=lambda near: (near.sum(), np.nansum(rest[near])))
        near |= _near(rest, median(rest[near], 0))
        clusters.append(left[near])
        left = left[~near]
    return clusters + [left[index : index + 1] for index in range(len(left))]


def _near(signatures: Floats, centre: Floats) -> Marks:
    return np.asarray(~(np.abs(signatures - centre) > _STEP).any(axis=1))


def _is_generation(shift: Floats, size: int, share: float) -> bool:
    hardware = np.sort(np.abs(shift[:5]))[::-1]  # collectives and models only follow from the rest
    changed = int(np.count_nonzero(hardware > _STEP))
    if size >= 2 and share > _MAX_FAULTY:
        return changed >= 2
    # A throttled node loses compute, and a little of all that its GPUs drive. It does not lose a third of two things.
    chip = abs(shift[0]) > _LEAP and changed >= 2
    if size >= 3:
        return bool(chip and hardware[1] > 1.5 * _STEP)
    return bool(chip and changed >= 3 and hardware[1] > _LEAP and hardware[0] - hardware[changed - 1] > _STEP)


def _may_be_model(shift: Floats, size: int, share: float, gpus: int) -> bool:
    """Too many nodes to be faults, or only other memory on every GPU, as an H200 has beside an H100."""
    other_memory = abs(shift[1]) > 2 * _STEP and np.abs(np.delete(shift[:5], 1)).max() < _STEP
    return size >= 3 and (share > _MAX_FAULTY or bool(other_memory and gpus >= 4 and share > 0.05))


def _doubt(shift: Floats) -> Finding:
    areas = [f"{area} by {as_share(abs(s)):.0%}" for area, s in zip(_SIGNATURE, shift, strict=True) if abs(s) > _STEP]
    return Finding(
        code="slower-kind",
        severity="warn",
        message=f"Judged as another kind of hardware: it trails other nodes in {', '.join(areas) or 'speed'}.",
        action="If the hardware is meant to be the same, this is a fault: judge it with --baseline from good nodes.",
    )
