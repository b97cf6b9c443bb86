"""Sustained products at full power, with every element verified."""

import contextlib
import statistics
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from nodeproof.checks.context import Context
from nodeproof.checks.spec import Check, Metric, Stage
from nodeproof.probes.nvidia.gpu import read_power
from nodeproof.probes.nvidia.nvml import NvmlError, open_nvml
from nodeproof.records.facts import FINGERPRINT_SEED, FINGERPRINTS, RATES
from nodeproof.verify.describe import describe

_MAX_POINTS = 500


@dataclass(frozen=True)
class Settings:
    seconds: Annotated[float, Meta(gt=0, le=30 * 86400, description="Length of the burn")] = 8
    size: Annotated[int, Meta(ge=64, le=16384, multiple_of=32, description="Typical side of the matrices")] = 8192


def run(context: Context, settings: Settings) -> None:
    from nodeproof.verify.matmul import ignore_overrides
    from nodeproof.workloads.burn import Segment, burn, main_format, schedule

    def announce(segment: Segment) -> None:
        context.step(f"{segment.phase}, {segment.problem.format}")

    ignore_overrides()
    device = context.device
    segments = schedule(device, settings.size, settings.seconds, context.seed)
    rates, watts, start = list[tuple[float, float]](), list[float](), context.now()
    verified_work, fingerprints, faulty = defaultdict[str, float](float), dict[str, str](), set[tuple[str, str]]()
    with _power_readings(context) as readings:
        for outcome in burn(device, segments, context.saboteur, announce):
            problem, phase = outcome.segment.problem, outcome.segment.phase
            if outcome.evidence is None:
                verified_work[problem.format] += outcome.products * problem.tera_operations
            elif (kind := (outcome.evidence.operation, problem.format)) not in faulty:
                faulty.add(kind)
                context.wrong_answer(describe(outcome.evidence), outcome.evidence)
            if outcome.fingerprint and outcome.segment.seed == 0 and outcome.evidence is None:
                fingerprints[f"{problem.format} {problem.rows}"] = outcome.fingerprint
            if phase == "sustained":
                rates.append((round(outcome.end - context.origin, 2), float(f"{outcome.rate:.5g}")))
                # The power controller swings around its limit, which only an average shows fairly.
                drawn = [power for moment, power in readings if moment > outcome.start]
                watts += [statistics.fmean(drawn)] if drawn else []
            readings.clear()
    span = {"start": round(start, 3), "end": round(context.now(), 3)}
    context.measure(main_format(device).name, [rate for _, rate in rates], verified=not faulty, **span)
    if watts:
        context.measure("power", watts, verified=not faulty, **span)
    context.fact("verified_tera_operations", {name: round(work, 3) for name, work in verified_work.items()})
    context.fact(FINGERPRINTS, fingerprints)
    context.fact(FINGERPRINT_SEED, 0)
    context.fact(RATES, rates[:: 1 + len(rates) // _MAX_POINTS])


@contextlib.contextmanager
def _power_readings(context: Context) -> Iterator[list[tuple[float, float]]]:
    """A list that grows by a time and a power twenty times a second."""
    readings, stop = list[tuple[float, float]](), threading.Event()

    def watch() -> None:
        with contextlib.suppress(NvmlError):
            nvml = open_nvml()
            while not stop.wait(0.05) and (power := read_power(nvml, context.gpu.index)) is not None:
                readings.append((time.monotonic(), power))

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield readings
    finally:
        stop.set()


CHECK = Check(
    name="gpu.burn",
    summary="Sustained products in every precision and load steps, each element verified at a tolerance of zero",
    run=run,
    settings=Settings,
    metrics=(
        Metric("bf16", "TFLOP/s", area="compute", role="speed", reference="sustained-bf16"),
        Metric("fp16", "TFLOP/s", area="compute", role="speed", reference="sustained-fp16"),
        Metric("fp32", "TFLOP/s", area="compute", role="speed", reference="sustained-fp32"),
        Metric("power", "W", area="power", role="reading", reference="power-limit"),
    ),
    scope="gpu",
    stage=Stage.LOAD,
    order=10,
    soaks=True,
    presets={"standard": {"seconds": 180}},
)
