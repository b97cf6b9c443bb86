"""The number formats of a GEMM, and the integers that each multiplies without rounding."""

import math
from dataclasses import dataclass
from typing import Literal

FormatName = Literal["fp64", "fp32", "tf32", "bf16", "fp16", "fp8", "int8"]


@dataclass(frozen=True)
class Format:
    name: FormatName
    storage: str  # the dtype of the inputs, as torch names it
    accumulator: Literal["float64", "float32", "int32"]
    integer_bits: int  # an input holds every integer below 2**integer_bits
    exponents: tuple[int, int]  # the powers of two that keep those integers, and their products, normal and finite
    # The error of an element of a product of normal inputs, relative to a typical element, with room to spare.
    noise: float


FORMATS: dict[str, Format] = {
    "fp64": Format("fp64", "float64", "float64", 53, (-900, 900), 1e-12),
    "fp32": Format("fp32", "float32", "float32", 24, (-100, 100), 2e-5),
    "tf32": Format("tf32", "float32", "float32", 11, (-100, 100), 2e-3),
    "bf16": Format("bf16", "bfloat16", "float32", 8, (-100, 100), 5e-3),
    "fp16": Format("fp16", "float16", "float32", 11, (-14, 4), 2e-3),
    "fp8": Format("fp8", "float8_e4m3fn", "float32", 4, (-6, 4), 2e-2),
    "int8": Format("int8", "int8", "int32", 7, (0, 0), 1e-12),
}

ACCUMULATOR_BITS = {"float64": 53, "float32": 24, "int32": 31}
# Hopper's and Ada's tensor cores keep about 14 bits while they add FP8 products; we count on 13. The library moves
# the running sum to FP32 every 128 terms. It does not promise that interval, so the burn tests it on each GPU.
FP8_ACCUMULATOR_BITS = 13
FP8_CHAIN = 128


def product_budget(format: Format, k: int, fp8_chain: int = FP8_CHAIN) -> int:
    """The largest |a * b| for which a sum of `k` products is exact, whatever their order and signs.

    Every partial sum is a whole number no larger than k * |a * b|. While that stays below 2**bits, the
    accumulator holds each of them exactly, so nothing is ever rounded.
    """
    budget: int = (2 ** ACCUMULATOR_BITS[format.accumulator] - 1) // k
    if format.name != "fp8":
        return budget
    return min(budget, (2**FP8_ACCUMULATOR_BITS - 1) // min(k, fp8_chain))


def safe_ranges(format: Format, k: int, balance: float = 0.5, fp8_chain: int = FP8_CHAIN) -> tuple[int, int]:
    """The largest magnitudes in the left and the right input. `balance` is the left one's share of the bits."""
    budget = product_budget(format, k, fp8_chain)
    largest = 2**format.integer_bits - 1
    if budget < 1:
        raise ValueError(f"no sum of {k} {format.name} products is sure to be exact")
    left = max(1, min(largest, budget, math.floor(budget**balance)))
    return left, min(largest, budget // left)
