"""Learn what healthy looks like in one block, and how far from it chance can take a result."""

import math
from dataclasses import dataclass

import numpy as np

from nodeproof.judge.fleet.areas import SYMMETRIC
from nodeproof.judge.fleet.blocks import Block
from nodeproof.judge.fleet.robust import BAND, as_loss, median, reach, spread
from nodeproof.records.table import FleetTable, Floats, Indices

FALSE_ALARMS = 1e-5  # the chance, for each block and test, that a healthy node fails it
FEW_NODES = 8
_MIN_SIGMAS = 5.5
_MAX_JOINT_SIGMAS = 9.0  # on steady hardware, a part that is this far out in most of its results is at fault
_MAX_STEADY_LOSS = as_loss(0.42)  # so that a link at half its speed fails, however wild the tail
_MIN_NOISE = 0.001  # rounded results can agree exactly
_SLOT_ALLOWANCE = 0.03  # how much slower one GPU slot may be on every node, as the last in the air stream is
_NORMAL_BAND = 0.00135
_TAIL_WEIGHT = 2000  # results of its own at which a block's tail counts as much as the usual one


@dataclass
class OutlierLimits:
    """For each column of a block, the losses beyond which a result counts. Infinity is no limit."""

    single: Floats  # by itself
    joint: Floats  # together with most of its part's results


def centre_of(speeds: Floats, block: Block) -> Floats:
    """The speed of a healthy part. With few nodes a tie goes to the faster, since one of them may be at fault."""
    few = len(speeds) < FEW_NODES
    centre = median(speeds, 0, lean=1 if few else 0)
    for family in block.families:
        if len(family) == 1:
            continue
        if few:
            level = median(median(speeds[:, family], 1, lean=1)[None], 1, lean=1)[0]
            # One fast part is no yardstick for the same part of the next node.
            centre[family] = level if block.area in SYMMETRIC else np.minimum(centre[family], level)
        elif block.area in SYMMETRIC:
            centre[family] = np.maximum(centre[family], median(centre[None, family], 1)[0] - _SLOT_ALLOWANCE)
    return centre


def beside_siblings(losses: Floats, block: Block) -> Floats:
    """Each loss less the node's usual one, which takes out whatever the whole node shares. NaN without siblings."""
    contrast = np.full_like(losses, np.nan)
    for family in block.families:
        if len(family) >= 3:
            own = losses[:, family]
            contrast[:, family] = own - median(own, 1)[:, None]
    return contrast


def by_part(losses: Floats, block: Block) -> Floats:
    """The loss that more than half of each part's results reach."""
    return np.stack([median(losses[:, positions], 1, lean=-1) for positions in block.parts.values()], axis=1)


