"""Time the loader alone, the model on a cached batch, and both together."""

import math
import shutil
import statistics
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from nodeproof.checks.context import Context
from nodeproof.checks.timer import AfterSeconds, sample
from nodeproof.device.memory import pinned_for
from nodeproof.errors import CannotTest
from nodeproof.probes.host import available_memory
from nodeproof.workloads.loading import loaders
from nodeproof.workloads.loading.images import (
    decode,
    find_corrupt,
    is_colour_jpeg,
    require_a_sound_one,
    storage_rate,
)
from nodeproof.workloads.loading.loaders import Batches, DaliError, ImageSource
from nodeproof.workloads.loading.settings import PipelineSettings
from nodeproof.workloads.loading.stall import PipelineRates
from nodeproof.workloads.models.training import Training
from nodeproof.workloads.models.workload import stepper, time_steps

_COMPARED = 8
_MOST_LEVELS = 6  # on average, of 255: nvJPEG rounds and spreads colours in its own way, and libjpeg is exact
_BRIGHTEST = 2.7  # a normalised pixel


class WrongResult(Exception):
    """A stage gave a wrong result. The text continues a sentence that begins with the device's name."""


def workers_that_fit(batch_bytes: int, gpus: int) -> int:
    """DataLoader's batches pass through /dev/shm, of which a container may have very little."""
    room = min(shutil.disk_usage("/dev/shm").free, available_memory() // 3)
    return (room // gpus // batch_bytes - 2) // loaders.PREFETCH


@dataclass
class LoaderTrial:
    context: Context
    settings: PipelineSettings
    source: ImageSource
    training: Training

    @property
    def dali(self) -> bool:
        return self.settings.loader == "dali"

    def rates(self) -> PipelineRates:
        self.context.step("the model on a cached batch")
        cached = self._cached()
        copy = self._copy()
        self.context.step("storage")
        # DALI has one reader, however many threads decode.
        storage = storage_rate(self.source.files, 1 if self.dali else self.source.workers, 0.05 * self.settings.seconds)
        loader, together = self._with_dali() if self.dali else self._stream(loaders.torch_batches(self.source))
        return PipelineRates(storage, loader, copy, cached, together)

    def _cached(self) -> float:
        step = stepper(self.training, self.context.saboteur)
        timed = time_steps(self.training, step, warmup=2, seconds=0.2 * self.settings.seconds)
        if timed.fault:
            raise WrongResult(timed.fault)
        return self.source.batch_size * len(timed.timing.seconds) / sum(timed.timing.seconds)

    def _copy(self) -> float:
        device = self.source.device
        expected = self.training.feed.inputs.contiguous()
        batch = pinned_for(device, expected.cpu())
        arrived = torch.empty_like(expected)
        copy = self.context.saboteur.wrap(lambda: arrived.copy_(batch, non_blocking=True), lambda: arrived)
        timing = sample(
            copy, lambda: torch.equal(arrived, expected), seconds=0.05, clock=device.clock, prepare=arrived.zero_
        )
        if not timing.verified:
            raise WrongResult("received other pixels than were copied to it")
        return self.source.batch_size / float(np.median(timing.seconds))

    def _with_dali(self) -> tuple[float, float]:
        # DALI takes no name that is not UTF-8.
        source = replace(self.source, files=[path for path in self.source.files if _is_utf8(path)])
        try:
            self._compare_decoders(source)
            return self._stream(loaders.dali_batches(source))
        except DaliError:
            self.context.step("looking for the files that stopped DALI")
        checked, corrupt = find_corrupt(source.files, source.workers, self.settings.scan_seconds)
        source.corrupt.update(corrupt)
        require_a_sound_one(checked, corrupt)
        source.files = [path for path in source.files[:checked] if path not in corrupt]
        try:
            self._compare_decoders(source)
            return self._stream(loaders.dali_batches(source))
        except DaliError as error:
            raise CannotTest(f"DALI failed on files that Pillow decodes: {error}") from error

    def _compare_decoders(self, source: ImageSource) -> None:
        """Only colour JPEGs: the two libraries may rightly differ on CMYK, transparency and 16 bits."""
        files = [path for path in source.files[:_COMPARED] if is_colour_jpeg(path)]
        if not files:
            return
        decoded = loaders.dali_pixels(replace(source, files=files))
        levels = [
            float(np.abs(ours.astype(int) - theirs).mean()) if ours.shape == theirs.shape else 255.0
            for ours, theirs in zip(decoded, (np.asarray(decode(path)) for path in files), strict=True)
        ]
        self.context.fact("levels_from_pillow", round(float(np.median(levels)), 3))
        if np.median(levels) > _MOST_LEVELS:
            raise WrongResult(
                f"decodes JPEGs wrongly in DALI: pixels differ from Pillow's by {np.median(levels):.0f} of 255"
            )

    def _stream(self, batches: Batches) -> tuple[float, float]:
        """The loader goes first, which leaves its queue empty: the model cannot then live on batches made earlier."""
        training = self.training
        inputs = training.feed.inputs

        def learn(batch: Tensor) -> None:
            training.learn(inputs.copy_(batch.to(inputs.device, non_blocking=True)))
            if fault := training.fault():
                raise WrongResult(fault)

        with closing(batches):
            self.context.step("the loader alone")
            loader = self._rate(batches, _inspect, 0.3 * self.settings.seconds)
            self.context.step("the loader and the model together")
            return loader, self._rate(batches, learn, 0.45 * self.settings.seconds)

    def _rate(self, batches: Batches, use: Callable[[Tensor], None], seconds: float) -> float:
        """DataLoader's workers deliver in bursts, so only whole rounds of them are timed, after one of warm-up."""
        per_round = loaders.PREFETCH if self.dali else self.source.workers
        stop = AfterSeconds(seconds, min_samples=2, max_samples=math.inf)
        timing = sample(lambda: use(next(batches)), lambda: True, stop=stop, calls=per_round)  # `use` verifies
        return self.source.batch_size / statistics.fmean(timing.seconds)


def _is_utf8(path: str) -> bool:
    try:
        path.encode()
    except UnicodeEncodeError:
        return False
    return True


def _inspect(batch: Tensor) -> None:
    """Of each image, the middle row: reading all of it would slow the loader that is being timed."""
    if not batch[:, :, batch.shape[2] // 2].abs().max() <= _BRIGHTEST:
        raise WrongResult("was given a batch whose values are not those of normalised pixels")
