"""Tell unnamed kinds of hardware apart by their speeds. A fault slows one part or area; a generation changes many."""

from dataclasses import dataclass

import numpy as np

from nodeproof.judge.fleet.blocks import Block
from nodeproof.judge.fleet.robust import as_share, median
from nodeproof.records.metrics import Area
from nodeproof.records.results import Finding
from nodeproof.records.table import FleetTable, Floats, Indices, Marks

MAX_FAULTY_SHARE = 0.25  # of a fleet's nodes: more of them do not have the same fault

_HARDWARE_AREAS: tuple[Area, ...] = ("compute", "memory", "host-link", "peer-link", "adapter")
_PROFILE_AREAS: tuple[Area, ...] = (*_HARDWARE_AREAS, "collective", "workload")  # these two follow from the others

# Differences of log speed.
_SAME_KIND = 0.12  # nodes this near in every area are of one kind
_CLEAR_CHANGE = 0.18  # more than a throttled GPU drags another area down
_OTHER_MEMORY = 0.24
_LEAP = 0.33  # a new generation gains at least this much in compute

_MIN_CLUSTER = 3  # fewer nodes may well be alike by chance
_MIN_OTHER_MEMORY_GPUS = 4  # so many GPUs of a node do not all have faulty memory
_MIN_OTHER_MEMORY_SHARE = 0.05
_MIN_REPORTING_SHARE = (
    0.9  # of the nodes must have a metric: one that only one generation has would hide the difference
)

# Bounds on the work.
_MAX_CLUSTERS = 64
_SAMPLED_COLUMNS = 64
_SAMPLED_SEEDS = 32


@dataclass
class Generation:
    rows: Indices
    profile: Floats  # its log speed in each of _PROFILE_AREAS
    doubt: Finding | None = None  # why its nodes may be faulty ones after all


@dataclass(frozen=True)
class _Cluster:
    """Nodes with like speeds, beside the nearest generation that is already known."""

    size: int
    share: float  # of the nodes that are being sorted
    gpus: int  # in each node
    gains: dict[Area, float]  # in log speed; 0 where either side has no result

    @property
    def is_slower(self) -> bool:
        return sum(self.gains.values()) < 0

    @property
    def is_too_large_for_faults(self) -> bool:
        return self.share > MAX_FAULTY_SHARE


def generations_of(table: FleetTable, blocks: list[Block], rows: Indices, gpus: int) -> list[Generation]:
    profiles = _speed_profiles(table, blocks, rows)
    largest, *others = _clusters(profiles)
    generations = [Generation(rows[largest], median(profiles[largest], 0))]
    for members in others:
        profile = median(profiles[members], 0)
        nearest = min(generations, key=lambda known: np.nansum(np.abs(profile - known.profile)))
        gains = dict(zip(_PROFILE_AREAS, np.nan_to_num(profile - nearest.profile).tolist(), strict=True))
        cluster = _Cluster(len(members), len(members) / len(rows), gpus, gains)

        if _is_generation(cluster):
            doubt = _slower_kind(cluster) if cluster.is_slower and _may_be_broken(cluster) else None
        elif _may_be_another_model(cluster):
            doubt = _slower_kind(cluster) if cluster.is_slower else None
            if not cluster.is_slower and cluster.is_too_large_for_faults:
                nearest.doubt = _slower_kind(cluster)
        elif _is_only_faster(cluster):
            doubt = None
        else:
            nearest.rows = np.concatenate([nearest.rows, rows[members]])
            continue
        generations.append(Generation(rows[members], profile, doubt))
    for generation in generations:
        generation.rows.sort()
    return generations


