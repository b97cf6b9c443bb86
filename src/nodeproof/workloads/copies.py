"""Copies that run at the same time, each on a stream of its own."""

import contextlib
import ctypes
import itertools
import time
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from nodeproof.checks.context import Context
from nodeproof.checks.outputs import difference, distinct_words, poison
from nodeproof.checks.timer import Timing
from nodeproof.device.clock import Operation, wall_clock
from nodeproof.device.device import Device
from nodeproof.device.nvidia import cuda
from nodeproof.errors import CannotTest

if TYPE_CHECKING:
    from nodeproof.device.shapes import Copy, Route

_THREADS = 256
_HOLD_CYCLES = 2_000_000  # keeps each stream waiting until the first copies of all are queued
_RING_WORDS, _STRIDE, _HOPS = 1 << 18, 16 * 1031, 10_000  # 2 MiB, in strides of a prime number of cache lines


class Mover:
    def __init__(self, context: Context, *, pinned: bool) -> None:
        self._context = context
        self._devices = dict(zip((gpu.index for gpu in context.gpus), context.devices, strict=True))
        self._on_gpu = context.device.is_cuda
        self._pinned = pinned and self._on_gpu
        self._host_words = torch.empty(0, dtype=torch.int64)

    def can_reach(self, route: "Route") -> bool:
        """Whether the GPUs on a route have peer access to each other, which many boards by design do not."""
        pairs = [(c.by, end) for c in route.copies for end in (c.source, c.target) if end not in (None, c.by)]
        devices = [(self._device(near).torch, self._device(far).torch) for near, far in pairs]
        return not self._on_gpu or all(torch.cuda.can_device_access_peer(*pair) for pair in devices)

    def bandwidth(
        self, route: "Route", size: int, *, warm_up: int, calls: int, samples: int
    ) -> tuple[list[float], Timing]:
        """GB/s of the counted copies together, in each sample."""
        words = size // 16 * 2
        # Each side makes the data for itself, so the expected answer never crosses the link.
        data = {end: self._data(end, words) for end in {end for c in route.copies for end in (c.source, c.target)}}
        targets = [self._empty(copy.target, words) for copy in route.copies]
        lanes = [self._lane(route, c, data[c.source], target) for c, target in zip(route.copies, targets, strict=True)]
        self._time(lanes, max(warm_up, 1))
        rates, timing = list[float](), Timing()
        while timing.verified and len(rates) < samples:
            for target in targets:
                poison(target)
            seconds = self._time(lanes, calls)
            rates.append(
                sum(8 * words * calls / 1e9 / took for c, took in zip(route.copies, seconds, strict=True) if c.counted)
            )
            for copy, target in zip(route.copies, targets, strict=True):
                if timing.verified and (wrong := difference(target, data[copy.target])):
                    timing.verified = False
                    self._context.wrong_answer(
                        f"corrupted a copy on {route.name}: {wrong}", code="copy-corrupted", gpu=copy.by
                    )
        timing.end = time.monotonic()
        return rates, timing

    def latency(self, route: "Route") -> tuple[list[float], Timing]:
        """Nanoseconds for one load by a GPU from the source's memory."""
        copy, timing = route.copies[0], Timing()
        ring, end = self._empty(copy.source, _RING_WORDS), self._empty(copy.by, 1)
        ring.copy_((torch.arange(_RING_WORDS) + _STRIDE) % _RING_WORDS)
        self._reach(route, copy)

        def on_cpu() -> None:
            place, places = 0, ring.numpy()
            for _ in range(_HOPS):
                place = places[place]
            end.fill_(place)

        stream = self._stream(copy.by)
        with self._using(stream):
            chase = cuda.kernel("transfers", "chase", end, ring, _HOPS, blocks=1, threads=1) if stream else on_cpu
        lanes = [(self._context.saboteur.wrap(chase, lambda: end), stream)]
        self._time(lanes, 1)
        poison(end)
        (seconds,) = self._time(lanes, 1)
        timing.verified, timing.end = int(end) == _HOPS * _STRIDE % _RING_WORDS, time.monotonic()
        if not timing.verified:
            self._context.wrong_answer(f"read a wrong pointer on {route.name}", code="copy-corrupted", gpu=copy.by)
        return [1e9 * seconds / _HOPS], timing

    def _device(self, end: int | None) -> Device:
        if end is not None and end not in self._devices:
            raise CannotTest(f"GPU {end} cannot be used")
        return Device.cpu() if end is None else self._devices[end]

    def _empty(self, end: int | None, words: int) -> Tensor:
        return torch.empty(
            words, dtype=torch.int64, device=self._device(end).torch, pin_memory=self._pinned and end is None
        )

    def _data(self, end: int | None, words: int) -> Tensor:
        if end is not None:
            return distinct_words(words, self._context.seed, self._device(end).torch)
        if len(self._host_words) != words:  # slow to make, and the same for every route
            self._host_words = self._empty(None, words).copy_(
                distinct_words(words, self._context.seed, torch.device("cpu"))
            )
        return self._host_words

    def _reach(self, route: "Route", copy: "Copy") -> None:
        """Map the far GPU's memory, which torch does on its first copy between the two."""
        for end in {copy.source, copy.target} - {copy.by} if self._on_gpu else ():
            if end is None:
                if route.engine != "dma" and not self._pinned:
                    raise CannotTest("a kernel can reach only pinned memory")
                continue
            near, far = self._empty(copy.by, 2), self._empty(end, 2)
            near.copy_(far)
            far.copy_(near)

    def _lane(
        self, route: "Route", copy: "Copy", source: Tensor, target: Tensor
    ) -> tuple[Operation, torch.cuda.Stream | None]:
        self._reach(route, copy)
        stream, vectors = self._stream(copy.by), len(source) // 2
        move: Operation
        if stream is None:
            move = lambda: target.copy_(source)  # noqa: E731
        elif route.engine == "dma":
            move = _engine_copy(target, source, stream)
        else:
            with self._using(stream):
                blocks = -(-vectors // _THREADS)
                move = cuda.kernel("bandwidth", "copy", target, source, vectors, blocks=blocks, threads=_THREADS)
        return self._context.saboteur.wrap(move, lambda: target), stream

    def _stream(self, gpu: int) -> torch.cuda.Stream | None:
        return torch.cuda.Stream(self._device(gpu).torch) if self._on_gpu else None

    @staticmethod
    def _using(stream: torch.cuda.Stream | None) -> contextlib.ExitStack:
        stack = contextlib.ExitStack()
        if stream is not None:
            stack.enter_context(torch.cuda.device(stream.device))
            stack.enter_context(torch.cuda.stream(stream))
        return stack

    def _time(self, lanes: list[tuple[Operation, torch.cuda.Stream | None]], calls: int) -> list[float]:
        if not self._on_gpu:
            return [max(wall_clock(move, calls), 1e-9) for move, _ in lanes]
        for device in self._devices.values():
            device.synchronize()
        spans = [(torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)) for _ in lanes]
        # The lanes take turns at the queue, so that none has finished before another has begun.
        turn = calls if len(lanes) == 1 else 4
        for first, ((move, stream), (start, end)) in itertools.product(
            range(0, calls, turn), list(zip(lanes, spans, strict=True))
        ):
            with self._using(stream):
                if not first:
                    torch.cuda._sleep(_HOLD_CYCLES)
                    start.record()
                for _ in range(min(turn, calls - first)):
                    move()
                if first + turn >= calls:
                    end.record()
        for _, end in spans:
            end.synchronize()
        return [max(start.elapsed_time(end), 1e-6) / 1000 for start, end in spans]


def _engine_copy(target: Tensor, source: Tensor, stream: torch.cuda.Stream) -> Operation:
    """On the stream of the GPU that is to do the work. torch would use the source's, and join the two GPUs' streams."""
    copy = ctypes.CDLL("libcuda.so.1").cuMemcpyAsync
    arguments = [ctypes.c_uint64(n) for n in (target.data_ptr(), source.data_ptr(), source.nbytes, stream.cuda_stream)]

    def move() -> None:
        if status := copy(*arguments):
            raise RuntimeError(f"CUDA error {status} in a copy")

    return move
