"""Compare a result with its reference, and explain a mismatch."""

import math
import numbers
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from nodeproof.numerics.nesting import pairs
from nodeproof.numerics.small_parts import ComparedResult, wholly_wrong
from nodeproof.numerics.tolerance import (
    EXACT,
    MOST_LOST,
    PRECISIONS,
    Array,
    Precision,
    allowed_error,
    coarsest,
    flushed,
    precision_named,
    scale_of,
    without_mask,
)

Tolerance = float | Mapping[Any, float] | None
WORST_SHOWN = 5
WHOLE = 16  # so many elements do not all cancel by chance


def assert_close(
    actual: Any,
    expected: Any,
    precision: Any = None,
    terms: int = 1,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    *,
    scale: float | None = None,
    equal_nan: bool = False,
) -> None:
    """Raise AssertionError unless `actual` is as near to `expected` as a correct computation would be.

    Args:
        actual, expected: torch tensors on any device, NumPy arrays, or numbers, of one shape; or dicts, lists and
            tuples of them, nested alike.
        precision: what `actual` was computed in: "fp64", "fp32", "tf32", "fp16", "bf16", "fp8", "fp8_e5m2", "exact"
            or a dtype. By default, the coarser of the two arguments' types.
        terms: the length of the sum behind an element, such as the inner size of a matmul.
        rtol, atol: allow `atol + rtol * abs(expected)` in place of the error model. Each is a number or a table by
            precision. Where only one applies the other is 0.
        scale: the usual size of an element, where `expected` does not show it, as in a residual or a lone sum.
        equal_nan: let NaN match NaN. An infinity always matches the same infinity, and nothing else.
    """
    __tracebackhide__ = True
    for place, got, wanted in pairs(actual, expected):
        try:
            comparison = compare(got, wanted, precision, terms, rtol, atol, scale=scale, equal_nan=equal_nan)
            _require_close(comparison)
        except (AssertionError, TypeError) as error:
            if place:
                error.args = (f"At {place}: {error}",)
            raise


def _require_close(comparison: "TensorComparison") -> None:
    __tracebackhide__ = True
    if comparison.worst > 1:
        raise AssertionError(_explain(comparison))
    if comparison.wrong_parts.any():
        raise AssertionError(_explain_parts(comparison))
    if comparison.lost_share > MOST_LOST:
        raise AssertionError(
            f"The result as a whole is off by {comparison.lost_share:.0%}, "
            f"which rounding to {comparison.precision.name} does not explain."
        )


@dataclass(frozen=True)
class TensorComparison:
    actual: Array
    expected: Array
    stored: tuple[Precision, Precision]
    precision: Precision
    terms: int
    explicit: tuple[float, float] | None  # rtol and atol
    scale: float | None
    equal_nan: bool

    @cached_property
    def reference(self) -> Array:
        """`expected` as finite floats."""
        return np.asarray(np.where(np.isfinite(self.expected), self.expected, 0) * 1.0)

    @cached_property
    def error(self) -> Array:
        actual, expected = self.actual, self.expected
        if self.stored == (EXACT, EXACT):  # FP64 would lose the low bits of a large integer
            error = np.zeros(actual.shape)
            differs = actual != expected
            error[differs] = np.abs(actual[differs].astype(object) - expected[differs].astype(object))
            return error
        with np.errstate(all="ignore"):
            error = np.abs(actual - expected)
        if not self.explicit:
            error = np.maximum(error - flushed(actual, self.stored[0]) * self.stored[0].smallest_normal, 0)
        same = actual == expected
        if self.equal_nan:
            same |= np.isnan(actual) & np.isnan(expected)
        return np.where(same, 0.0, np.where(np.isnan(error), np.inf, error))

    @cached_property
    def ratio(self) -> Array:
        """Each element's error over its tolerance: above 1 is a mismatch."""
        if not self.error.any():
            return self.error
        with np.errstate(all="ignore"):
            allowed: Array | float
            if self.explicit:
                allowed = self.explicit[0] * np.abs(self.reference) + self.explicit[1]
            elif self.precision is EXACT:
                allowed = 0.0
            else:
                allowed = allowed_error(self.reference, self.precision, self.stored, self.terms, self.scale)
            return np.where(self.error == 0, 0.0, np.where(np.isinf(self.error), np.inf, self.error / allowed))

    @property
    def worst(self) -> float:
        return float(self.ratio.max(initial=0))

    @cached_property
    def wrong_parts(self) -> Array:
        """The elements of small rows, columns and blocks that are wholly wrong, whatever `ratio` says of each."""
        if not self._rounded:
            return np.zeros(self.error.shape, bool)
        return wholly_wrong(
            ComparedResult(
                self.actual, self.reference, self.error, self.precision, self.stored[1], self.terms, self.scale
            )
        )

    @cached_property
    def lost_share(self) -> float:
        """How much of the whole result is error. In FP8, each element of a halved result is within its tolerance."""
        if not self._rounded:
            return 0.0
        magnitude = without_mask(self.reference)
        underflow = max(self.precision.flush_error(self.terms), *(each.smallest for each in self.stored))
        clear = magnitude > max(underflow / MOST_LOST, (self.scale or 0) / 2)
        if clear.sum() < WHOLE:
            return 0.0
        sizes, errors = magnitude[clear], self.error[clear]
        # The first discounts a few large errors, and the second many small values.
        return float(min(np.median(errors / sizes), errors.mean() / sizes.mean()))

    @property
    def _rounded(self) -> bool:
        """Whether there is an error for the error model to judge."""
        return not self.explicit and self.precision is not EXACT and bool(self.error.any())


