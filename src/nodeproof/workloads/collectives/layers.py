"""One rank of net.layers."""

from collections.abc import Callable, Sequence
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

Step = Callable[[Sequence[Tensor]], None]

_ACTIVATION_ERROR = 0.02  # far more than bfloat16 rounds away, and far less than any activation changes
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

    def step(out: Sequence[Tensor]) -> None:
        for _ in range(settings.layers):
            layer(out)

    @cache
    def captured(*out: Tensor) -> Operation:
        step([torch.empty_like(each) for each in out])  # the libraries cannot set themselves up during a capture
        group.device.synchronize()
        return capture_graph(lambda: step(out))

    replays = settings.graph and group.device.is_gpu
    case = Case(lambda out: captured(*out)() if replays else step(out), expected, [None] * len(expected))
    with tf32(True):
        timing = group.time_steps("a step of inference", case, settings.warm_up, settings.steps)
    group.report_steps(timing)
    group.context.fact("step_ms", [round(1000 * seconds, 6) for seconds in timing.seconds])


def _layer(group: ProcessGroup, settings: LayerSettings) -> tuple[Step, list[Tensor]]:
    """A layer, and what it must write: its result, and then each value on the way, so that none can be stale."""
    dtype = getattr(torch, settings.precision)
    compute, answers, hidden = _computation(group, settings, dtype)
    activate = _ACTIVATIONS[settings.activation]
    exchange = dist.all_gather_into_tensor if settings.communication == "all_gather" else dist.all_to_all_single

    def summing_layer(out: Sequence[Tensor]) -> None:
        compute(out)
        dist.all_reduce(out[0])
        activate(out[0])

    def exchanging_layer(out: Sequence[Tensor]) -> None:
        compute(out[1:])
        exchange(out[0], out[1])
        activate(out[0])

    summed = settings.communication == "all_reduce"
    on_the_way = hidden if summed else [answers[group.rank], *hidden]
    if settings.communication == "all_to_all":
        answers = [answer.chunk(group.size)[group.rank] for answer in answers]
    exchanged = torch.stack(answers).sum(dim=0) if summed else torch.cat(answers)
    expected = [each.to(group.device.torch, dtype).contiguous() for each in (exchanged, *on_the_way)]
    expected[0] = _activated(expected[0], activate)
    return summing_layer if summed else exchanging_layer, expected


def _activated(values: Tensor, activate: Callable[[Tensor], Tensor]) -> Tensor:
    """The device's own answer, since the last bit of a sigmoid is its to choose, but the host's where that is wrong."""
    on_host = activate(values.to("cpu", torch.float64, copy=True)).to(values)
    own = activate(values.clone())
    return torch.where((own - on_host).abs() <= _ACTIVATION_ERROR, own, on_host)


def _computation(
    group: ProcessGroup, settings: LayerSettings, dtype: torch.dtype
) -> tuple[Step, list[Tensor], list[Tensor]]:
    """This rank's computation, what each rank's gives, and this rank's hidden layer if it has one.

    The computation writes its result, and then that layer. Each column of the weights picks one input, and ranks own
    every so-manyth row: all sums stay exact in any type.
    """
    device = group.device.torch
    generator = torch.Generator().manual_seed(group.context.seed)
    # Some are negative, or a ReLU that did nothing would pass.
    inputs = torch.randint(-1, 2, (settings.batch_size, settings.input_size), generator=generator)
    owners = torch.arange(settings.batch_size)[:, None] % group.size
    answers = [(inputs * (owners == rank)).float() for rank in range(group.size)]
    own = answers[group.rank].to(device, dtype)

    widths = {"mul": [], "mlp": [settings.hidden_size, settings.input_size]}
    weights, biases, stages = [], [], []
    for width in widths.get(settings.computation, [settings.hidden_size]):
        height = answers[0].shape[1]
        picks = torch.randint(height, (width,), generator=generator)
        weights.append(torch.zeros(height, width).scatter_(0, picks[None], 1).to(device, dtype))
        biases.append(torch.zeros(width, dtype=dtype, device=device))
        answers = [answer[:, picks] for answer in answers]
        stages.append(answers[group.rank])
    if settings.computation == "mul":
        answers = [answer.square() for answer in answers]

    def compute(out: Sequence[Tensor]) -> None:
        if settings.computation == "mul":
            torch.mul(own, own, out=out[0])
        elif settings.computation == "matmul":
            torch.mm(own, weights[0], out=out[0])
        elif settings.computation == "addmm":
            torch.addmm(biases[0], own, weights[0], out=out[0])
        else:
            torch.addmm(biases[0], own, weights[0], out=out[1])
            torch.addmm(biases[1], out[1], weights[1], out=out[0])

    return compute, answers, stages[:-1]
