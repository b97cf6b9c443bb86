"""One rank of net.layers."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
import torch.distributed as dist
from torch import Tensor

from nodeproof.checks.context import Context
from nodeproof.checks.network.engine.group import Case, join
from nodeproof.checks.network.ranks import Rank
from nodeproof.checks.spec import CannotTest
from nodeproof.numerics.tf32 import tf32

if TYPE_CHECKING:
    from nodeproof.checks.network.layers import Settings


def measure(context: Context, rank: Rank, settings: "Settings") -> None:
    group = join(context, rank)
    ranks, device, dtype = group.size, group.device.torch, getattr(torch, settings.precision)
    if settings.communication == "all_to_all" and settings.batch_size % ranks:
        raise CannotTest(f"all_to_all needs a batch that {ranks} ranks can share equally")
    generator = torch.Generator().manual_seed(context.seed)
    inputs = torch.randint(2, (settings.batch_size, settings.input_size), generator=generator).float()
    # Each column of the weights picks one input, and ranks own every so-manyth row: all sums stay exact in any type.
    picks = torch.randint(settings.input_size, (settings.hidden_size,), generator=generator)
    weights = torch.zeros(settings.input_size, settings.hidden_size).scatter_(0, picks[None], 1).to(device, dtype)
    bias = torch.zeros(settings.hidden_size, dtype=dtype, device=device)

    def share(number: int) -> Tensor:
        return inputs * (torch.arange(settings.batch_size)[:, None] % ranks == number)

    answers = [share(n) if settings.computation == "mul" else share(n)[:, picks] for n in range(ranks)]
    if settings.communication == "all_to_all":
        answers = [answer.chunk(ranks)[group.rank] for answer in answers]
    exchanged = torch.stack(answers).sum(dim=0) if settings.communication == "all_reduce" else torch.cat(answers)
    own, activate = share(group.rank).to(device, dtype), getattr(torch, settings.activation)
    expected = activate(exchanged.to(device, dtype))
    gathered = torch.empty_like(expected)

    def layer() -> Tensor:
        if settings.computation == "mul":
            computed = own * own
        else:
            computed = torch.addmm(bias, own, weights) if settings.computation == "addmm" else own @ weights
        if settings.communication == "all_reduce":
            dist.all_reduce(computed)
            return torch.as_tensor(activate(computed))
        exchange = dist.all_gather_into_tensor if settings.communication == "all_gather" else dist.all_to_all_single
        exchange(gathered, computed)
        return torch.as_tensor(activate(gathered))

    def step() -> Tensor:
        for _ in range(settings.layers - 1):
            layer()
        return layer()

    with tf32(True):
        result, graph = step(), None
        if settings.graph and group.device.is_cuda:
            group.device.synchronize()
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), capture_error_mode="thread_local"):
                result = step()

        def call(out: Sequence[Tensor]) -> None:
            if graph is not None:
                graph.replay()
            out[0].copy_(result if graph is not None else step())

        timing = group.time("a step of inference", Case(call, [expected]), settings.seconds)
    milliseconds = [1000 * seconds for seconds in timing.seconds]
    group.context.measure_timed("step_time", milliseconds, timing)
    group.context.fact("step_ms", milliseconds)
