"""Matrix products of chosen shapes, types and layouts."""

import statistics
from dataclasses import dataclass, replace
from typing import Annotated

from msgspec import Meta

from nodeproof.checks.context import Context
from nodeproof.checks.spec import FOLLOWS_SUPERBENCH, Check, Metric
from nodeproof.device.shapes import Gemm

_STAND_IN_SIDE = 64


@dataclass(frozen=True)
class Settings:
    products: Annotated[
        tuple[Gemm, ...], Meta(min_length=1, description="Each with type, m, n, k, batch, constant and name")
    ] = (Gemm(type="fp16"),)
    rest: Annotated[float, Meta(ge=0, le=60, description="Idle seconds before each product's untimed calls")] = 0
    warm_up: Annotated[int, Meta(ge=0, description="Untimed calls")] = 20
    samples: Annotated[int, Meta(ge=1, description="Timed batches, each verified")] = 5
    calls: Annotated[int, Meta(ge=1, description="Calls in a batch")] = 20
    tune: Annotated[bool, Meta(description="Take the fastest of cuBLASLt's first eight kernels")] = False


def run(context: Context, settings: Settings) -> None:
    from nodeproof.checks.fixed_work import one_case
    from nodeproof.verify.matmul import ignore_overrides

    ignore_overrides()
    on_gpu = context.device.is_gpu
    for gemm in settings.products:
        name = gemm.name or f"{gemm.type} {gemm.count}x{gemm.m}x{gemm.n}x{gemm.k}"
        with one_case(context, name):
            _measure(context, settings, name, gemm if on_gpu else _for_cpu(gemm))


def _for_cpu(gemm: Gemm) -> Gemm:
    m, n, k = (min(side, _STAND_IN_SIDE) for side in (gemm.m, gemm.n, gemm.k))
    return replace(gemm, batch=min(gemm.batch, 2), m=m, n=n, k=k)


def _measure(context: Context, settings: Settings, name: str, gemm: Gemm) -> None:
    from nodeproof.checks.fixed_work import PaddedOutput, time_calls
    from nodeproof.verify.library_gemm import GemmOperands

    operands = GemmOperands(gemm, context.device, context.seed)
    output = PaddedOutput(context, *operands.output_shape, dtype=operands.output_type)
    multiply = operands.multiplier(output.tensor, tune=settings.tune)
    counts = {"warm_up": settings.warm_up, "samples": settings.samples, "calls": settings.calls}
    timing = time_calls(context, name, multiply, output, operands.is_right, rest=settings.rest, **counts)
    context.measure_rate("rate", gemm.tera_operations, timing, part=name)
    context.measure_timed("time", [1e6 * statistics.fmean(timing.seconds)], timing, part=name)


CHECK = Check(
    name="gpu.gemm-shapes",
    summary="Matrix products of chosen shapes and types, straight from cuBLASLt or cuBLAS; `time` is a mean",
    run=run,
    settings=Settings,
    metrics=(
        Metric("rate", "TFLOP/s", area="kernels", role="speed"),
        Metric("time", "us", "lower", area="kernels", role="latency"),
    ),
    scope="gpu",
    order=70,
    level=None,
    why_by_name=FOLLOWS_SUPERBENCH,
)
