"""One rank of net.layers."""

from collections.abc import Callable
from functools import cache

import torch
import torch.distributed as dist
from torch import Tensor

from nodeproof.checks.context import Context
from nodeproof.checks.process_group import Case, ProcessGroup, join
from nodeproof.checks.ranks import Rank
from nodeproof.errors import CannotTest
from nodeproof.numerics.tf32 import tf32
from nodeproof.workloads.collectives.settings import LayerSettings

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": Tensor.relu_,
    "sigmoid": Tensor.sigmoid_,
    "tanh": Tensor.tanh_,
    "none": lambda tensor: tensor,
}


def measure(context: Context, rank: Rank, settings: LayerSettings) -> None:
    group = join(context, rank)
    if settings.communication == "all_to_all" and settings.batch_size % group.size:
        raise CannotTest(f"all_to_all needs a batch that {group.size} ranks can share equally")
    layer, expected = _layer(group, settings)

    def step(out: Tensor) -> None:
        for _ in range(settings.layers):
            layer(out)

    @cache
    def captured(out: Tensor) -> Callable[[], None]:
        step(torch.empty_like(out))  # the libraries cannot set themselves up during a capture
        group.device.synchronize()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), capture_error_mode="thread_local"):
            step(out)
        return graph.replay

    replays = settings.graph and group.device.is_cuda
    case = Case(lambda out: captured(out[0])() if replays else step(out[0]), [expected])
    with tf32(True):
        timing = group.time_steps("a step of inference", case, settings.warm_up, settings.steps)
    group.report_steps(timing)
    group.context.fact("step_ms", [round(1000 * seconds, 6) for seconds in timing.seconds])


def _layer(group: ProcessGroup, settings: LayerSettings) -> tuple[Callable[[Tensor], None], Tensor]:
    """A layer that writes into a given tensor, and what that must then hold.

    Each column of the weights picks one input, and ranks own every so-manyth row: all sums stay exact in any type.
    """
    ranks, device, dtype = group.size, group.device.torch, getattr(torch, settings.precision)
    generator = torch.Generator().manual_seed(group.context.seed)
    inputs = torch.randint(2, (settings.batch_size, settings.input_size), generator=generator).float()
    answers = [inputs * (torch.arange(settings.batch_size)[:, None] % ranks == number) for number in range(ranks)]
    own, products = answers[group.rank].to(device, dtype), []
    widths = {"mul": [], "mlp": [settings.hidden_size, settings.input_size]}
    for width in widths.get(settings.computation, [settings.hidden_size]):
        picks = torch.randint(height := answers[0].shape[1], (width,), generator=generator)
        weights = torch.zeros(height, width).scatter_(0, picks[None], 1).to(device, dtype)
        products.append((torch.zeros(width, dtype=dtype, device=device), weights))
        answers = [answer[:, picks] for answer in answers]
    computed = group.device.empty(*answers[0].shape, dtype=dtype)
    if settings.communication == "all_to_all":
        answers = [answer.chunk(ranks)[group.rank] for answer in answers]
    summed, activate = settings.communication == "all_reduce", _ACTIVATIONS[settings.activation]
    exchange = dist.all_gather_into_tensor if settings.communication == "all_gather" else dist.all_to_all_single

    def compute(out: Tensor) -> None:
        if settings.computation == "mul":
            torch.mul(own, own, out=out)
        elif settings.computation == "matmul":
            torch.mm(own, products[0][1], out=out)
        else:
            before = torch.addmm(products[0][0], own, products[0][1]) if len(products) == 2 else own
            torch.addmm(products[-1][0], before, products[-1][1], out=out)

    def layer(out: Tensor) -> None:
        compute(out if summed else computed)
        dist.all_reduce(out) if summed else exchange(out, computed)
        activate(out)

    exchanged = torch.stack(answers).sum(dim=0) if summed else torch.cat(answers)
    return layer, activate(exchanged.to(device, dtype).contiguous())
