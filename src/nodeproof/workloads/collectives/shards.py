"""One rank of net.shards."""

from collections.abc import Sequence

import torch
import torch.distributed as dist
from torch import Tensor

from nodeproof.checks.context import Context
from nodeproof.checks.process_group import Case, ProcessGroup, join
from nodeproof.checks.ranks import Rank
from nodeproof.numerics.tf32 import tf32
from nodeproof.workloads.collectives.settings import ShardSettings


def measure(context: Context, rank: Rank, settings: ShardSettings) -> None:
    group = join(context, rank)
    sides = [group.scaled(side) for side in (settings.rows, settings.depth, settings.columns)]
    with tf32(True):
        for name in dict.fromkeys(settings.joins):
            case = _summed(group, *sides) if name == "all_reduce" else _gathered(group, *sides)
            timing = group.time_steps(f"a sharded product with {name}", case, settings.warm_up, settings.steps)
            if not group.report_steps(timing, name):
                return


def _mark(rank: int) -> int:
    """What fills a rank's left matrix. Neighbours differ, so that a shard from the wrong rank shows."""
    return rank % 3 + 1


def _filled(group: ProcessGroup, rows: int, columns: int, value: int) -> Tensor:
    return torch.full((rows, columns), float(value), device=group.device.torch)


def _summed(group: ProcessGroup, rows: int, k: int, columns: int) -> Case:
    share = max(k // group.size, 1)
    left, right = _filled(group, rows, share, _mark(group.rank)), _filled(group, share, columns, 1)

    def step(out: Sequence[Tensor]) -> None:
        torch.mm(left, right, out=out[0])
        group.device.synchronize()
        dist.all_reduce(out[0])

    return Case(step, [_filled(group, rows, columns, share * sum(map(_mark, range(group.size))))])


def _gathered(group: ProcessGroup, rows: int, k: int, columns: int) -> Case:
    share = max(rows // group.size, 1)
    left, right = _filled(group, share, k, _mark(group.rank)), _filled(group, k, columns, 1)
    expected = torch.cat([_filled(group, share, columns, k * _mark(rank)) for rank in range(group.size)])

    def step(out: Sequence[Tensor]) -> None:
        own, pieces = out[1], out[2]
        torch.mm(left, right, out=own)
        group.device.synchronize()
        dist.all_gather(shards := list(pieces.split(share)), own)
        torch.cat(shards, out=out[0])

    return Case(step, [expected, expected.split(share)[group.rank], expected], [None] * 3)