def compare(
    actual: Any,
    expected: Any,
    precision: Any = None,
    terms: int = 1,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    *,
    scale: float | None = None,
    equal_nan: bool = False,
) -> TensorComparison:
    """What `assert_close` judges. Only a difference in shape raises AssertionError here."""
    __tracebackhide__ = True
    if not isinstance(terms, numbers.Integral) or terms < 1:
        raise ValueError(f"terms is the length of a sum, a whole number from 1 up, not {terms!r}")
    got, got_as = widen(actual)
    wanted, wanted_as = widen(expected)
    effective = coarsest(got_as, wanted_as) if precision is None else precision_named(precision)
    if got_as is wanted_as is EXACT:  # such as the indices beside a result's values
        effective = EXACT
    relative = _tolerance("rtol", rtol, effective)
    absolute = _tolerance("atol", atol, effective)
    explicit = None if relative is None and absolute is None else (relative or 0.0, absolute or 0.0)
    if got.shape != wanted.shape:
        raise AssertionError(f"The shapes differ: actual is {got.shape}, expected is {wanted.shape}.")
    scale = None if scale is None else _size("scale", scale)
    return TensorComparison(got, wanted, (got_as, wanted_as), effective, int(terms), explicit, scale, equal_nan)


def widen(value: Any) -> tuple[Array, Precision]:
    """A NumPy array of integers, FP64 or complex FP64 with the same values, and the precision that held them."""
    torch = sys.modules.get("torch")  # whoever has a tensor has imported it
    if torch is not None and isinstance(value, torch.Tensor):
        tensor = value.detach().cpu()
        tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
        stored = precision_named(tensor.dtype)
        if stored is not EXACT:
            tensor = tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)
        return tensor.numpy(force=True), stored
    array = np.asarray(value)
    if array.dtype.kind in "OSUMm":
        raise TypeError(f"only numbers can be compared, not a {type(value).__name__} that holds {array.dtype}")
    stored = precision_named(array.dtype)
    if stored is not EXACT:
        array = array.astype(np.complex128 if array.dtype.kind == "c" else np.float64, copy=False)
    return array, stored


def _tolerance(name: str, given: Tolerance, precision: Precision) -> float | None:
    if isinstance(given, Mapping):
        return {precision_named(key): _size(name, value) for key, value in given.items()}.get(precision)
    return None if given is None else _size(name, given)


def _size(name: str, value: float) -> float:
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be finite and not negative, not {value!r}")
    return float(value)


