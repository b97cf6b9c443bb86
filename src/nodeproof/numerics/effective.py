"""Find by experiment what a matrix product computes in."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from nodeproof.numerics.compare import TensorComparison, compare
from nodeproof.numerics.tolerance import PRECISIONS, Array

Matmul = Callable[[Any, Any], Any]

SIZE = 256  # libraries keep much smaller products off the tensor cores
SHORT = 4  # in so short a sum, the tolerance for adding cannot hide what the inputs lost
HEADROOM = 0.8  # the share of the tolerance that a product may use, so that it passes on other inputs too
# The error of a product of normal values, over its norm, is about 3e-7 in FP32, 3e-4 in TF32 and FP16 (8e-4 where
# inputs are truncated), 2e-3 in bf16 and 4e-2 in FP8. These limits lie in the gaps.
FP64_LIMIT = 1e-11
FP32_LIMIT = 2e-5
TF32_LIMIT = 1.2e-3
BF16_LIMIT = 2.5e-2
BEYOND_FP16 = 2.0**20
_SHORT_OF_BF16 = 1.5  # times the tolerance of TF32; bf16 is 3 times beyond it


class NotAProduct(ValueError):
    """The result is too far from the product for any precision that can be named."""


def measure_precision(matmul: Matmul, device: Any = "cpu", *, dtype: Any = None) -> str:
    """What `matmul(a, b)` really computes in: "fp64", "fp32", "tf32", "fp16" or "bf16".

    Its products pass `assert_close` at that precision, so a method that lies between two gets the coarser name.

    It is called a few times with 256 x 256 torch tensors on `device`, of `dtype` (by default float32), and returns
    their product as a tensor or an array. No flag is read, and no global random state is used.

    Raises ValueError if the result is not the product, or is coarser than bf16.
    """
    import torch

    dtype = dtype or torch.float32
    if dtype not in (torch.float64, torch.float32, torch.float16, torch.bfloat16):
        raise ValueError(f"dtype must be torch.float64, float32, float16 or bfloat16, not {dtype!r}")
    return precision_within(HEADROOM, matmul, device, dtype)


def precision_within(leeway: float, matmul: Matmul, device: Any, dtype: Any) -> str:
    """The finest precision that has the product's typical error, and `leeway` times whose tolerance holds its worst."""
    import torch

    def product(left: Array, right: Array, terms: int = SIZE) -> TensorComparison:
        a, b = torch.tensor(left, dtype=dtype, device="cpu"), torch.tensor(right, dtype=dtype, device="cpu")
        exact = a.double() @ b.double()
        result = matmul(a.to(device), b.to(device))
        if np.shape(result) != exact.shape:
            raise NotAProduct(f"the product of two {SIZE} x {SIZE} matrices came back with shape {np.shape(result)}")
        return compare(result, exact, terms=terms)

    def holds(name: str, limit: float) -> bool:
        return all(replace(each, precision=PRECISIONS[name]).worst <= limit for each in products)

    random = np.random.default_rng(0)
    a, b = random.standard_normal((2, SIZE, SIZE))
    products = [product(a, b), product(a * (np.arange(SIZE) < SHORT), b, SHORT)]
    plain = _typical_error(products[0])
    if plain < FP32_LIMIT and holds("fp32", leeway):
        # A result rounded to FP32 hides a wider sum, unless every term has an opposite and the result is zero.
        order = random.permutation(SIZE)
        half = SIZE // 2
        zero = product(np.hstack([a[:, :half], -a[:, :half]])[:, order], np.vstack([b[:half], b[:half]])[order])
        return "fp64" if _typical_error(zero) < FP64_LIMIT and holds("fp64", leeway) else "fp32"
    if plain < TF32_LIMIT and holds("tf32", min(leeway, _SHORT_OF_BF16)):
        # TF32 and FP16 have the same digits, but FP16 ends at 65,504.
        wide = dtype != torch.float16 and _typical_error(product(a * BEYOND_FP16, b)) < BF16_LIMIT * BEYOND_FP16
        return "tf32" if wide else "fp16"
    if plain < BF16_LIMIT and holds("bf16", max(leeway, 1)):
        return "bf16"
    raise NotAProduct(f"the result has a relative error of {plain:.2g}: it is no product, or is coarser than bf16")


def _typical_error(product: TensorComparison) -> float:
    """Over the size of an element of a product of standard normal values."""
    with np.errstate(all="ignore"):
        return float(np.sqrt(np.mean(product.error**2) / SIZE))
