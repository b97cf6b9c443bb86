"""The error model: how far a correct result may lie from the true one. The manual derives it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nodeproof.errors import unknown_name

Array = NDArray[Any]

INPUT_ROUNDINGS = 5  # rounding both factors of every term leaves a deviation of 0.6 roundoffs: this is 8 of those
CUT_BIAS = 2  # cutting both factors short, in place of rounding them, also shrinks a sum by 1.4 roundoffs
SUM_ROUNDINGS = 4  # times sqrt(terms); adding one term after another leaves a deviation of 0.3
FUNCTION_ROUNDINGS = 16  # exp, erf and the like are good to a few units in the last place
TAIL_ROUNDINGS = 64  # of 1, where a function cancels against it: GELU's 1 + erf(x) is then multiplied by x
TAIL_SHARE = 1 / 64  # of a function's largest value: its tail lies below that
MOST_LOST = 0.4  # of a value: no type is so coarse as to lose half
FEW_ELEMENTS = 16  # a lone sum may have cancelled to a fraction of its usual size
MANY_ELEMENTS = 1000  # beyond it, the tolerance keeps pace with the largest of so many random errors
TAIL = 0.995  # the quantile that shows a heavy tail
NORMAL_TAIL = 3  # in normal values it is a little under so many times their root mean square
FP32_NORMAL = 2.0**-126  # the smallest, in TF32 and bf16 too
LONG_LINE = 16  # so many elements show the scale of their row or column


@dataclass(frozen=True)
class Precision:
    name: str
    roundoff: float  # the largest relative error of one rounding
    smallest: float  # the smallest subnormal
    dtypes: tuple[str, ...] = ()

    @property
    def sum_roundoff(self) -> float:
        """Narrow types are summed in FP32."""
        return min(self.roundoff, 2.0**-24)

    @property
    def smallest_normal(self) -> float:
        """Hardware may flush what is smaller to zero."""
        return self.smallest / (2 * self.roundoff) if self.roundoff else 0.0

    def flush_error(self, terms: int) -> float:
        """What a sum loses if its inputs and terms are flushed. In FP16's narrow range it would hide faults."""
        return 4 * terms * FP32_NORMAL if self.smallest_normal == FP32_NORMAL else 0.0

    def noise(self, terms: int) -> float:
        """The error allowed in a sum of `terms` products, as a share of its scale."""
        rounding = SUM_ROUNDINGS * math.sqrt(terms) + FUNCTION_ROUNDINGS
        # Tensor cores truncate as they add, so their errors share a sign and grow with the length itself.
        truncation = terms / 2 if self.roundoff > self.sum_roundoff else 0
        return INPUT_ROUNDINGS * self.roundoff + (rounding + truncation) * self.sum_roundoff


