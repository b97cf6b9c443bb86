"""One rank of net.overlap."""

from collections.abc import Sequence

import torch
import torch.distributed as dist
from torch import Tensor

from nodeproof.checks.context import Context
from nodeproof.checks.process_group import Case, ProcessGroup, join
from nodeproof.checks.ranks import Rank
from nodeproof.numerics.tf32 import tf32
from nodeproof.workloads.collectives.operations import collective_case
from nodeproof.workloads.collectives.settings import Kernel, OverlapSettings


def measure(context: Context, rank: Rank, settings: OverlapSettings) -> None:
    group = join(context, rank)
    with tf32(True):
        for kernel in dict.fromkeys(settings.kernels):
            case = _case(group, kernel, settings)
            timing = group.time_steps(f"{kernel} beside all_reduce", case, settings.warm_up, settings.steps)
            if not group.report_steps(timing, kernel):
                return


def _case(group: ProcessGroup, kernel: Kernel, settings: OverlapSettings) -> Case:
    """Each all-reduce has a message of its own, since summing one again and again would overflow."""
    rows, k, columns = map(group.scaled, (settings.rows, settings.depth, settings.columns))
    generator = torch.Generator().manual_seed(group.context.seed)
    # Whole numbers from 1 to 4: TF32 holds them, and float32 adds their products exactly.
    lefts = torch.randint(1, 5, (settings.ratio, rows, k), generator=generator, dtype=torch.float32)
    right = torch.randint(1, 5, (k, columns), generator=generator, dtype=torch.float32)
    answer = lefts[-1].square() if kernel == "mul" else (lefts[-1].double() @ right.double()).float()
    lefts, right, answer = (tensor.to(group.device.torch) for tensor in (lefts, right, answer))
    pairs = [(left, left if kernel == "mul" else right) for left in lefts]
    compute = torch.mul if kernel == "mul" else torch.mm
    exchange = collective_case(group, "all_reduce", group.scaled(settings.message))

    def step(out: Sequence[Tensor]) -> None:
        pending = []
        for message in out[0]:
            pending.append(dist.all_reduce(message, async_op=True))
            for left, other in pairs:
                compute(left, other, out=out[1])  # a new tensor could hold an earlier step's answer
        for work in pending:
            work.wait()

    return Case(step, [exchange.expected[0].expand(settings.rounds, -1), answer], [*exchange.initial, None])
