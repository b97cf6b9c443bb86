"""One core's share of the arrays of host.stream."""

import os

import torch
from torch import Tensor

from nodeproof.device.clock import Operation

_PERIOD = 4093
_PIECE = 1 << 16  # doubles verified at a time, within the cache


class Share:
    def __init__(self, core: int, home: list[int], count: int, seed: int) -> None:
        os.sched_setaffinity(0, home)  # pages come from the node of the thread that first touches them
        self._core, self._out, self._first = core, torch.zeros(count, dtype=torch.float64), seed % 1000 + 1
        # Small whole numbers, so that every result is exact, the sum of a whole array included.
        self._b = torch.arange(self._first, self._first + count, dtype=torch.float64).remainder_(_PERIOD)
        self._c = torch.arange(count, dtype=torch.float64)
        self._written, self._passes, self.bytes = self._out, 0, self._out.nbytes

    def written(self) -> Tensor:
        return self._written

    def prepare(self, kernel: str) -> None:
        self._written = self._out[:1] if kernel == "read" else self._out
        if kernel == "update":
            self._out.copy_(self._c)
            self._passes = 0
        else:
            self._written.fill_(-1)

    def operation(self, kernel: str) -> Operation:
        out, b, c = self._out, self._b, self._c
        compute: Operation = {
            "copy": lambda: out.copy_(b),
            "scale": lambda: torch.mul(b, 3, out=out),
            "add": lambda: torch.add(b, c, out=out),
            "triad": lambda: torch.add(b, c, alpha=3, out=out),
            "read": lambda: out[:1].copy_(b.sum()),
            "update": lambda: out.add_(1),
        }[kernel]

        def pinned() -> None:
            os.sched_setaffinity(0, {self._core})  # any thread of the pool may take this share
            compute()
            self._passes += 1

        return pinned

    def is_right(self, kernel: str) -> bool:
        if kernel == "read":
            return float(self._out[0]) == _sum_below(self._first + len(self._b)) - _sum_below(self._first)
        weights = {"copy": (1, 0), "scale": (3, 0), "add": (1, 1), "triad": (1, 3)}.get(kernel)
        pieces = zip(*(array.split(_PIECE) for array in (self._out, self._b, self._c)), strict=True)
        return all(
            torch.equal(out, weights[0] * b + weights[1] * c if weights else c + max(self._passes, 1))
            for out, b, c in pieces
        )


def _sum_below(count: int) -> int:
    rounds, rest = divmod(count, _PERIOD)
    return (rounds * _PERIOD * (_PERIOD - 1) + rest * (rest - 1)) // 2
