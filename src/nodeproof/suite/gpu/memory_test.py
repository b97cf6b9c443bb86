"""Patterns over nearly all of the GPU's memory."""

import itertools
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from nodeproof.checks.context import Context
from nodeproof.checks.spec import Check, Metric
from nodeproof.numerics.patterns import pattern_round
from nodeproof.support.files import GIB, MIB
from nodeproof.verify.describe import describe

_RESERVE = 128 * MIB  # for the driver to load our kernels
_BYSTANDER = 2 * GIB  # a display server or an idle notebook holds less than this


@dataclass(frozen=True)
class Settings:
    seconds: Annotated[float, Meta(ge=0, le=86400, description="Repeat with new random patterns for this long")] = 0
    share: Annotated[float, Meta(gt=0, le=1, description="Of the free memory, the share to test")] = 1.0


def run(context: Context, settings: Settings) -> None:
    from nodeproof.verify.memory import MemoryTest

    device, gpu = context.device, context.gpu
    free, total = device.memory()
    share, health = settings.share, context.before.gpu(gpu.index)
    if device.is_cuda:
        free -= _RESERVE
    if device.is_cuda and not gpu.mig:
        total = max(total, gpu.memory_bytes or 0)
        # A job that is resting may want more at any moment, and a GPU without memory of its own shares the host's.
        if gpu.memory_bytes is None or (health and (health.memory_used_bytes or 0) > _BYSTANDER):
            share = min(share, 0.5)
    test, start, evidence, passes = MemoryTest(device, int(free * share), context.saboteur), context.now(), None, 0
    for seed in itertools.count(context.seed):
        for pattern in pattern_round(seed):
            context.step(f"{pattern} pattern")
            evidence, passes = evidence or test.run(pattern), passes + 1
        if evidence or context.now() - start >= settings.seconds:
            break
    if evidence:
        context.wrong_answer(describe(evidence), evidence, code="memory-error")
    context.fact("bytes", test.bytes)
    context.measure("covered", [test.bytes / total] * passes, verified=not evidence, start=start, end=context.now())


CHECK = Check(
    name="gpu.memory-test",
    summary="Address and random patterns, and their inverses, over nearly all device memory",
    run=run,
    settings=Settings,
    metrics=(Metric("covered", "share", area="memory", role="share", reference="memory-covered"),),
    scope="gpu",
    order=30,
    presets={"standard": {"seconds": 20}},
)
