"""Copies along chosen routes between the host and the GPUs, by the copy engines or by kernels."""

import statistics
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from nodeproof.checks.context import Context
from nodeproof.checks.spec import FOLLOWS_SUPERBENCH, Check, Metric, Stage
from nodeproof.device.shapes import Copy, Route
from nodeproof.errors import CannotTest
from nodeproof.support.files import MIB
from nodeproof.workloads.numa import bind_to_numa_node

_STAND_IN_BYTES = MIB // 4


@dataclass(frozen=True)
class Settings:
    routes: Annotated[
        tuple[Route, ...], Meta(description="Each with name, engine and copies; by default to and from every GPU")
    ] = ()
    bytes: Annotated[int, Meta(ge=16, description="Size of each copy")] = 64 * MIB
    numa: Annotated[int | None, Meta(description="The NUMA node of the host's buffers")] = None
    pinned: Annotated[bool, Meta(description="Whether the host's buffers are pinned")] = True
    warm_up: Annotated[int, Meta(ge=0, description="Untimed copies")] = 4
    calls: Annotated[int, Meta(ge=1, description="Copies in a sample")] = 16
    samples: Annotated[int, Meta(ge=1, description="Samples, each verified")] = 3
    mean: Annotated[bool, Meta(description="Report the samples' mean, not their median")] = False


def run(context: Context, settings: Settings) -> None:
    from nodeproof.checks.fixed_work import one_case
    from nodeproof.workloads.copies import RouteCopier

    if settings.numa is not None and not bind_to_numa_node(context.inventory, settings.numa):
        raise CannotTest(f"this process may use no CPU of NUMA node {settings.numa}")
    copier = RouteCopier(context, pinned=settings.pinned)
    size = settings.bytes if context.device.is_gpu else min(settings.bytes, _STAND_IN_BYTES)
    counts = {"warm_up": settings.warm_up, "calls": settings.calls, "samples": settings.samples}
    unreachable = []
    for route in settings.routes or _host_routes([gpu.index for gpu in context.gpus]):
        labels = {"part": route.name, "gpu": route.copies[0].by, "numa": settings.numa}
        with one_case(context, route.name):
            if not copier.can_reach(route):
                unreachable.append(route.name)
                context.fact("unreachable", unreachable)
            elif route.engine == "chase":
                times, timing = copier.latency(route)
                context.measure_timed("latency", times, timing, **labels)
            else:
                rates, timing = copier.bandwidth(route, size, **counts)
                reported = [statistics.fmean(rates)] if settings.mean else rates
                context.measure_timed("bandwidth", reported, timing, **labels)


def _host_routes(gpus: list[int]) -> list[Route]:
    return [
        Route(f"{way} by {engine}", engine, copies)
        for gpu in gpus
        for engine in ("dma", "sm")
        for way, copies in (
            ("to the GPU", (Copy(None, gpu, gpu),)),
            ("to the host", (Copy(gpu, None, gpu),)),
            ("both ways", (Copy(None, gpu, gpu), Copy(gpu, None, gpu))),
        )
    ]


CHECK = Check(
    name="gpu.copy-routes",
    summary="Copies along chosen routes between the host and GPUs, alone or together, by copy engines or by kernels",
    run=run,
    settings=Settings,
    metrics=(
        Metric("bandwidth", "GB/s", area="host-link", role="speed"),
        Metric("latency", "ns", "lower", area="launch", role="latency"),
    ),
    scope="node",
    min_gpus=1,
    stage=Stage.TOGETHER,
    order=70,
    level=None,
    why_by_name=FOLLOWS_SUPERBENCH,
    uses_host=True,
)
