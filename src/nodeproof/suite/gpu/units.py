"""The same known work on every SM and each kind of unit in it, while the GPU is hot."""

import itertools
import statistics
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from nodeproof.checks.context import Context
from nodeproof.checks.spec import Check, Metric, Stage
from nodeproof.numerics.exact import draw_factors
from nodeproof.records.facts import SLOWEST_SMS
from nodeproof.verify.describe import describe

_MIN_ROUNDS = 3
_HEATING_GEMMS = 4


@dataclass(frozen=True)
class Settings:
    seconds: Annotated[float, Meta(ge=0, le=86400, description="Repeat with new seeds for this long")] = 0.4


def run(context: Context, settings: Settings) -> None:
    from nodeproof.checks.injection import FaultInjector
    from nodeproof.verify.exact_gemm import ExactGemm
    from nodeproof.verify.units import UnitTest
    from nodeproof.workloads.burn import sustained_problem

    device = context.device
    test = UnitTest(device, context.saboteur)
    heater = ExactGemm(draw_factors(sustained_problem(device, 8192), context.seed), device, FaultInjector())
    fastest: dict[str, dict[int, int]] = {unit: {} for unit in test.units}  # nanoseconds, by unit and SM
    faulty: set[str] = set()
    start = context.now()
    for rounds in itertools.count(1):
        context.step(f"round {rounds}")
        for unit in test.units:
            for _ in range(_HEATING_GEMMS):
                heater.run()
            outcome = test.run(unit, (context.seed + rounds * 0x9E3779B9) % 2**32)
            for sm, nanoseconds in outcome.nanoseconds.items():
                fastest[unit][sm] = min(nanoseconds, fastest[unit].get(sm, nanoseconds))
            if outcome.evidence and unit not in faulty:
                faulty.add(unit)
                others = f" ({len(outcome.wrong_sms)} SMs in all)" if len(outcome.wrong_sms) > 1 else ""
                context.wrong_answer(describe(outcome.evidence) + others, outcome.evidence)
        if rounds >= _MIN_ROUNDS and context.now() - start >= settings.seconds:
            break
    if evidence := heater.evidence():
        context.wrong_answer(describe(evidence), evidence)
    span = {"start": round(start, 3), "end": round(context.now(), 3)}
    context.measure("sms_covered", [min(map(len, fastest.values())) / test.sms] * rounds, verified=not faulty, **span)
    context.fact("sms", test.sms)
    _report_slowest(context, fastest, not faulty, span)


def _report_slowest(
    context: Context, fastest: dict[str, dict[int, int]], verified: bool, span: dict[str, float]
) -> None:
    slowest = {unit: max(times, key=times.__getitem__) for unit, times in fastest.items() if times}
    for unit, sm in slowest.items():
        ratio = fastest[unit][sm] / max(1, statistics.median(fastest[unit].values()))
        context.measure("slowest_sm", [ratio], part=unit, verified=verified, **span)
    context.fact(SLOWEST_SMS, slowest)


CHECK = Check(
    name="gpu.units",
    summary="Known answers on every SM: integer, float, special and tensor units, shared memory, shuffles, atomics",
    run=run,
    settings=Settings,
    metrics=(
        Metric("sms_covered", "share", area="compute", role="share", reference="sms-covered"),
        Metric("slowest_sm", "x median", "lower", area="compute", role="reading", reference="sm-balance"),
    ),
    scope="gpu",
    stage=Stage.LOAD,
    order=20,
    presets={"standard": {"seconds": 15}},
)
