"""From the rates of the parts: how much of its time the model waits, for what, and what would mend it."""

import math
from dataclasses import dataclass
from typing import Literal

from nodeproof.judge.observations import LEAST_STALL

Limit = Literal["none", "storage", "decoding", "copying"]
_HEADROOM = 1.1  # a loader that only just keeps up stalls at every hiccup


@dataclass(frozen=True)
class PipelineRates:
    """Images a second."""

    storage: float  # read, and not decoded
    loader: float  # read, decoded and put in batches
    copy: float  # from the host to the device
    cached: float  # the model, on a batch that is already on the device
    together: float

    @property
    def stall(self) -> float:
        return max(0.0, 1 - self.together / self.cached)

    @property
    def limit(self) -> Limit:
        """The stage that accounts for at least half of the time lost."""
        if self.stall < LEAST_STALL:
            return "none"
        # The loader works beside the model, but the copy comes before each step.
        if 1 / self.copy >= (1 / self.together - 1 / self.cached) / 2 and self.loader > self.copy_and_model:
            return "copying"
        return "storage" if self.storage < 2 * self.loader and self.loader < self.cached else "decoding"

    @property
    def copy_and_model(self) -> float:
        return 1 / (1 / self.copy + 1 / self.cached)

    def workers_needed(self, workers: int, cpus: int) -> int:
        """By proportion. Workers beyond the CPUs add nothing to decoding, but they do overlap waits for storage."""
        effective = workers if self.limit == "storage" else min(workers, cpus)
        return max(1, math.ceil(effective * _HEADROOM * self.cached / self.loader))


def advice(rates: PipelineRates, workers: int, cpus: int, loader: str) -> str:
    needed = rates.workers_needed(workers, cpus)
    if rates.limit == "copying":
        return "More workers will not help. Copy 8-bit images and normalise them on the GPU, and run gpu.host-copy."
    if rates.limit == "storage":
        return f"Move the images to a faster disk, or try {needed} workers if the storage serves more readers at once."
    if workers < needed <= cpus:
        return f"Use {needed} workers."
    other = "Try `loader: dali`, which decodes on a GPU, or store" if loader == "torch" else "Store"
    if needed > cpus:
        return f"It would take {needed} workers with a CPU each, and this job has {cpus}. {other} smaller images."
    return f"The loader keeps up alone, but competes with the training process. {other} smaller images."
