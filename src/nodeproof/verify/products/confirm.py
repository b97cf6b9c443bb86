"""Two results of one product differ. Is that a fault, or does a healthy device do the same?"""

import random
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from nodeproof.records.evidence import MAX_WRONG_VALUES, WrongValue
from nodeproof.verify.products.differences import differ, differing, is_gross, is_slight, looks_like_rounding, majority
from nodeproof.verify.products.layouts import bits
from nodeproof.verify.products.operators import RESULT
from nodeproof.verify.products.order import LEAST_RUNS, RUNS_TO_VARY, OrderProbes
from nodeproof.verify.products.product import Product, Shifts, reverse
from nodeproof.verify.products.quirks import has_atomic_sums
from nodeproof.verify.products.twin import Twin

Cause = Literal[
    "equal",  # in value, though not in bits; or but for what infinite operands spoil
    "ordered",  # the kernel's order of summing depends on an element's place
    "unrepeatable",  # it changes from run to run
    "varied-once",  # slightly, as its kernel may
    "operands-changed",  # something wrote them meanwhile
    "algorithm-changed",  # the library no longer computes it as it did
]


@dataclass(frozen=True)
class WrongProduct:
    product: Product  # as the job gave it
    repeats: bool
    in_first: bool  # the job's own result was wrong, and not only a repetition
    count: int
    wrong: list[WrongValue]


def examine(twin: Twin, chance: random.Random) -> Cause | WrongProduct:
    if not differ(twin.first, twin.second):
        return "equal"
    if not all(map(torch.equal, twin.fingerprint, twin.moved.fingerprint())):
        return "operands-changed"
    return _Examination(twin, chance).outcome()


class _Examination:
    def __init__(self, twin: Twin, chance: random.Random) -> None:
        back = reverse(twin.shifts)
        self._shifts: Shifts = twin.shifts
        self._product = twin.moved.moved(back)
        self._order = OrderProbes(self._product, twin.shifts, chance)
        self._first = self._product.roll(RESULT, twin.first, back)
        self._second = self._product.roll(RESULT, twin.second, back)

    def outcome(self) -> Cause | WrongProduct:
        plain = [self._product.run() for _ in range(3)]
        if _vary(plain):
            return self._unsteady(self._first, plain)
        here = plain[0]
        del plain
        moved = [self._product.run_moved(self._shifts) for _ in range(3)]
        if _vary(moved):
            return self._unsteady(self._second, moved)
        there = moved[0]
        del moved
        cause = self._order.explain_move(here, there) if differ(here, there) else "equal"
        if cause == "fault":
            elsewhere = self._product.run_moved(self._other_shifts())
            return self._wrong([self._first, here, there], majority(here, there, elsewhere), repeats=True)
        return self._once(here, there) or cause

    def _unsteady(self, earlier: Tensor, results: list[Tensor]) -> Cause | WrongProduct:
        one, other, third = results
        if self._is_from_atomic_sums([(one, other), (one, third)]):
            return "unrepeatable"
        is_like_rounding = looks_like_rounding(one, other) and looks_like_rounding(other, third)
        if self._order.exact_probe_repeats(LEAST_RUNS) if is_like_rounding else self._order.varies():
            return "unrepeatable"
        return self._wrong([earlier, *results], majority(one, other, third), repeats=True)

    def _once(self, here: Tensor, there: Tensor) -> Cause | WrongProduct | None:
        """Every repetition agrees. None if each of the two earlier results agrees with its own."""
        pairs = [pair for pair in ((self._first, here), (self._second, there)) if differ(*pair)]
        if not pairs:
            return None
        if self._is_from_atomic_sums(pairs):
            varies_again = any(differ(here, self._product.run()) for _ in range(RUNS_TO_VARY))
            return "unrepeatable" if varies_again else "varied-once"
        both_slightly = len(pairs) == 2 and not any(is_gross(*pair) for pair in pairs)
        if both_slightly or all(looks_like_rounding(*pair) for pair in pairs):
            return "algorithm-changed"
        if self._order.varies():
            return "unrepeatable"
        actual, expected = pairs[0]
        return self._wrong([actual], expected, repeats=False)

    def _is_from_atomic_sums(self, pairs: list[tuple[Tensor, Tensor]]) -> bool:
        if not has_atomic_sums(self._product) or not all(is_slight(*pair) for pair in pairs):
            return False
        return self._order.exact_probe_repeats(RUNS_TO_VARY)

    def _other_shifts(self) -> Shifts:
        return {axis: (2 * shift, units) for axis, (shift, units) in self._shifts.items()}

    def _wrong(self, results: list[Tensor], expected: Tensor, *, repeats: bool) -> WrongProduct:
        actual = next(result for result in results if differ(result, expected))
        wrong = differing(actual, expected)
        count = int(wrong.count_nonzero())
        names = self._product.operator.family.dimensions(wrong.dim())
        values = []
        for place in wrong.nonzero_static(size=min(count, MAX_WRONG_VALUES)).tolist():
            position = dict(zip(names, place, strict=True))
            values.append(
                WrongValue(position=position, expected_bits=_hex(expected, place), actual_bits=_hex(actual, place))
            )
        return WrongProduct(self._product, repeats, actual is self._first, count, values)


def _vary(results: list[Tensor]) -> bool:
    return any(differ(results[0], other) for other in results[1:])


def _hex(tensor: Tensor, place: list[int]) -> str:
    width = 8 * tensor.element_size()
    word = int(bits(tensor)[tuple(place)]) % 2**width
    return f"{word:#0{2 + width // 4}x}"
