"""Copies between every pair of GPUs, one pair and direction at a time."""

import itertools
from dataclasses import dataclass
from functools import partial
from typing import Annotated

from msgspec import Meta

from nodeproof.checks.context import Context
from nodeproof.checks.spec import Check, Metric, Stage
from nodeproof.support.files import MIB


@dataclass(frozen=True)
class Settings:
    seconds: Annotated[float, Meta(gt=0, le=3600, description="Time for all pairs together")] = 0.5
    mebibytes: Annotated[int, Meta(ge=1, le=4096, description="Size of each copy")] = 64


def run(context: Context, settings: Settings) -> None:
    from nodeproof.checks.outputs import Outputs, distinct_words
    from nodeproof.device.streams import can_access_peer

    devices = context.devices
    numbers = [gpu.index for gpu in context.gpus]
    words = min(settings.mebibytes * MIB, *(device.memory().free // 8 for device in devices)) // 8
    data = [distinct_words(words, context.seed, device.torch) for device in devices]
    pairs = list(itertools.permutations(range(len(devices)), 2))
    through_host = []
    for source, target in pairs:
        sender, receiver = numbers[source], numbers[target]
        context.step(f"GPU {sender} to GPU {receiver}")
        if not can_access_peer(devices[source], devices[target]):
            through_host.append([sender, receiver])
        outputs = Outputs(data[target], partial(lambda sent, out: out.copy_(sent), data[source]), context.saboteur)
        timing = outputs.time(devices[source], settings.seconds / len(pairs))
        if outputs.wrong:
            what = f"sent GPU {receiver} a copy that arrived corrupted: {outputs.wrong}"
            context.wrong_answer(what, code="copy-corrupted", gpu=sender)
        context.measure_rate("bandwidth", 8 * words / 1e9, timing, gpu=sender, peer=receiver)
    context.fact("through_host", through_host)


CHECK = Check(
    name="gpu.peer-copy",
    summary="Copies between every pair of GPUs, in both directions",
    run=run,
    settings=Settings,
    metrics=(Metric("bandwidth", "GB/s", area="peer-link", role="speed", reference="nvlink-copy"),),
    scope="node",
    min_gpus=2,
    stage=Stage.TOGETHER,
    presets={"standard": {"seconds": 6}},
)
