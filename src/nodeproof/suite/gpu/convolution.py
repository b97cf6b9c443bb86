"""Convolutions of chosen shapes, with chosen cuDNN algorithms."""

import statistics
from dataclasses import dataclass, replace
from typing import Annotated

from msgspec import Meta

from nodeproof.checks.context import Context
from nodeproof.checks.spec import FOLLOWS_SUPERBENCH, Check, Metric
from nodeproof.device.shapes import Convolution


@dataclass(frozen=True)
class Settings:
    convolutions: Annotated[
        tuple[Convolution, ...], Meta(min_length=1, description="Each with direction, images, filters and algorithm")
    ] = (Convolution(),)
    warm_up: Annotated[int, Meta(ge=0, description="Untimed calls")] = 8
    samples: Annotated[int, Meta(ge=1, description="Timed batches, each verified")] = 10
    calls: Annotated[int, Meta(ge=1, description="Calls in a batch")] = 20


def run(context: Context, settings: Settings) -> None:
    from nodeproof.checks.fixed_work import one_case

    on_gpu = context.device.is_gpu
    for case in settings.convolutions:
        name = case.name or f"{case.direction} {'x'.join(map(str, case.images))} by {'x'.join(map(str, case.filters))}"
        for_cpu = replace(case, images=(2, 4, *case.images[2:]), filters=(4, 4, *case.filters[2:]))
        with one_case(context, name):
            _measure(context, settings, name, case if on_gpu else for_cpu)


def _measure(context: Context, settings: Settings, name: str, case: Convolution) -> None:
    from nodeproof.checks.fixed_work import PaddedOutput, time_calls
    from nodeproof.verify.convolution import ConvolutionOperands

    operands = ConvolutionOperands(case, context.device, context.seed)
    output = PaddedOutput(context, *operands.output_shape, dtype=operands.output_type)
    counts = {"warm_up": settings.warm_up, "samples": settings.samples, "calls": settings.calls}
    timing = time_calls(context, name, operands.convolver(output.tensor), output, operands.is_right, **counts)
    context.measure_timed("time", [1e6 * statistics.fmean(timing.seconds)], timing, part=name)


CHECK = Check(
    name="gpu.convolution",
    summary="Mean time of convolutions and their gradients, of chosen shapes and with chosen cuDNN algorithms",
    run=run,
    settings=Settings,
    metrics=(Metric("time", "us", "lower", area="kernels", role="latency"),),
    scope="gpu",
    order=71,
    level=None,
    why_by_name=FOLLOWS_SUPERBENCH,
)
