"""The collectives and the sharded products, on whole numbers that float32 adds exactly in any order."""

import statistics
from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.distributed as dist
from torch import Tensor

from nodeproof.checks.context import Context
from nodeproof.checks.outputs import BATCH, distinct_words
from nodeproof.checks.process_group import Case, ProcessGroup, join
from nodeproof.checks.ranks import Rank
from nodeproof.device.memory import release_cache
from nodeproof.support.files import MIB
from nodeproof.workloads.collectives.settings import COLLECTIVES, Collective, CollectiveSettings, bus_factor

_EXACT_BELOW = 1 << 24
_COPIES = 2.5  # of a message, beside its outputs: the input, the expected value, and room to compare them
_CPU_MATRIX = 512
_IN_PLACE = ("all_reduce", "broadcast", "reduce")
_OVERLAP_BYTES = 64 * MIB
_LARGE = 512 * MIB


def measure(context: Context, rank: Rank, settings: CollectiveSettings) -> None:
    """Stops at the first wrong result, on every rank alike."""
    group = join(context, rank)
    free = -group.all_reduce_max(-group.device.memory().free)
    room = max(int(free / (_COPIES + 1)), 1)
    sizes = settings.sizes(most=1 << (room.bit_length() - 1))
    side = settings.matrix if group.device.is_gpu else min(settings.matrix, _CPU_MATRIX)
    side = max(side // (2 * group.size), 1) * 2 * group.size
    operations = list(dict.fromkeys(settings.operations))
    seconds = settings.seconds / sum(len(sizes) if name in COLLECTIVES else 3 for name in operations)
    for name in operations:
        if name == "overlap":
            right = _overlap(group, side, min(sizes[-1], _OVERLAP_BYTES), seconds)
        elif name == "sharded_matmul":
            right = _sharded_matmul(group, side, seconds)
        else:
            counts = dict.fromkeys(_count(name, size, group.size) for size in sizes)
            right = all(_collective(group, name, count, seconds, free) for count in counts)
        if not right:
            return


def _count(name: Collective, size: int, ranks: int) -> int:
    """Elements in a message: whole 8-byte words, and as many for each rank where the message is shared out."""
    step = 2 * (ranks if name not in _IN_PLACE else 1)
    return max(size // 4 // step, 1) * step


def _collective(group: ProcessGroup, name: Collective, count: int, seconds: float, free: float) -> bool:
    context = group.context
    size = 4 * count
    what = f"{name} of {size:,} bytes"
    context.step(what)
    # A message too large for a batch of outputs takes long enough to be timed alone.
    calls = BATCH if size * (_COPIES + BATCH) <= free / 2 else 1
    if size >= _LARGE:
        release_cache(group.device)  # the blocks of smaller messages are of no use, and NCCL cannot take them back
    timing = group.time(what, collective_case(group, name, count), seconds, calls)
    context.measure_timed(f"{name}_time", [1e6 * each for each in timing.seconds], timing, size=size)
    if group.size > 1 or name not in _IN_PLACE:  # with one rank these move nothing, at any speed one likes
        context.measure_rate(f"{name}_algbw", size / 1e9, timing, size=size)
    if group.size > 1:  # one rank has no bus
        context.measure_rate(f"{name}_busbw", size / 1e9 * bus_factor(name, group.size), timing, size=size)
    return timing.verified


def _scattered(group: ProcessGroup, count: int, below: int, stream: int = 0) -> Tensor:
    """Whole numbers from 0 that are the same on every rank, and differ from place to place."""
    words = distinct_words(count, group.context.seed + (stream << 32), group.device.torch)
    return words.bitwise_right_shift_(33).remainder_(below).float()


def collective_case(group: ProcessGroup, name: Collective, count: int) -> Case:
    """Rank r holds base + r + 1, so a piece from the wrong place or the wrong rank shows."""
    rank = group.rank
    ranks = group.size
    base = _scattered(group, count, max(_EXACT_BELOW // ranks - ranks, 2))
    own = base + (rank + 1)
    if name == "broadcast":
        return Case(lambda out: dist.broadcast(out[0], 0), [base.add_(1)], [own if rank == 0 else None])
    if name in ("all_gather", "all_to_all"):
        marks = torch.arange(1, ranks + 1, device=base.device).unsqueeze(1)
        pieces = base.view(ranks, -1)
        piece = own.view(ranks, -1)[rank]
        if name == "all_gather":
            return Case(lambda out: dist.all_gather_into_tensor(out[0], piece), [pieces.add_(marks).view(-1)])
        return Case(lambda out: dist.all_to_all_single(out[0], own), [(pieces[rank] + marks).view(-1)])
    total = base.mul_(ranks).add_(ranks * (ranks + 1) // 2)
    if name == "reduce_scatter":
        return Case(lambda out: dist.reduce_scatter_tensor(out[0], own), [total.view(ranks, -1)[rank]])
    if name == "reduce":
        return Case(lambda out: dist.reduce(out[0], 0), [total], [own], checked=rank == 0)
    return Case(lambda out: dist.all_reduce(out[0]), [total], [own])


def _factors(group: ProcessGroup, side: int) -> tuple[Tensor, Tensor, Tensor]:
    """Two matrices of rank one, and their product, which is known without multiplying them."""
    rows, left, right, columns = (_scattered(group, side, 4, stream) + 1 for stream in range(1, 5))
    return torch.outer(rows, left), torch.outer(right, columns), torch.outer(rows, columns).mul_((left * right).sum())


def _overlap(group: ProcessGroup, side: int, size: int, seconds: float) -> bool:
    """An all-reduce in the background of a product, as in the backward pass of data-parallel training."""
    context = group.context
    left, right, product = _factors(group, side)
    context.step("a product overlapped with all_reduce")
    exchange = collective_case(group, "all_reduce", _count("all_reduce", size, group.size))

    def together(out: Sequence[Tensor]) -> None:
        pending = dist.all_reduce(out[0], async_op=True)
        torch.mm(left, right, out=out[1])
        pending.wait()

    cases = {
        "a product": Case(lambda out: torch.mm(left, right, out=out[0]), [product]),
        "all_reduce": exchange,
        "a product overlapped with all_reduce": Case(
            together, [*exchange.expected, product], [*exchange.initial, None]
        ),
    }
    *apart, both = timings = [group.time(name, case, seconds) for name, case in cases.items()]
    both = replace(both, verified=all(timing.verified for timing in timings))
    alone = [statistics.median(timing.seconds) for timing in apart]
    context.measure_timed("overlap_time", [1e6 * each for each in both.seconds], both, size=size)
    if group.size > 1:
        hidden = [min(max((sum(alone) - each) / min(alone), 0), 1) for each in both.seconds]
        context.measure_timed("overlap_hidden", hidden, both, size=size)
    return both.verified


def _sharded_matmul(group: ProcessGroup, side: int, seconds: float) -> bool:
    """One product shared among the ranks, as in tensor parallelism: along its sums, and then along its rows."""
    left, right, product = _factors(group, side)
    share = slice(group.rank * side // group.size, (group.rank + 1) * side // group.size)
    columns = left[:, share].contiguous()

    def summed(out: Sequence[Tensor]) -> None:
        dist.all_reduce(torch.mm(columns, right[share], out=out[0]))

    def gathered(out: Sequence[Tensor]) -> None:
        dist.all_gather_into_tensor(out[0], torch.mm(left[share], right, out=out[1]))

    cases = {"all_reduce": Case(summed, [product]), "all_gather": Case(gathered, [product, product[share]], [None] * 2)}
    for name, case in cases.items():
        what = f"a sharded product with {name}"
        group.context.step(what)
        timing = group.time(what, case, seconds)
        group.context.measure_rate(f"matmul_{name}", 2 * side**3 / 1e12, timing)
        if not timing.verified:
            return False
    return True
