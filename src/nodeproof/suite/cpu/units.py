"""The known-answer tests on each CPU core in turn."""

import itertools
import os
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from nodeproof.checks.context import Context
from nodeproof.checks.spec import Check, Metric, Stage
from nodeproof.numerics.exact import GemmProblem, draw_factors
from nodeproof.numerics.formats import FORMATS, safe_ranges
from nodeproof.verify.describe import describe

_SIZE = 192


@dataclass(frozen=True)
class Settings:
    seconds: Annotated[float, Meta(ge=0, le=30 * 86400, description="Repeat with new seeds for this long")] = 0


def run(context: Context, settings: Settings) -> None:
    import torch

    from nodeproof.verify.cores import KNOWN_ANSWERS, check_unit, pinned_to
    from nodeproof.verify.exact_product import ExactProduct

    def product(name: str, seed: int) -> ExactProduct:
        left, right = safe_ranges(FORMATS[name], _SIZE)
        problem = GemmProblem(
            format=FORMATS[name].name,
            rows=_SIZE,
            columns=_SIZE,
            depth=_SIZE,
            left_range=left,
            right_range=right,
            scaled=True,
        )
        return ExactProduct(draw_factors(problem, seed), context.device, context.saboteur)

    torch.set_num_threads(1)
    cores, tested, faulty, start = sorted(os.sched_getaffinity(0)), set[int](), set[int](), context.now()
    for rounds in itertools.count(1):
        if rounds & (rounds - 1) == 0:
            context.step(f"round {rounds}")
        # Each round's checksums come from another core, so no core is only ever compared with itself.
        with pinned_to(cores[rounds % len(cores)]):
            products = [product(name, (context.seed + rounds) % 2**32) for name in ("fp32", "fp64")]
            for each in products:
                _ = each.factors.checksums
        for core in (core for core in cores if core not in faulty):
            with pinned_to(core):
                found = [check_unit(unit, core, context.saboteur) for unit in KNOWN_ANSWERS]
                for each in products:
                    each.run()
                    found.append(each.evidence())
            tested.add(core)
            if evidence := next(filter(None, found), None):
                faulty.add(core)
                for wrong in evidence.wrong:
                    wrong.position["core"] = core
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
