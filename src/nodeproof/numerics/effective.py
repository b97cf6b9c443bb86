"""Find by experiment what a matrix product computes in."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nodeproof.numerics.compare import widen
from nodeproof.numerics.tolerance import Array

SIZE = 256  # libraries keep much smaller products off the tensor cores
# The error of a product of normal values, over its norm, is about 3e-7 in FP32, 3e-4 in TF32 and FP16 (8e-4 where
# inputs are truncated), 2e-3 in bf16 and 4e-2 in FP8. These limits lie in the gaps.
FP64_LIMIT = 1e-11
FP32_LIMIT = 2e-5
TF32_LIMIT = 1.2e-3
BF16_LIMIT = 2.5e-2
BEYOND_FP16 = 2.0**20


class NotAProduct(ValueError):
    """The result is too far from the product for any precision that can be named."""


def measure_precision(matmul: Callable[[Any, Any], Any], device: Any = "cpu", *, dtype: Any = None) -> str:
    """What `matmul(a, b)` really computes in: "fp64", "fp32", "tf32", "fp16" or "bf16".

    It is called once or twice with 256 x 256 torch tensors on `device`, of `dtype` (by default float32), and returns
    their product as a tensor or an array. No flag is read, and no global random state is used.

    Raises ValueError if the result is not the product, or is coarser than bf16.
    """
    import torch

    dtype = dtype or torch.float32
    if dtype not in (torch.float64, torch.float32, torch.float16, torch.bfloat16):
        raise ValueError(f"dtype must be torch.float64, float32, float16 or bfloat16, not {dtype!r}")

    def error(left: Array, right: Array) -> float:
        """The error's norm, over that of a product in which nothing cancels."""
        a, b = torch.tensor(left, dtype=dtype, device="cpu"), torch.tensor(right, dtype=dtype, device="cpu")
        exact = (a.double() @ b.double()).numpy()
        result, _ = widen(matmul(a.to(device), b.to(device)))
        if result.shape != exact.shape:
            raise NotAProduct(f"the product of two {SIZE} x {SIZE} matrices came back with shape {result.shape}")
        with np.errstate(all="ignore"):
            return float(np.sqrt(np.mean(np.abs(result - exact) ** 2) / (np.mean(left**2) * np.mean(right**2) * SIZE)))

    random = np.random.default_rng(0)
    a, b = random.standard_normal((2, SIZE, SIZE))
    plain = error(a, b)
    if not plain < BF16_LIMIT:
        raise NotAProduct(f"the result has a relative error of {plain:.2g}: it is no product, or is coarser than bf16")
    if plain < FP32_LIMIT:
        if dtype != torch.float64:
            # A result rounded to FP32 hides a wider sum, unless every term has an opposite and the result is zero.
            order = random.permutation(SIZE)
            half = SIZE // 2
            plain = error(np.hstack([a[:, :half], -a[:, :half]])[:, order], np.vstack([b[:half], b[:half]])[order])
        return "fp64" if plain < FP64_LIMIT else "fp32"
    # TF32 and FP16 have the same digits, but FP16 ends at 65,504.
    if dtype == torch.float16 or not error(a * BEYOND_FP16, b) < BF16_LIMIT:
        return "fp16"
    return "tf32" if plain < TF32_LIMIT else "bf16"
