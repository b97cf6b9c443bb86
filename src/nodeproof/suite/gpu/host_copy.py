"""Copies between pinned host memory and the GPU."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from nodeproof.checks.context import Context
from nodeproof.checks.spec import Check, Metric
from nodeproof.support.files import MIB
from nodeproof.workloads.numa import bind_to_numa_node


@dataclass(frozen=True)
class Settings:
    seconds: Annotated[float, Meta(gt=0, le=3600, description="Time for both directions together")] = 0.5
    mebibytes: Annotated[int, Meta(ge=1, le=4096, description="Size of each copy")] = 64


def run(context: Context, settings: Settings) -> None:
    import torch

    from nodeproof.checks.outputs import Outputs, PinnedOutputs, distinct_words
    from nodeproof.device.memory import pinned_for

    bound = bind_to_numa_node(context.inventory, context.gpu.numa)
    context.fact("numa", context.gpu.numa if bound else None)
    torch.set_num_threads(1)
    device = context.device
    words = min(settings.mebibytes * MIB, device.memory().free // 8) // 8
    # Each side makes its own copy of the data, so the expected answer never crosses the link.
    on_host = distinct_words(words, context.seed, torch.device("cpu"))
    on_device = distinct_words(words, context.seed, device.torch)

    def measure(name: str, route: str, source: torch.Tensor, kind: type[Outputs]) -> None:
        context.step(route)
        outputs = kind(on_device, lambda out: out.copy_(source, non_blocking=True), context.saboteur)
        timing = outputs.time(device, settings.seconds / 2)
        if outputs.wrong:
            context.wrong_answer(f"corrupted a copy from {route} over PCIe: {outputs.wrong}", code="copy-corrupted")
        context.measure_rate(name, source.nbytes / 1e9, timing)

    measure("h2d", "host to device", pinned_for(device, on_host), Outputs)
    measure("d2h", "device to host", on_device, PinnedOutputs if device.is_gpu else Outputs)


CHECK = Check(
    name="gpu.host-copy",
    summary="Copies to and from pinned memory on the GPU's own NUMA node",
    run=run,
    settings=Settings,
    metrics=(
        Metric("h2d", "GB/s", area="host-link", role="speed", reference="pcie"),
        Metric("d2h", "GB/s", area="host-link", role="speed", reference="pcie"),
    ),
    scope="gpu",
    order=40,
    uses_host_link=True,
    presets={"standard": {"seconds": 2}},
)