# From the finest to the coarsest.
PRECISIONS = {
    precision.name: precision
    for precision in (
        Precision("exact", 0.0, 0.0, ("bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)))),
        Precision("fp64", 2.0**-53, 2.0**-1074, ("float64", "complex128", "float128", "complex256")),
        Precision("fp32", 2.0**-24, 2.0**-149, ("float32", "complex64")),
        Precision("tf32", 2.0**-11, 2.0**-136),
        Precision("fp16", 2.0**-11, 2.0**-24, ("float16", "complex32")),
        Precision("bf16", 2.0**-8, 2.0**-133, ("bfloat16",)),
        Precision("fp8", 2.0**-4, 2.0**-9, ("fp8_e4m3", "float8_e4m3", "float8_e4m3fn", "float8_e4m3fnuz")),
        Precision("fp8_e5m2", 2.0**-3, 2.0**-16, ("float8_e5m2", "float8_e5m2fnuz")),
    )
}
EXACT = PRECISIONS["exact"]
_BY_ANY_NAME = {name: each for each in PRECISIONS.values() for name in (each.name, *each.dtypes)}


def precision_named(name: object) -> Precision:
    """The precision for one of our names, or for a dtype of torch or NumPy."""
    text = np.dtype(name).name if isinstance(name, type | np.dtype) else str(name).lower().removeprefix("torch.")
    if text not in _BY_ANY_NAME:
        raise ValueError(unknown_name("precision", text, PRECISIONS))
    return _BY_ANY_NAME[text]


def coarsest(*precisions: Precision) -> Precision:
    return max(precisions, key=list(PRECISIONS.values()).index)


def coarsest_named(*names: str) -> str:
    return coarsest(*map(precision_named, names)).name


def allowed_error(
    expected: Array, precision: Precision, stored: tuple[Precision, Precision], terms: int, scale: float | None
) -> Array:
    """The tolerance of each element. `expected` is finite, and `stored` has the types that hold the two results."""
    magnitude = np.abs(expected)
    noise = precision.noise(terms)
    if scale is not None:
        computing = noise * np.maximum(magnitude, scale)
    else:
        # However coarse the type or long the sum, the loss of the largest element must show.
        computing = np.minimum(noise * np.maximum(magnitude, scale_of(expected, terms)), magnitude.max() / 2)
    computing = np.maximum(computing, tail_error(without_mask(expected), precision, terms))
    # A result that is cut short to fit its type loses two roundoffs.
    cutting = min(CUT_BIAS * precision.roundoff + 2 * stored[0].roundoff + stored[1].roundoff, MOST_LOST)
    underflow = max(precision.flush_error(terms), *(each.smallest for each in stored))
    return np.asarray(computing + cutting * magnitude + underflow)


def tail_error(magnitude: Array, precision: Precision, terms: int) -> Array | float:
    """What the small values of an elementwise function may lose, however many they are, by cancelling against 1."""
    if terms > 1:
        return 0.0
    largest = float(magnitude.max())
    if largest < TAIL_SHARE:  # nothing shows that 1 took part
        return 0.0
    error = TAIL_ROUNDINGS * precision.sum_roundoff
    tail = magnitude < TAIL_SHARE * largest
    long_tail = 4 * np.count_nonzero(magnitude[tail]) >= np.count_nonzero(magnitude)  # then the rest is near it
    return error if long_tail else tail * error


def flushed(actual: Array, stored: Precision) -> Array:
    """Where `actual` may be zero in place of a subnormal. Hardware that flushes one flushes all."""
    subnormal = np.abs(actual) < stored.smallest_normal
    return np.asarray(subnormal & (not actual[subnormal].any()))


def scale_of(expected: Array, terms: int) -> Array | float:
    """How large each element would usually be. One that is smaller by cancellation still has the usual error."""
    magnitude = without_mask(expected)
    largest = float(magnitude.max())
    if largest == 0:
        return 0.0
    squares = np.square(magnitude / largest)  # FP64's own extremes would overflow
    present = magnitude[magnitude > 0]
    overall = float(squares.sum()) / present.size
    if terms == 1:  # there is no sum through which a few huge elements could disturb the rest
        return min(largest * math.sqrt(overall), 64 * float(np.quantile(present, 0.25, method="lower")))
    local = 0.0
    if squares.ndim >= 2:  # in a product, a large row of one factor or column of the other makes its errors large
        rows, columns = squares.mean(-1, keepdims=True), squares.mean(-2, keepdims=True)
        local = rows * columns / np.maximum(rows.mean(-2, keepdims=True), np.finfo(float).tiny)
    margin = FEW_ELEMENTS ** (1 / present.size) * math.sqrt(max(1, math.log(present.size, MANY_ELEMENTS)))
    usual = np.sqrt(np.maximum(local, overall)) * _heavy_tail(squares) * _clipping(expected)
    return np.asarray(largest * np.minimum(usual, 1.0) * margin)


def _heavy_tail(squares: Array) -> float:
    """How much further the largest elements stand out than normal values do, beyond what rows and columns explain.

    Then each sum was multiplied by a factor of its own, such as a gate, and a large one may meet a sum that cancelled.
    """
    for axis in range(-min(squares.ndim, 2), 0):
        if squares.shape[axis] >= LONG_LINE:
            present = np.maximum(np.count_nonzero(squares, axis, keepdims=True), 1)
            squares = squares / np.maximum(squares.sum(axis, keepdims=True) / present, np.finfo(float).tiny)
    squares = squares[squares > 0]
    # Left as a ratio of squares, since the largest gate lies far beyond the quantile.
    return max(1.0, float(np.quantile(squares, TAIL) / squares.mean()) / NORMAL_TAIL**2)


def _clipping(expected: Array) -> float:
    """The further above their mean that a ReLU cuts its sums, the smaller what it leaves is beside their errors."""
    if np.iscomplexobj(expected) or expected.min() < 0:
        return 1.0
    halvings = math.log2(expected.size / np.count_nonzero(expected))
    return math.sqrt(min(max(halvings, 1), 4))


def without_mask(expected: Array) -> Array:
    """The magnitudes, with zero in place of a mask."""
    return np.where(_mask_fill(expected), 0.0, np.abs(expected))


def _mask_fill(expected: Array) -> Array | bool:
    """Where a constant such as -1e9 masks attention scores. It says nothing about the size of the others."""
    if np.iscomplexobj(expected) or (lowest := expected.min()) > -1e4:
        return False
    filled = np.asarray(expected == lowest)
    others = np.abs(expected[~filled]).max(initial=0)
    return filled if filled.sum() > 1 and 0 < others < -lowest / 100 else False