def _speed_profiles(table: FleetTable, blocks: list[Block], rows: Indices) -> Floats:
    """Each node's usual log speed in each area, which one bad GPU does not move."""
    profiles = np.full((len(rows), len(_PROFILE_AREAS)), np.nan, np.float32)
    for position, area in enumerate(_PROFILE_AREAS):
        speeds = [block.speeds(table, rows) for block in blocks if block.area == area]
        if not speeds:
            continue
        sample = np.concatenate(speeds, axis=1)
        stride = (sample.shape[1] // _SAMPLED_COLUMNS) | 1  # odd, so that it does not pick the same GPU each time
        sample = sample[:, ::stride]
        reporting = np.count_nonzero(~np.isnan(sample), axis=0)
        sample = sample[:, reporting >= _MIN_REPORTING_SHARE * reporting.max()]
        profiles[:, position] = median(sample - median(sample, 0), 1, lean=1)
    return profiles


def _clusters(profiles: Floats) -> list[Indices]:
    """Dense clumps of profiles, the largest first. Nodes that fit none come singly."""
    left = np.arange(len(profiles))
    clusters: list[Indices] = []
    while len(left) and len(clusters) < _MAX_CLUSTERS:
        is_member = _largest_clump(profiles[left])
        clusters.append(left[is_member])
        left = left[~is_member]
    return clusters + [left[index : index + 1] for index in range(len(left))]


def _largest_clump(profiles: Floats) -> Marks:
    """Of two that are equally large, the faster."""
    sampled = profiles[:: len(profiles) // _SAMPLED_SEEDS + 1]
    seeds = [seed for seed in sampled if not np.isnan(seed).all()] or [profiles[0]]
    clumps = (_near(profiles, seed) for seed in seeds)
    clump = max(clumps, key=lambda is_member: (is_member.sum(), np.nansum(profiles[is_member])))
    return clump | _near(profiles, median(profiles[clump], 0))


def _near(profiles: Floats, centre: Floats) -> Marks:
    return np.asarray(~(np.abs(profiles - centre) > _SAME_KIND).any(axis=1))


def _is_generation(cluster: _Cluster) -> bool:
    """The fewer the nodes, the more it takes to believe that they are other hardware and not faulty."""
    sizes = (abs(cluster.gains[area]) for area in _HARDWARE_AREAS)
    changes = sorted((size for size in sizes if size > _SAME_KIND), reverse=True)
    if len(changes) < 2:
        return False
    if cluster.size > 1 and cluster.is_too_large_for_faults:
        return True
    # A throttled node loses compute, and a little of all that its GPUs drive. It does not lose a third of two things.
    if abs(cluster.gains["compute"]) <= _LEAP:
        return False
    largest, second, *further = changes
    if cluster.size >= _MIN_CLUSTER:
        return second > _CLEAR_CHANGE
    is_uneven = largest - min(changes) > _SAME_KIND
    return second > _LEAP and bool(further) and is_uneven


def _may_be_broken(cluster: _Cluster) -> bool:
    """One node, or a few that lost the same share of everything."""
    gains = [cluster.gains[area] for area in _HARDWARE_AREAS if cluster.gains[area]]
    is_even = max(gains) - min(gains) < _SAME_KIND
    return cluster.size == 1 or (is_even and not cluster.is_too_large_for_faults)


def _may_be_another_model(cluster: _Cluster) -> bool:
    """Too many nodes to be faults, or only other memory on every GPU, as an H200 has beside an H100."""
    if cluster.size < _MIN_CLUSTER:
        return False
    if cluster.is_too_large_for_faults:
        return True
    rest_is_alike = all(abs(cluster.gains[area]) < _SAME_KIND for area in _HARDWARE_AREAS if area != "memory")
    only_memory_differs = rest_is_alike and abs(cluster.gains["memory"]) > _OTHER_MEMORY
    return only_memory_differs and cluster.gpus >= _MIN_OTHER_MEMORY_GPUS and cluster.share > _MIN_OTHER_MEMORY_SHARE


def _is_only_faster(cluster: _Cluster) -> bool:
    """Faster nodes are no fault, but only among themselves does one of them stand out."""
    return cluster.size >= _MIN_CLUSTER and min(cluster.gains.values()) > -_SAME_KIND


def _slower_kind(cluster: _Cluster) -> Finding:
    areas = [f"{area} by {as_share(abs(gain)):.0%}" for area, gain in cluster.gains.items() if abs(gain) > _SAME_KIND]
    message = f"Judged as another kind of hardware: it trails other nodes in {', '.join(areas) or 'speed'}."
    action = "If the hardware is meant to be the same, this is a fault. Decide with --baseline from good nodes."
    return Finding.not_tested("slower-kind", message, action)
