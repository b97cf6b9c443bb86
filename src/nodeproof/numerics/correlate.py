"""Sliding dot products by FFT: in floating point, or exactly modulo 2**64."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# Limbs of 13 bits keep every sum below 2**44 for signals of up to 2**18 values, far inside what a double's FFT
# gives to the nearest whole number.
_LIMB_BITS = 13
MAX_LENGTH = 1 << 18


def correlate(signal: NDArray[Any], kernel: NDArray[Any]) -> NDArray[Any]:
    """out[t] = sum(signal[t + k] * kernel[k]), wherever the kernel fits. Integers wrap as int64 does."""
    if len(signal) > MAX_LENGTH:
        raise ValueError(f"a signal may hold at most {MAX_LENGTH} values")
    size = 1 << len(signal).bit_length()
    count = len(signal) - len(kernel) + 1
    size //= 2 if size == 2 * len(signal) and size > 2 else 1
    if signal.dtype.kind == "f":
        return np.fft.irfft(np.fft.rfft(signal, size) * np.fft.rfft(kernel, size).conj(), size)[:count]
    left = [np.fft.rfft(limb, size) for limb in _limbs(signal)]
    right = [np.fft.rfft(limb, size).conj() for limb in _limbs(kernel)]
    total = np.zeros(count, np.int64)
    for place in range(min(len(left) + len(right) - 1, 63 // _LIMB_BITS + 1)):
        terms = [a * right[place - i] for i, a in enumerate(left) if 0 <= place - i < len(right)]
        sums = np.fft.irfft(np.sum(terms, axis=0), size)[:count]
        whole = np.rint(sums)
        if np.abs(sums - whole).max() > 0.25:
            raise ArithmeticError("the CPU's own checksum arithmetic went wrong")
        total += whole.astype(np.int64) << (place * _LIMB_BITS)
    return total


def _limbs(values: NDArray[np.int64]) -> list[NDArray[np.int64]]:
    """Signed digits, lowest first, so that small numbers of either sign need only one."""
    half = 1 << (_LIMB_BITS - 1)
    limbs = list[NDArray[np.int64]]()
    while not limbs or (values.any() and len(limbs) * _LIMB_BITS < 64):
        limbs.append(((values + half) & (2 * half - 1)) - half)
        values = (values - limbs[-1]) >> _LIMB_BITS
    return limbs
