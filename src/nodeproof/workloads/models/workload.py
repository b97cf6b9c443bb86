"""What timing needs of a model that trains or infers, and the figures that come of it."""

import math
import statistics
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nodeproof.checks.context import Context
from nodeproof.checks.injection import FaultInjector
from nodeproof.checks.timer import AfterSamples, StopReason, StopRule, Timing, WhenSteady, sample
from nodeproof.device.clock import Operation, wall_clock
from nodeproof.device.memory import pinned_for
from nodeproof.workloads.models.memory import reset_peak
from nodeproof.workloads.models.networks import ModelSpec
from nodeproof.workloads.models.settings import TorchSettings

_BLOCK = 4  # steps behind one sample of throughput, so that slow steps count and one hiccup does not
_PERCENTILES = (50, 90, 95, 99, 99.9)


class Workload(ABC):
    spec: ModelSpec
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

    def agreed(self, stop: bool) -> bool:
        """Whether any of those that take the steps together wants to stop."""
        return stop

    def written(self) -> Tensor:
        """Where an injected fault strikes."""
        return self.output

    def state(self) -> Iterable[Tensor]:
        """What a fingerprint covers."""
        return [self.output]


class Feed:
    """One batch on the device. With `copy_inputs`, every step fetches it from the host again."""

    def __init__(self, spec: ModelSpec, settings: TorchSettings, network: nn.Module, inputs: Tensor) -> None:
        if settings.channels_last and spec.model.family == "vision":
            network.to(memory_format=torch.channels_last)
            inputs = inputs.contiguous(memory_format=torch.channels_last)
        self.inputs = inputs.to(spec.device.torch)
        self._source: Tensor | None = None
        self._fresh: list[Tensor] = []
        if settings.copy_inputs and spec.device.is_gpu:
            self._source = pinned_for(spec.device, inputs) if settings.pin_inputs else inputs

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
        workload.spec.device.synchronize()

    return step


@dataclass
class TimedSteps:
    timing: Timing
    fault: str | None

    @property
    def stopped(self) -> str | None:
        """Why the timing ended, in the words of the settings."""
        return "steps" if self.timing.stopped == "count" else self.timing.stopped


def time_steps(workload: Workload, step: Operation, *, warmup: int, seconds: float, steps: int = 0) -> TimedSteps:
    """Time each step by the wall clock, since launching is part of its speed, and verify it outside that span."""
    fault = None

    def verify() -> bool:
        nonlocal fault
        fault = workload.fault()
        return fault is None

    warm, stop = _stop_rules(workload, AfterSamples(warmup), AfterSamples(steps) if steps else WhenSteady(seconds))
    warming = sample(step, verify, stop=warm, clock=wall_clock, calls=1, warm_up=0)
    if not warming.verified:
        return TimedSteps(replace(warming, seconds=warming.seconds[-1:]), fault)
    reset_peak(workload.spec.device)  # the reference and the autotuner's trials are no part of a step
    timing = sample(step, verify, stop=stop, clock=wall_clock, prepare=workload.prepare, calls=1, warm_up=0)
    fault = fault or workload.final_fault(step)
    timing.verified = fault is None
    return TimedSteps(timing, fault)


def _stop_rules(workload: Workload, warm: StopRule, timed: StopRule) -> tuple[StopRule, StopRule]:
    """The same two, under the settings' `duration` or `time_limit`. The warm-up counts towards either."""
    settings = workload.spec.settings
    if not isinstance(settings, TorchSettings) or not (settings.duration or settings.time_limit):
        return warm, timed
    end = time.monotonic() + min(filter(None, (settings.duration, settings.time_limit)))

    def out_of_time(timing: Timing) -> StopReason | None:
        return "seconds" if timing.seconds and workload.agreed(time.monotonic() >= end) else None

    def limited(rule: StopRule) -> StopRule:
        return lambda timing: rule(timing) or out_of_time(timing)

    return limited(warm), out_of_time if settings.duration else limited(timed)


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