def _explain(comparison: TensorComparison) -> str:
    ratio = comparison.ratio
    bad = np.flatnonzero(ratio > 1)
    if comparison.explicit:
        rule = "rtol={:g}, atol={:g}".format(*comparison.explicit)
    elif comparison.precision is EXACT:
        rule = "an exact match"
    else:
        rule = f"{comparison.precision.name} with terms={comparison.terms}"
    share = f"{100 * bad.size / ratio.size:.3g}%"
    lines = [f"{bad.size:,} of {ratio.size:,} elements ({share}) are out of tolerance for {rule}. The worst:"]
    for flat in bad[np.argsort(-ratio.reshape(-1)[bad], kind="stable")[:WORST_SHOWN]]:
        index = tuple(int(axis) for axis in np.unravel_index(flat, ratio.shape))
        lines.append(
            f"  at {index}: actual {comparison.actual[index].item()}, expected {comparison.expected[index].item()}, "
            f"error {comparison.error[index]:.3g} = {ratio[index]:.3g} x tolerance"
        )
    if cause := hint(comparison):
        lines.append(f"Hint: {cause}.")
    return "\n".join(lines)


def _explain_parts(comparison: TensorComparison) -> str:
    wrong = comparison.wrong_parts
    places = np.nonzero(wrong)
    span = ", ".join(f"{along.min()}:{along.max() + 1}" for along in places)
    lines = [
        f"{wrong.sum():,} of {wrong.size:,} elements, within [{span}], are small but wholly wrong "
        f"for {comparison.precision.name} with terms={comparison.terms}. The first:"
    ]
    for index in map(tuple, np.transpose(places)[:WORST_SHOWN].tolist()):
        lines.append(f"  at {index}: actual {comparison.actual[index]}, expected {comparison.expected[index]}")
    remedy = "the usual size of an element as scale" if comparison.actual[wrong].any() else "rtol and atol"
    if comparison.scale is not None or not comparison.reference[wrong].any():
        remedy = "rtol and atol"
    lines.append(f"Hint: if they are small because their terms cancel, pass {remedy}.")
    return "\n".join(lines)


def hint(comparison: TensorComparison) -> str | None:
    """The likeliest cause of a mismatch."""
    bad = comparison.ratio > 1
    if cause := _hint_on_special_values(comparison.actual[bad], comparison.expected[bad]):
        return cause
    if comparison.precision is EXACT:
        return None
    if cause := _hint_on_tolerance(comparison):
        return cause
    if not comparison.actual[bad].any():
        return "every bad element is zero, as if it had never been written or had underflowed"
    if bad.mean() < 0.01 and comparison.worst > 10:
        return "a few elements are far out while the rest agree, which rounding does not explain"
    return None


def _hint_on_special_values(actual: Array, expected: Array) -> str | None:
    if (np.isnan(actual) & np.isnan(expected)).any():
        return "both sides hold NaN in the same place; if that is intended, pass equal_nan=True"
    if nans := int((np.isnan(actual) | np.isnan(expected)).sum()):
        return f"one side alone is NaN in {nans:,} of them"
    if infinities := int((np.isinf(actual) | np.isinf(expected)).sum()):
        return f"an infinity has no match in {infinities:,} of them; look for an overflow"
    return None


def _hint_on_tolerance(comparison: TensorComparison) -> str | None:
    """Where the result may be right, and the tolerance wrong."""
    modelled = replace(comparison, explicit=None)
    if comparison.explicit and modelled.worst <= 1:
        return f"this error is normal for {comparison.precision.name}; the given tolerance is tighter than its rounding"
    if not comparison.reference.any():
        return "expected is all zeros, which shows no scale; pass scale or atol"
    if lower := _lower_precision(modelled):
        also = " (or FP16)" if lower.name == "tf32" else ""
        return (
            f"this error is what {lower.name.upper()} gives{also}; if that is intended, pass precision={lower.name!r}"
        )
    if comparison.terms == 1 and replace(modelled, terms=65_536).worst <= 1:
        return "a long sum could explain this error; if there is one, pass its length as terms"
    return None


def _lower_precision(comparison: TensorComparison) -> Precision | None:
    """The precision that explains both the worst error and the typical one."""
    with np.errstate(all="ignore"):
        size = np.maximum(np.abs(comparison.reference), scale_of(comparison.reference, comparison.terms))
        typical = np.median((comparison.error / size)[comparison.reference != 0])
    for lower in PRECISIONS.values():
        plausible = comparison.precision.roundoff < lower.roundoff < 20 * typical
        if plausible and replace(comparison, precision=lower).worst <= 1:
            return lower
    return None
