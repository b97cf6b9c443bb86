"""The one sampler behind every timed figure."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from nodeproof.device.clock import Clock, Operation, wall_clock


@dataclass
class Timing:
    seconds: list[float] = field(default_factory=list)  # for one call, in each sample
    verified: bool = True
    start: float = field(default_factory=time.monotonic)
    end: float = 0.0


def sample(
    operation: Operation,
    verify: Callable[[], bool],
    *,
    seconds: float,
    clock: Clock = wall_clock,
    prepare: Operation = lambda: None,
    calls: int = 4,
    min_samples: int = 3,
    max_samples: int = 10_000,
) -> Timing:
    """Time batches of `calls` calls for about `seconds`, after one batch of warm-up.

    `prepare` runs before each batch and `verify` after it, both outside the timed span. `prepare` must spoil the
    output, so that an operation which does nothing fails. Sampling stops at the first wrong output. Slow samples
    are kept: we judge the machine, so throttling is evidence.
    """

    def batch() -> tuple[float, bool]:
        prepare()
        elapsed = clock(operation, calls)
        return max(elapsed, 1e-9) / calls, verify()

    warm_up, verified = batch()
    timing = Timing(seconds=[] if verified else [warm_up], verified=verified)
    while timing.verified and len(timing.seconds) < max_samples:
        if len(timing.seconds) >= min_samples and time.monotonic() - timing.start >= seconds:
            break
        elapsed, timing.verified = batch()
        timing.seconds.append(elapsed)
    timing.end = time.monotonic()
    return timing
