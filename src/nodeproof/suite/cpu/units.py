"""The known-answer tests on each CPU core in turn."""

import itertools
import os
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from nodeproof.checks.context import Context
from nodeproof.checks.spec import Check, Metric, Stage
from nodeproof.verify.describe import describe


@dataclass(frozen=True)
class Settings:
    seconds: Annotated[float, Meta(ge=0, le=30 * 86400, description="Repeat with new seeds for this long")] = 0


def run(context: Context, settings: Settings) -> None:
    import torch

    from nodeproof.verify.cores import check_core, prepare_gemms

    torch.set_num_threads(1)
    cores = sorted(os.sched_getaffinity(0))
    tested: set[int] = set()
    faulty: set[int] = set()
    start = context.now()
    for rounds in itertools.count(1):
        if rounds.bit_count() == 1:  # ever more rarely, since a soak has millions
            context.step(f"round {rounds}")
        # Each round's checksums come from another core, so no core is only ever compared with itself.
        gemms = prepare_gemms(cores[rounds % len(cores)], (context.seed + rounds) % 2**32, context.saboteur)
        for core in sorted(set(cores) - faulty):
            tested.add(core)
            if evidence := check_core(core, gemms, context.saboteur):
                faulty.add(core)
                context.wrong_answer(describe(evidence), evidence)
        if len(faulty) == len(cores) or (rounds >= 2 and context.now() - start >= settings.seconds):
            break
    context.fact("cores", len(cores))
    context.measure("cores_covered", [len(tested) / len(cores)] * min(rounds, 10_000), verified=not faulty)


CHECK = Check(
    name="cpu.units",
    summary="Known answers on each CPU core: integer, FP32, FP64 and exact matrix products",
    run=run,
    settings=Settings,
    metrics=(Metric("cores_covered", "share", area="host", role="share"),),
    scope="host",
    stage=Stage.LOAD,
    order=90,
    soaks=True,
    presets={"standard": {"seconds": 160}},
)
