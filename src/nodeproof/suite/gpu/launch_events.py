"""The mean cost of one kernel, launched and waited for alone, by the GPU's events and by the host's clock."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from nodeproof.checks.context import Context
from nodeproof.checks.spec import FOLLOWS_SUPERBENCH, Check, Metric
from nodeproof.checks.timer import AfterSamples, sample
from nodeproof.device.clock import Operation

_BLOCK = 10_000


@dataclass(frozen=True)
class Settings:
    launches: Annotated[int, Meta(ge=1, description="Timed launches for each figure")] = 20_000
    warm_up: Annotated[int, Meta(ge=0, description="Untimed launches")] = 100
    rest: Annotated[float, Meta(ge=0, le=3600, description="Idle seconds between the two figures")] = 0


def run(context: Context, settings: Settings) -> None:
    from nodeproof.device.launch import empty_kernel

    launcher = empty_kernel(context.device)
    _measure(context, settings, "events", launcher.by_events)
    time.sleep(settings.rest)
    _measure(context, settings, "wall", launcher.by_wall_clock)


def _measure(context: Context, settings: Settings, name: str, time_launches: Callable[[int], float]) -> None:
    """An empty kernel has no output. An untimed count after each block shows that the stream does its work."""
    import torch

    context.step(name)
    counter = context.device.empty(1, dtype=torch.int64)
    blocks: list[tuple[int, float]] = []  # the launches and the seconds of each

    def prepare() -> None:
        time_launches(settings.warm_up)
        counter.zero_()
        context.device.synchronize()

    def launch_all() -> None:
        for first in range(0, settings.launches, _BLOCK):
            count = min(_BLOCK, settings.launches - first)
            blocks.append((count, time_launches(count)))
            counter.add_(count)
            context.device.synchronize()

    def clock(operation: Operation, _: int) -> float:
        operation()
        return sum(seconds for _, seconds in blocks)

    def verify() -> bool:
        expected = max(sum(count for count, _ in blocks), settings.launches)
        if int(counter) != expected:
            context.wrong_answer(f"counted to {int(counter)} in place of {expected} between its empty kernels")
        return int(counter) == expected

    operation = context.saboteur.wrap(launch_all, lambda: counter)
    timing = sample(operation, verify, stop=AfterSamples(1), clock=clock, prepare=prepare, calls=1, warm_up=0)
    context.measure(name, [1e6 * timing.seconds[0] / settings.launches], verified=timing.verified)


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
