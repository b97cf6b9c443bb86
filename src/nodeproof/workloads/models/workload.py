"""What the loop needs of a model that trains or infers, and the loop itself."""

import math
import statistics
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nodeproof.checks.context import Context
from nodeproof.checks.injection import FaultInjector
from nodeproof.checks.timer import Timing
from nodeproof.device.clock import Operation, wall_clock
from nodeproof.workloads.models.memory import reset_peak
from nodeproof.workloads.models.networks import ModelSpec
from nodeproof.workloads.models.settings import TorchSettings

_BLOCK = 4  # steps behind one sample of throughput, so that slow steps count and one hiccup does not
_STEADY_STEPS, _STEADY_SECONDS, _STEADY_DRIFT = 16, 1.0, 0.01
_LEAST_STEPS = 3
_PERCENTILES = (50, 90, 95, 99, 99.9)


class Workload(ABC):
    job: ModelSpec
    output: Tensor  # contiguous, and written in place by every step
    facts: dict[str, Any]
    on_host = False  # it runs on the CPU although the check has a GPU, which is then not to blame

    def prepare(self) -> None:  # noqa: B027
        """What comes before each timed step, outside its time."""

    @abstractmethod
    def step(self) -> None: ...

    @abstractmethod
    def fault(self) -> str | None:
        """What was wrong with the latest step. It continues a sentence that begins with the device's name."""

    def final_fault(self, step: Operation) -> str | None:
        """What only shows over many steps. It may take more of them."""
        return None

    def written(self) -> Tensor:
        """Where an injected fault strikes."""
        return self.output

    def state(self) -> Iterable[Tensor]:
        """What a fingerprint covers."""
        return [self.output]


class Feed:
    """One batch on the device. With `copy_inputs`, every step fetches it from the host again."""

    def __init__(self, job: ModelSpec, settings: TorchSettings, network: nn.Module, inputs: Tensor) -> None:
        if settings.channels_last and job.model.family == "vision":
            network.to(memory_format=torch.channels_last)
            inputs = inputs.contiguous(memory_format=torch.channels_last)
        self.inputs = inputs.to(job.device.torch)
        self._source: Tensor | None = None
        self._fresh: list[Tensor] = []
        if settings.copy_inputs and job.device.is_cuda:
            self._source = inputs.pin_memory() if settings.pin_inputs else inputs

    def renew(self) -> None:
        """A loader without pinning hands over new pages for each step, and releasing them takes part of that step."""
        if self._source is not None and not self._source.is_pinned():
            self._fresh[:] = [self._source.clone()]

    def __call__(self) -> Tensor:
        if self._source is None:
            return self.inputs
        return self.inputs.copy_(self._fresh.pop() if self._fresh else self._source, non_blocking=True)


def stepper(workload: Workload, injector: FaultInjector) -> Operation:
    """One whole step. It first spoils the output, so that a step which does nothing fails."""
    operation = injector.wrap(workload.step, workload.written)

    def step() -> None:
        workload.output.fill_(math.nan)
        operation()
        workload.job.device.synchronize()

    return step


@dataclass
class Steps:
    timing: Timing
    stopped: str  # "steady", "seconds", "steps" or "fault"
    fault: str | None = None


def time_steps(workload: Workload, step: Operation, *, warmup: int, seconds: float, steps: int = 0) -> Steps:
    """Time each step by the wall clock, since launching is part of a job's speed, and verify it outside that span."""
    for _ in range(warmup):
        elapsed = wall_clock(step, 1)
        if fault := workload.fault():
            return Steps(Timing([elapsed], verified=False, end=time.monotonic()), "fault", fault)
    reset_peak(workload.job.device)  # the reference and cuDNN's trials are no part of a step
    timing, stopped, next_look = Timing(), "", _STEADY_STEPS
    while not stopped:
        workload.prepare()
        timing.seconds.append(wall_clock(step, 1))
        timing.end, count = time.monotonic(), len(timing.seconds)
        if fault := workload.fault():
            stopped = "fault"
        elif steps:
            stopped = "steps" if count == steps else ""
        elif count >= _LEAST_STEPS and timing.end - timing.start >= seconds:
            stopped = "seconds"
        elif count == next_look:
            stopped, next_look = "steady" if is_steady(timing.seconds) else "", count + count // 4
    fault = fault or workload.final_fault(step)
    timing.verified = fault is None
    return Steps(timing, stopped, fault)


def is_steady(seconds: Sequence[float]) -> bool:
    """Whether enough was timed, and the second half of it ran as fast as the first."""
    if len(seconds) < _STEADY_STEPS or sum(seconds) < _STEADY_SECONDS:
        return False
    early, late = statistics.median(seconds[: len(seconds) // 2]), statistics.median(seconds[len(seconds) // 2 :])
    return abs(late - early) <= _STEADY_DRIFT * early


def rates(seconds: Sequence[float], batch_size: int) -> list[float]:
    starts = range(0, max(len(seconds) - _BLOCK, 0) + 1, _BLOCK)
    return [batch_size / statistics.fmean(seconds[start : start + _BLOCK]) for start in starts]


def report_times(context: Context, part: str, timing: Timing, batch_size: int) -> dict[str, Any]:
    """Send the measurements, and give the further figures that belong among the facts."""
    milliseconds = [1000 * seconds for seconds in timing.seconds]
    ranks = np.percentile(milliseconds, _PERCENTILES, method="inverted_cdf").tolist()
    percentiles = {f"p{rank}": round(value, 5) for rank, value in zip(_PERCENTILES, ranks, strict=True)}
    context.measure_timed("throughput", rates(timing.seconds, batch_size), timing, part=part)
    context.measure_timed("step_time", milliseconds, timing, part=part)
    for name in ("p90", "p99"):
        context.measure_timed(f"step_time_{name}", [percentiles[name]], timing, part=part)
    return {"steps": len(milliseconds), "step_ms": {"mean": round(statistics.fmean(milliseconds), 5), **percentiles}}