def usual_tail(table: FleetTable, rows: Indices, blocks: list[Block]) -> float:
    """The share of steady results in the band: what a block with few results is taken to be like."""
    rows, inside, total = rows[:: len(rows) // 300 + 1], 0, 0
    for block in blocks:
        if block.rule.steady and block.area != "compute":  # the differences between chips would drown the tail
            speeds = block.speeds(table, rows)
            contrast = beside_siblings(median(speeds, 0) - speeds if len(rows) >= FEW_NODES else -speeds, block)
            for family in block.families if len(rows) >= FEW_NODES else [np.arange(speeds.shape[1])]:
                sigma, count = spread(contrast[:, family])
                if count >= 50:
                    inside += _in_band(contrast[:, family], max(sigma, _MIN_NOISE), as_loss(block.rule.effect))
                    total += count
    return _beyond_chance(inside, total, len(rows)) / total if total else _NORMAL_BAND


def learn(speeds: Floats, block: Block, tail: float) -> tuple[Floats, OutlierLimits, OutlierLimits]:
    """The healthy speed of each column, its limits between nodes, and its limits between siblings."""
    centre = centre_of(speeds, block)
    return centre, *limits_of(centre - speeds, block, block.rule.effect, block.rule.prior, tail)


def limits_of(
    losses: Floats, block: Block, effect: float, prior: float, tail: float
) -> tuple[OutlierLimits, OutlierLimits]:
    """`prior` stands in for the noise between nodes while there are too few to measure it."""
    contrast = beside_siblings(losses, block)
    nodes = int(np.count_nonzero(~np.isnan(losses).all(axis=1)))
    beside = _fit(contrast, block, effect, 0.0, tail)
    # Among so few, one slow node would pass for noise.
    between = _fit(contrast if nodes < 5 else losses, block, effect, prior * min(1.0, 4 / max(nodes, 1)), tail)
    # What whole nodes differ by can mask a tail that siblings show.
    between.single = np.maximum(between.single, beside.single)
    return between, beside


def _fit(losses: Floats, block: Block, effect: float, assumed: float, tail: float) -> OutlierLimits:
    floor, steady = as_loss(effect), block.rule.steady
    faults_from = floor if steady else math.inf
    noise, sigmas = _noise_and_reach(losses, block.families, faults_from, tail)
    lone = np.maximum(floor, sigmas * np.hypot(noise, assumed))
    if steady and losses.shape[1] <= 256:
        lone = np.minimum(lone, np.maximum(_MAX_STEADY_LOSS, _MAX_JOINT_SIGMAS * noise))
    if max(map(len, block.parts.values())) == 1:
        return OutlierLimits(lone.astype(np.float32), np.full(len(lone), np.inf, np.float32))

    parts = by_part(losses, block)
    offset = float(np.nan_to_num(median(parts.reshape(1, -1), 1)[0]))
    noise, sigmas = _noise_and_reach(parts - offset, [np.arange(parts.shape[1])], faults_from, _NORMAL_BAND)
    sigmas = min(sigmas, _MAX_JOINT_SIGMAS) if steady else sigmas
    joint = np.minimum(lone, max(floor, offset + sigmas * math.hypot(noise[0], assumed)))
    for positions in block.parts.values():
        if len(positions) == 1:
            joint[positions] = np.inf
    return OutlierLimits(lone.astype(np.float32), joint.astype(np.float32))


def _noise_and_reach(losses: Floats, families: list[Indices], faults_from: float, tail: float) -> tuple[Floats, float]:
    """Each column's standard deviation, and how many of them the block's tail reaches."""
    measured = [spread(losses[:, family]) for family in families]
    known = sorted(sigma for sigma, count in measured if count)
    usual = known[len(known) // 2] if known else 0.0
    noise, margin = np.empty((2, losses.shape[1]), np.float32)
    for family, (sigma, count) in zip(families, measured, strict=True):
        # A small sample may be steady by luck, so it borrows from the block and gets a margin.
        noise[family] = max(usual if not count else max(sigma, usual) if count < 100 else sigma, _MIN_NOISE)
        margin[family] = 1 + 6 / max(count, 4)
    total = sum(count for _, count in measured)
    inside = _beyond_chance(_in_band(losses, noise, faults_from), total, len(losses))
    share = (inside + _TAIL_WEIGHT * tail) / (total + _TAIL_WEIGHT)
    return noise * margin, max(_MIN_SIGMAS, reach(share, FALSE_ALARMS / len(noise)))


def _beyond_chance(inside: int, total: int, nodes: int) -> float:
    """A count that a normal distribution could well give is no sign of a heavy tail."""
    normal = _NORMAL_BAND * total
    most = normal * (1.3 + 12 / max(nodes, FEW_NODES))  # a centre and a spread from few nodes are rough
    return inside if inside > most + 3 * math.sqrt(most) + 1 else normal


def _in_band(losses: Floats, noise: Floats | float, faults_from: float) -> int:
    """Faults are only ever slow. So the fast side shows the tail, and the slow side up to where faults begin."""
    near, far = BAND[0] * noise, BAND[1] * noise
    fast = np.count_nonzero((losses < -near) & (losses > -far))
    return int(max(fast, np.count_nonzero((losses > near) & (losses < np.minimum(far, faults_from)))))
