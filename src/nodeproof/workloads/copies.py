"""Copies that run at the same time, each on a stream of its own."""

import math
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import torch
from torch import Tensor

from nodeproof.checks.context import Context
from nodeproof.checks.outputs import difference, distinct_words, poison
from nodeproof.checks.timer import AfterSamples, Timing, sample
from nodeproof.device.clock import Operation, wall_clock
from nodeproof.device.device import Device
from nodeproof.device.launch import kernel
from nodeproof.device.shapes import Copy, Route
from nodeproof.device.streams import GpuStream, can_access_peer, time_side_by_side
from nodeproof.errors import CannotTest

_THREADS = 256
# The pointer chase goes through 2 MiB, in strides of a prime number of cache lines.
_RING_WORDS = 1 << 18
_STRIDE = 16 * 1031
_HOPS = 10_000


class _Transfer(NamedTuple):
    operation: Operation
    stream: GpuStream | None  # None where the CPU stands in
    counted: bool = True


class RouteCopier:
    """An end of a copy is a GPU's index, or None for the host."""

    def __init__(self, context: Context, *, pinned: bool) -> None:
        self._context = context
        self._devices = {gpu.index: device for gpu, device in zip(context.gpus, context.devices, strict=True)}
        self._on_gpu = context.device.is_gpu
        self._pinned = pinned and self._on_gpu
        self._host_words = torch.empty(0, dtype=torch.int64)

    def can_reach(self, route: Route) -> bool:
        """Whether each GPU that does a copy has peer access to the other GPUs of that copy."""
        pairs = [
            (self._device(copy.by), self._device(end))
            for copy in route.copies
            for end in (copy.source, copy.target)
            if end not in (None, copy.by)
        ]
        return all(can_access_peer(near, far) for near, far in pairs)

    def bandwidth(
        self, route: Route, size: int, *, warm_up: int, calls: int, samples: int
    ) -> tuple[list[float], Timing]:
        """GB/s of the counted copies together, in each sample."""
        words = size // 16 * 2
        ends = {end for copy in route.copies for end in (copy.source, copy.target)}
        # Each side makes the data for itself, so the expected answer never crosses the link.
        data = {end: self._data(end, words) for end in ends}
        targets = [(copy, self._empty(copy.target, words)) for copy in route.copies]
        transfers = [self._transfer(route, copy, data[copy.source], target) for copy, target in targets]

        def prepare() -> None:
            for _, target in targets:
                poison(target)

        def verify() -> bool:
            for copy, target in targets:
                if wrong := difference(target, data[copy.target]):
                    what = f"corrupted a copy on {route.name}: {wrong}"
                    self._context.wrong_answer(what, code="copy-corrupted", gpu=copy.by)
                    return False
            return True

        self._clock(transfers, max(warm_up, 1))
        stop = AfterSamples(samples)
        timing = sample(transfers, verify, stop=stop, clock=self._clock, prepare=prepare, calls=calls, warm_up=0)
        return [8 * words / 1e9 / seconds for seconds in timing.seconds], timing

    def latency(self, route: Route) -> tuple[list[float], Timing]:
        """Nanoseconds for one load by a GPU from the source's memory."""
        copy = route.copies[0]
        ring = self._empty(copy.source, _RING_WORDS)
        last = self._empty(copy.by, 1)
        ring.copy_((torch.arange(_RING_WORDS) + _STRIDE) % _RING_WORDS)
        self._map_memory(route, copy)

        def chase_on_cpu() -> None:
            places = ring.numpy()
            place = 0
            for _ in range(_HOPS):
                place = places[place]
            last.fill_(place)

        stream = self._stream(copy.by)
        with _on(stream):
            chase = kernel("transfers", "chase", last, ring, _HOPS, blocks=1, threads=1) if stream else chase_on_cpu
        transfers = [_Transfer(self._context.saboteur.wrap(chase, lambda: last), stream)]
        self._clock(transfers, 1)
        timing = sample(
            transfers,
            lambda: int(last) == _HOPS * _STRIDE % _RING_WORDS,
            stop=AfterSamples(1),
            clock=self._clock,
            prepare=lambda: poison(last),
            calls=1,
            warm_up=0,
        )
        if not timing.verified:
            self._context.wrong_answer(f"read a wrong pointer on {route.name}", code="copy-corrupted", gpu=copy.by)
        return [1e9 * seconds / _HOPS for seconds in timing.seconds], timing

    def _device(self, end: int | None) -> Device:
        if end is None:
            return Device.cpu()
        if end not in self._devices:
            raise CannotTest(f"GPU {end} cannot be used")
        return self._devices[end]

    def _empty(self, end: int | None, words: int) -> Tensor:
        pinned = self._pinned and end is None
        return torch.empty(words, dtype=torch.int64, device=self._device(end).torch, pin_memory=pinned)

    def _data(self, end: int | None, words: int) -> Tensor:
        seed = self._context.seed
        if end is not None:
            return distinct_words(words, seed, self._device(end).torch)
        if len(self._host_words) != words:  # slow to make, and the same for every route
            self._host_words = self._empty(None, words).copy_(distinct_words(words, seed, torch.device("cpu")))
        return self._host_words

    def _map_memory(self, route: Route, copy: Copy) -> None:
        """Let the GPU that does the copy reach both ends. torch maps a peer's memory on its first copy to it."""
        if not self._on_gpu:
            return
        for end in {copy.source, copy.target} - {copy.by}:
            if end is not None:
                near = self._empty(copy.by, 2)
                far = self._empty(end, 2)
                near.copy_(far)
                far.copy_(near)
            elif route.engine != "dma" and not self._pinned:
                raise CannotTest("a kernel can reach only pinned memory")

    def _transfer(self, route: Route, copy: Copy, source: Tensor, target: Tensor) -> _Transfer:
        self._map_memory(route, copy)
        stream = self._stream(copy.by)
        operation = _prepare_copy(route, stream, source, target)
        return _Transfer(self._context.saboteur.wrap(operation, lambda: target), stream, copy.counted)

    def _stream(self, gpu: int) -> GpuStream | None:
        return GpuStream(self._device(gpu)) if self._on_gpu else None

    def _clock(self, transfers: list[_Transfer], calls: int) -> float:
        """The seconds that one transfer would take at the sum of the counted ones' rates."""
        if self._on_gpu:
            for device in self._devices.values():
                device.synchronize()
            spans = time_side_by_side([(each.operation, each.stream) for each in transfers if each.stream], calls)
        else:
            spans = [max(wall_clock(each.operation, calls), 1e-9) for each in transfers]
        rate = sum(1 / seconds for each, seconds in zip(transfers, spans, strict=True) if each.counted)
        return 1 / rate if rate else math.inf


def _prepare_copy(route: Route, stream: GpuStream | None, source: Tensor, target: Tensor) -> Operation:
    if stream is None:
        return lambda: target.copy_(source)
    if route.engine == "dma":
        return stream.prepare_copy(target, source)
    vectors = len(source) // 2
    with stream.current():
        return kernel("bandwidth", "copy", target, source, vectors, blocks=-(-vectors // _THREADS), threads=_THREADS)


def _on(stream: GpuStream | None) -> AbstractContextManager[None]:
    return stream.current() if stream else nullcontext()
