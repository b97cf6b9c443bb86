"""How two results differ."""

import torch
from torch import Tensor

from nodeproof.verify.products.layouts import bits

_GROSS = 1 / 8  # of an element's size, or of the usual size if that is greater
_LAST_PLACES = 4  # attention rounds its weights to the narrow type too
_WIDE_ROUNDING = 2**-7  # four times what TF32 may differ by from FP32
_SLIGHT = 2**-12
_MANY = 64


def differing(one: Tensor, other: Tensor) -> Tensor:
    """By value: the sign of a zero and the payload of a NaN depend on the order of a sum."""
    if one.is_floating_point() and one.element_size() == 1:  # torch has no arithmetic in FP8
        one, other = one.float(), other.float()
    return (one != other) & ~(one.isnan() & other.isnan())


def differ(one: Tensor, other: Tensor) -> bool:
    return bool(differing(one, other).any())


def is_gross(one: Tensor, other: Tensor) -> bool:
    """More than any rounding gives, unless the sums cancel."""
    return not _is_within(one, other, 2 * _GROSS if one.element_size() == 1 else _GROSS)


def is_beyond_any_order(one: Tensor, other: Tensor) -> bool:
    """Of results for normal numbers. Partial sums may have been rounded to a narrow result's own type."""
    return is_gross(one, other) if is_narrow(one) else not _is_within(one, other, _WIDE_ROUNDING)


def is_narrow(result: Tensor) -> bool:
    """It has fewer bits than its sums had, so another order of summing changes only a rare last bit."""
    return result.is_floating_point() and result.element_size() < 4


def is_last_place(one: Tensor, other: Tensor) -> bool:
    return _is_within(one, other, _LAST_PLACES * torch.finfo(one.dtype).eps)


def is_slight(one: Tensor, other: Tensor) -> bool:
    """No more than another order gives, even in a long sum."""
    return _is_within(one, other, max(_LAST_PLACES * torch.finfo(one.dtype).eps, _SLIGHT))


def _is_within(one: Tensor, other: Tensor, share: float) -> bool:
    wrong = differing(one, other)
    usual = one.float().nan_to_num(0, 0, 0).abs().mean()
    ones, others = one.float()[wrong], other.float()[wrong]
    size = torch.minimum(ones.abs(), others.abs()).clamp(min=usual)
    return bool(((ones - others).abs() <= share * size).all())


def looks_like_rounding(one: Tensor, other: Tensor) -> bool:
    """Small differences all over the result, as between two algorithms. One faulty unit does not reach so far."""
    wrong = differing(one, other)
    if int(wrong.count_nonzero()) < min(_MANY, max(8, wrong.numel() // 8)):
        return False
    for dimension, size in enumerate(wrong.shape):
        touched = wrong.movedim(dimension, 0).reshape(size, -1).any(dim=1)
        if int(touched.count_nonzero()) < min(size / 2, _MANY):
            return False
    return not is_gross(one, other)


def has_stuck_bit(ones: Tensor, others: Tensor) -> bool:
    """Of two ways to the same elements, over many draws: a bit never changes in one, and often does in the other."""
    draws = len(ones)
    for bit in range(8 * ones.element_size()):
        counts = torch.stack([((bits(way) >> bit) & 1).sum(dim=0) for way in (ones, others)])
        is_constant = (counts % draws == 0).any(dim=0)
        if (is_constant & ((counts[0] - counts[1]).abs() >= draws // 4)).any():
            return True
    return False


def majority(one: Tensor, other: Tensor, third: Tensor) -> Tensor:
    return torch.where(differing(one, other), bits(third), bits(one)).view(one.dtype)
