"""Write patterns over a device's memory, and read them back."""

import itertools
from functools import partial

import numpy as np
import torch
from torch import Tensor

from nodeproof.checks.injection import FaultInjector
from nodeproof.checks.outputs import hexadecimal
from nodeproof.device.device import Device
from nodeproof.device.launch import kernel
from nodeproof.numerics.patterns import Pattern
from nodeproof.records.evidence import MAX_WRONG_VALUES, Evidence, WrongValue
from nodeproof.support.files import GIB, MIB

_LARGEST_CHUNK = 8 * GIB
_SMALLEST_CHUNK = 16 * MIB
_THREADS = 256


class MemoryTest:
    def __init__(self, device: Device, wanted_bytes: int, injector: FaultInjector) -> None:
        self._device = device
        self._injector = injector
        # The count of wrong words, then the number and content of the first few.
        self._errors = torch.zeros(1 + 2 * MAX_WRONG_VALUES, dtype=torch.int64, device=device.torch)
        self.chunks: list[Tensor] = []
        size = _LARGEST_CHUNK
        smallest = min(_SMALLEST_CHUNK, max(16, wanted_bytes // 2))
        while (size := min(size, wanted_bytes - self.bytes) // 16 * 16) >= smallest:
            try:
                self.chunks.append(device.empty(size // 8, dtype=torch.int64))
            except torch.OutOfMemoryError:
                size //= 2
        self._firsts = list(itertools.accumulate(map(len, self.chunks), initial=0))

    @property
    def bytes(self) -> int:
        return sum(chunk.nbytes for chunk in self.chunks)

    def run(self, pattern: Pattern) -> Evidence | None:
        """All is written before any is read: that outlasts the caches, and shows two addresses that share a cell."""
        self._errors.zero_()
        placed = list(zip(self.chunks, self._firsts, strict=False))
        for chunk, first in placed:
            self._injector.wrap(partial(self._fill, chunk, first, pattern), chunk.detach)()
        for chunk, first in placed:
            self._verify(chunk, first, pattern)
        count, *records = self._errors.tolist()
        if not count:
            return None
        wrong = []
        for word, actual in sorted(list(zip(records[::2], records[1::2], strict=True))[:count]):
            chunk, first = next((chunk, first) for chunk, first in reversed(placed) if first <= word)
            wrong.append(
                WrongValue(
                    position={"offset": 8 * word, "address": chunk.data_ptr() + 8 * (word - first)},
                    expected_bits=hexadecimal(int(pattern.words(word, 1)[0]), 8),
                    actual_bits=hexadecimal(actual, 8),
                )
            )
        parameters: dict[str, int | str | bool] = {
            "kind": pattern.kind,
            "inverted": pattern.inverted,
            "bytes": self.bytes,
        }
        return Evidence(operation="memory", seed=pattern.seed, parameters=parameters, wrong=wrong, count=count)

    def _launch(self, name: str, chunk: Tensor, first: int, pattern: Pattern, *more: Tensor | int) -> None:
        pairs = len(chunk) // 2
        arguments = (chunk, pairs, first, int(pattern.kind == "random"), pattern.seed, pattern.flip, *more)
        kernel("patterns", name, *arguments, blocks=-(-pairs // _THREADS), threads=_THREADS)()

    def _fill(self, chunk: Tensor, first: int, pattern: Pattern) -> None:
        if self._device.is_gpu:
            self._launch("fill", chunk, first, pattern)
        else:
            chunk.numpy()[:] = pattern.words(first, len(chunk)).view(np.int64)

    def _verify(self, chunk: Tensor, first: int, pattern: Pattern) -> None:
        if self._device.is_gpu:
            self._launch("verify", chunk, first, pattern, self._errors, MAX_WRONG_VALUES)
            return
        found = chunk.numpy()
        errors = self._errors.numpy()
        wrong = np.flatnonzero(found != pattern.words(first, len(chunk)).view(np.int64))
        for slot, index in zip(range(errors[0], MAX_WRONG_VALUES), wrong, strict=False):
            errors[1 + 2 * slot : 3 + 2 * slot] = first + index, found[index]
        errors[0] += len(wrong)
