"""The mean cost of one kernel, launched and waited for alone, by the GPU's events and by the host's clock."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from nodeproof.checks.context import Context
from nodeproof.checks.spec import FOLLOWS_SUPERBENCH, Check, Metric
from nodeproof.device.clock import wall_clock

_BLOCK = 10_000


@dataclass(frozen=True)
class Settings:
    launches: Annotated[int, Meta(ge=1, description="Timed launches for each figure")] = 20_000
    warm_up: Annotated[int, Meta(ge=0, description="Untimed launches")] = 100
    rest: Annotated[float, Meta(ge=0, le=3600, description="Idle seconds between the two figures")] = 0


def run(context: Context, settings: Settings) -> None:
    import torch

    from nodeproof.device.nvidia.bare_launch import BareLaunch

    counter = context.device.empty(1, dtype=torch.int64)

    def measure(name: str, launches: Callable[[int], float]) -> None:
        """An empty kernel has no output. An untimed count after each block shows that the stream does its work."""
        context.step(name)
        launches(settings.warm_up)
        counter.zero_()
        context.device.synchronize()
        seconds, counts = 0.0, []

        def all_blocks() -> None:
            nonlocal seconds
            for first in range(0, settings.launches, _BLOCK):
                counts.append(min(_BLOCK, settings.launches - first))
                seconds += launches(counts[-1])
                counter.add_(counts[-1])
                context.device.synchronize()

        context.saboteur.wrap(all_blocks, lambda: counter)()
        if not (verified := int(counter) == (expected := max(sum(counts), settings.launches))):
            context.wrong_answer(f"counted to {int(counter)} in place of {expected} between its empty kernels")
        context.measure(name, [1e6 * seconds / settings.launches], verified=verified)

    def on_cpu(count: int) -> float:
        return wall_clock(lambda: None, count)

    bare = BareLaunch() if context.device.is_cuda else None
    measure("events", bare.by_events if bare else on_cpu)
    time.sleep(settings.rest)
    measure("wall", bare.by_wall_clock if bare else on_cpu)


CHECK = Check(
    name="gpu.launch-events",
    summary="Mean time of one empty kernel, launched and waited for alone: between two events, and by the host's clock",
    run=run,
    settings=Settings,
    metrics=(
        Metric("events", "us", "lower", area="launch", role="latency"),
        Metric("wall", "us", "lower", area="launch", role="latency"),
    ),
    scope="gpu",
    order=73,
    level=None,
    why_by_name=FOLLOWS_SUPERBENCH,
    uses_host=True,
)
