"""The one timing loop, and the rules that end it."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from nodeproof.device.clock import Operation, wall_clock

StopReason = Literal["count", "seconds", "steady", "fault"]
Work = TypeVar("Work")  # an Operation, unless the clock takes something else

_STEADY_SAMPLES = 16
_STEADY_SECONDS = 1.0
_STEADY_DRIFT = 0.01


@dataclass
class Timing:
    seconds: list[float] = field(default_factory=list)  # for one call, in each sample
    verified: bool = True
    start: float = field(default_factory=time.monotonic)
    end: float = 0.0
    stopped: StopReason | None = None


# Asked before each sample. It gives the reason to stop, or None to go on.
StopRule = Callable[[Timing], StopReason | None]


@dataclass(frozen=True)
class AfterSamples:
    count: int

    def __call__(self, timing: Timing) -> StopReason | None:
        return "count" if len(timing.seconds) >= self.count else None


@dataclass(frozen=True)
class AfterSeconds:
    """By the host's clock, with preparing and verifying counted in."""

    seconds: float
    min_samples: int = 3
    max_samples: float = 10_000

    def __call__(self, timing: Timing) -> StopReason | None:
        taken = len(timing.seconds)
        if taken >= self.max_samples:
            return "count"
        if taken >= self.min_samples and time.monotonic() - timing.start >= self.seconds:
            return "seconds"
        return None


class WhenSteady:
    """Once the samples no longer drift, or else after `seconds`. It serves one run of the loop."""

    def __init__(self, seconds: float) -> None:
        self._out_of_time = AfterSeconds(seconds, max_samples=math.inf)
        self._next_look = _STEADY_SAMPLES

    def __call__(self, timing: Timing) -> StopReason | None:
        if reason := self._out_of_time(timing):
            return reason
        if len(timing.seconds) != self._next_look:
            return None
        self._next_look += self._next_look // 4
        return "steady" if is_steady(timing.seconds) else None


def is_steady(seconds: Sequence[float]) -> bool:
    """Whether enough was timed, and the second half of it ran as fast as the first."""
    if len(seconds) < _STEADY_SAMPLES or sum(seconds) < _STEADY_SECONDS:
        return False
    half = len(seconds) // 2
    early = statistics.median(seconds[:half])
    late = statistics.median(seconds[half:])
    return abs(late - early) <= _STEADY_DRIFT * early


def sample(
    operation: Work,
    verify: Callable[[], bool],
    *,
    seconds: float = 0,
    stop: StopRule | None = None,
    clock: Callable[[Work, int], float] = wall_clock,  # type: ignore[assignment]
    prepare: Operation = lambda: None,
    calls: int = 4,
    warm_up: int = 1,
) -> Timing:
    """Time batches of `calls` calls for about `seconds`, or else until `stop` says so.

    `prepare` runs before each batch and `verify` after it, both outside the timed span. `prepare` must spoil the
    output, so that an operation which does nothing fails. The first `warm_up` batches are verified and not counted.
    Sampling stops at the first wrong output. Slow samples are kept: we judge the machine, so throttling is evidence.
    """

    def batch() -> tuple[float, bool]:
        prepare()
        elapsed = clock(operation, calls)
        return max(elapsed, 1e-9) / calls, verify()

    for _ in range(warm_up):
        elapsed, verified = batch()
        if not verified:
            now = time.monotonic()
            return Timing([elapsed], verified=False, start=now, end=now, stopped="fault")

    stop = stop or AfterSeconds(seconds)
    timing = Timing()
    timing.stopped = stop(timing)
    while timing.stopped is None:
        elapsed, timing.verified = batch()
        timing.seconds.append(elapsed)
        timing.stopped = stop(timing) if timing.verified else "fault"
    timing.end = time.monotonic()
    return timing
