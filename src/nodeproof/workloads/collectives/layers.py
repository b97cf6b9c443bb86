"""One rank of net.layers."""

from collections.abc import Callable
from functools import cache

import torch
import torch.distributed as dist
from torch import Tensor

from nodeproof.checks.context import Context
from nodeproof.checks.process_group import Case, ProcessGroup, join
from nodeproof.checks.ranks import Rank
from nodeproof.device.clock import Operation
from nodeproof.device.graphs import capture_graph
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
    def captured(out: Tensor) -> Operation:
        step(torch.empty_like(out))  # the libraries cannot set themselves up during a capture
        group.device.synchronize()
        return capture_graph(lambda: step(out))

    replays = settings.graph and group.device.is_gpu
    case = Case(lambda out: captured(out[0])() if replays else step(out[0]), [expected])
    with tf32(True):
        timing = group.time_steps("a step of inference", case, settings.warm_up, settings.steps)
    group.report_steps(timing)
    group.context.fact("step_ms", [round(1000 * seconds, 6) for seconds in timing.seconds])


def _layer(group: ProcessGroup, settings: LayerSettings) -> tuple[Callable[[Tensor], None], Tensor]:
    """A layer that writes into a given tensor, and what that must then hold."""
    dtype = getattr(torch, settings.precision)
    compute, answers = _computation(group, settings, dtype)
    computed = group.device.empty(*answers[0].shape, dtype=dtype)
    activate = _ACTIVATIONS[settings.activation]
    exchange = dist.all_gather_into_tensor if settings.communication == "all_gather" else dist.all_to_all_single

    def summing_layer(out: Tensor) -> None:
        compute(out)
        dist.all_reduce(out)
        activate(out)

    def exchanging_layer(out: Tensor) -> None:
        compute(computed)
        exchange(out, computed)
        activate(out)

    if settings.communication == "all_to_all":
        answers = [answer.chunk(group.size)[group.rank] for answer in answers]
    summed = settings.communication == "all_reduce"
    exchanged = torch.stack(answers).sum(dim=0) if summed else torch.cat(answers)
    expected = activate(exchanged.to(group.device.torch, dtype).contiguous())
    return summing_layer if summed else exchanging_layer, expected


def _computation(
    group: ProcessGroup, settings: LayerSettings, dtype: torch.dtype
) -> tuple[Callable[[Tensor], None], list[Tensor]]:
    """This rank's computation, which writes into a given tensor, and what each rank's gives.

    Each column of the weights picks one input, and ranks own every so-manyth row: all sums stay exact in any type.
    """
    device = group.device.torch
    generator = torch.Generator().manual_seed(group.context.seed)
    inputs = torch.randint(2, (settings.batch_size, settings.input_size), generator=generator).float()
    owners = torch.arange(settings.batch_size)[:, None] % group.size
    answers = [inputs * (owners == rank) for rank in range(group.size)]
    own = answers[group.rank].to(device, dtype)

    widths = {"mul": [], "mlp": [settings.hidden_size, settings.input_size]}
    weights, biases = [], []
    for width in widths.get(settings.computation, [settings.hidden_size]):
        height = answers[0].shape[1]
        picks = torch.randint(height, (width,), generator=generator)
        weights.append(torch.zeros(height, width).scatter_(0, picks[None], 1).to(device, dtype))
        biases.append(torch.zeros(width, dtype=dtype, device=device))
        answers = [answer[:, picks] for answer in answers]

    def compute(out: Tensor) -> None:
        if settings.computation == "mul":
            torch.mul(own, own, out=out)
        elif settings.computation == "matmul":
            torch.mm(own, weights[0], out=out)
        elif settings.computation == "addmm":
            torch.addmm(biases[0], own, weights[0], out=out)
        else:
            hidden = torch.addmm(biases[0], own, weights[0])
            torch.addmm(biases[1], hidden, weights[1], out=out)

    return compute, answers
