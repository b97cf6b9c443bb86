"""Matrix products of chosen shapes, types and layouts."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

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
    on_gpu = context.device.is_cuda
    for product in settings.products:
        name = product.name or f"{product.type} {product.batch or 1}x{product.m}x{product.n}x{product.k}"
        small: dict[str, Any] = {side: min(getattr(product, side), _STAND_IN_SIDE) for side in "mnk"}
        with one_case(context, name):
            _measure(
                context, settings, name, product if on_gpu else replace(product, batch=min(product.batch, 2), **small)
            )


def _measure(context: Context, settings: Settings, name: str, product: Gemm) -> None:
    from nodeproof.checks.fixed_work import Output, time_calls
    from nodeproof.device.nvidia.cublas import Matrices

    matrices = Matrices(product, context.device, context.seed)
    output = Output(context, matrices.batch, product.n, product.m, dtype=matrices.output_type)
    multiply = matrices.multiplier(output.tensor, tune=settings.tune)
    counts = {"warm_up": settings.warm_up, "samples": settings.samples, "calls": settings.calls}
    timing = time_calls(context, name, multiply, output, matrices.is_right, rest=settings.rest, **counts)
    work = (8 if product.type == "complex64" else 2) * matrices.batch * product.m * product.n * product.k / 1e12
    context.measure_rate("rate", work, timing, part=name)
    context.measure_timed("time", [1e6 * sum(timing.seconds) / len(timing.seconds)], timing, part=name)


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
