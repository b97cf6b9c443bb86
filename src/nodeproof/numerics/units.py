"""The known answers of the unit tests. device/kernels/units.cu does the same work on a GPU; the two must agree."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.uint32]

LANES = 1024
_WARP = 32
# Hardware does not define these to the last bit, so the SMs vote on their answers.
VOTED_UNITS = ("special", "tensor_rounding")


def known_digests(unit: str, seed: int, steps: int, repeats: int = 1) -> Words:
    """What each lane must hold in the end. For shared memory, `steps` is the number of rows of 1024 words."""
    once = _WORK[unit](_mix(np.arange(steps * LANES, dtype=np.uint32).reshape(steps, LANES) + np.uint32(seed)))
    return _fold(*[once] * repeats)


def _mix(x: Words) -> Words:
    x = (x ^ (x >> np.uint32(16))) * np.uint32(0x7FEB352D)
    x = (x ^ (x >> np.uint32(15))) * np.uint32(0x846CA68B)
    return x ^ (x >> np.uint32(16))


def _fold(digest: Words, *values: NDArray[Any]) -> Words:
    for value in values:
        if value.dtype == np.float64:
            bits = value.view(np.uint64)
            digest = _fold(digest, (bits >> np.uint64(32)).astype(np.uint32), bits.astype(np.uint32))
        else:
            digest = (digest << np.uint32(5) | digest >> np.uint32(27)) * np.uint32(0x9E3779B1) + value.view(np.uint32)
    return digest


def _total(values: Words) -> Words:
    total: Words = _mix(values).sum(axis=0, dtype=np.uint32)
    return total


def _integer(x: Words) -> Words:
    y = _mix(x)
    wide = x.astype(np.uint64)
    high = ((wide * y) >> np.uint64(32)).astype(np.uint32)
    rotated = (((wide << np.uint64(32) | wide) << (y & np.uint32(31))) >> np.uint64(32)).astype(np.uint32)
    return _total(_fold(high, rotated, np.minimum(x, y), x // (y >> np.uint32(20) | np.uint32(1))))


def _fp32(x: Words) -> Words:
    a, b = (((bits & np.uint32(0x87FFFFFF)) + np.uint32(120 << 23)).view(np.float32) for bits in (x, _mix(x)))
    product = a * b
    # A double holds the whole product, so this is what a fused multiply-add leaves.
    residue = (a.astype(np.float64) * b - product).astype(np.float32)
    return _total(_fold(x, product, product + a, residue))


def _fp64(x: Words) -> Words:
    def any_double(bits: Words) -> NDArray[np.float64]:
        high = (bits & np.uint32(0x80FFFFFF)) + np.uint32(1016 << 20)
        return (high.astype(np.uint64) << np.uint64(32) | _mix(bits + np.uint32(1))).view(np.float64)

    def halves(value: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        spread = value * (2.0**27 + 1)
        high = spread - (spread - value)
        return high, value - high

    a, b = any_double(x), any_double(_mix(x))
    product = a * b
    # Dekker's product: the halves multiply exactly, which gives the fused multiply-add's answer without one.
    (a_high, a_low), (b_high, b_low) = halves(a), halves(b)
    residue = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    return _total(_fold(x, product, product + a, residue))


def _tensor(x: Words) -> Words:
    """mma.m16n8k8: lane 4g + t holds columns 2t and 2t + 1 of row g of each 8 x 8 fragment."""

    def fragment(shift: int) -> NDArray[np.float32]:
        pair = [(x >> np.uint32(shift + 5 * half) & np.uint32(31)).astype(np.float32) - 16 for half in (0, 1)]
        return np.stack(pair, axis=-1).reshape(len(x), -1, 8, 8)

    b = fragment(20).swapaxes(-1, -2)
    upper, lower = (
        np.cumsum(fragment(shift) @ b, axis=0).reshape(len(x), LANES, 2) + np.float32(0) for shift in (0, 10)
    )
    return _total(_fold(x, upper[..., 0], upper[..., 1], lower[..., 0], lower[..., 1]))


def _shared_memory(x: Words) -> Words:
    read = np.take_along_axis(x, (np.arange(LANES) * 33 + np.arange(len(x))[:, None]) % LANES, axis=1)
    return _total(read) + _total(~read)


def _shuffle(x: Words) -> Words:
    warps = x.reshape(len(x), -1, _WARP)
    lanes = np.arange(_WARP, dtype=np.uint32)
    partners = lanes ^ (np.arange(len(x)) % _WARP)[:, None, None]
    swapped = np.take_along_axis(warps, partners, axis=2)
    chosen = np.take_along_axis(warps, (warps >> np.uint32(27)).astype(np.intp), axis=2)
    ballots = ((warps & np.uint32(1)) << lanes).sum(axis=2, dtype=np.uint32, keepdims=True)
    return _total(_fold(swapped, chosen, ballots).reshape(x.shape))


def _atomics(x: Words) -> Words:
    slots = (_mix(x) % np.uint32(LANES)).ravel()
    tables = np.zeros((3, LANES), np.uint32)
    for operation, table in zip((np.add, np.maximum, np.bitwise_xor), tables, strict=True):
        operation.at(table, slots, x.ravel())
    return _fold(*tables)


_WORK: dict[str, Callable[[Words], Words]] = {
    "integer": _integer,
    "fp32": _fp32,
    "fp64": _fp64,
    "tensor": _tensor,
    "shared_memory": _shared_memory,
    "shuffle": _shuffle,
    "atomics": _atomics,
}
KNOWN_UNITS = tuple(_WORK)
