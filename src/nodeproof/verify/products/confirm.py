"""Two results of one product differ. Is that a fault, or does a healthy device do the same?"""

import random
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from nodeproof.records.evidence import MAX_WRONG_VALUES, WrongValue
from nodeproof.verify.products.differences import (
    differ,
    differing,
    has_stuck_bit,
    is_gross,
    is_last_place,
    is_narrow,
    is_slight,
    looks_like_rounding,
    majority,
)
from nodeproof.verify.products.layouts import bits
from nodeproof.verify.products.operators import RESULT
from nodeproof.verify.products.probes import ProbeKind, probe_of
from nodeproof.verify.products.product import Product, Shifts, reverse
from nodeproof.verify.products.quirks import has_atomic_sums, is_out_of_range, rounds_outside_the_probe
from nodeproof.verify.products.twin import Twin

Cause = Literal[
    "equal",  # in value, though not in bits
    "ordered",  # the kernel's order of summing depends on an element's place
    "unrepeatable",  # it changes from run to run
    "operands-changed",  # something wrote them meanwhile
    "algorithm-changed",  # the library no longer computes it as it did
]
_DRAWS = 6  # of each probe
_RUNS_TO_VARY = 200  # a kernel with atomic sums has shown two orders long before this
_LEAST_RUNS = 32  # of an exact probe, before a kernel is excused
_PATIENCE = 16
_DRAWS_OF_A_PLACE = 40
_PLACES = 1024  # a healthy bit of one of them stays the same in all those draws less than once in 10 million
_STRIKES_OF_A_FAULT = 5  # rounding shows in a narrow result in about one draw of 1,000
_LEAST_ROUNDED = 0.1  # the share of a probe's sums that must round, for it to show an order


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
        self._chance = chance
        self._shifts: Shifts = twin.shifts
        self._product = twin.moved.moved(back)
        self._family = self._product.operator.family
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
        if differ(here, there) and not self._order_depends_on_place(here, there):
            elsewhere = self._product.run_moved(self._other_shifts())
            return self._wrong([self._first, here, there], majority(here, there, elsewhere), repeats=True)
        return self._once(here, there)

    def _unsteady(self, earlier: Tensor, results: list[Tensor]) -> Cause | WrongProduct:
        one, other, third = results
        if self._is_from_atomic_sums([(one, other), (one, third)]):
            return "unrepeatable"
        is_like_rounding = looks_like_rounding(one, other) and looks_like_rounding(other, third)
        if self._exact_probe_repeats(_LEAST_RUNS) if is_like_rounding else self._order_varies():
            return "unrepeatable"
        return self._wrong([earlier, *results], majority(one, other, third), repeats=True)

    def _once(self, here: Tensor, there: Tensor) -> Cause | WrongProduct:
        """Every repetition agrees. Does each of the two earlier results agree with its own?"""
        pairs = [pair for pair in ((self._first, here), (self._second, there)) if differ(*pair)]
        if not pairs:
            return "ordered"
        if self._is_from_atomic_sums(pairs):
            return "unrepeatable"
        both_slightly = len(pairs) == 2 and not any(is_gross(*pair) for pair in pairs)
        if both_slightly or all(looks_like_rounding(*pair) for pair in pairs):
            return "algorithm-changed"
        if self._order_varies():
            return "unrepeatable"
        actual, expected = pairs[0]
        return self._wrong([actual], expected, repeats=False)

    def _order_depends_on_place(self, here: Tensor, there: Tensor) -> bool:
        """Then moving changes other operands' results too, but only by rounding, and never a sum of one term."""
        shown = False
        for _ in range(_DRAWS):
            for kind in (self._family.exact_probe, "ordinary", "cancelling"):
                probe = self._probe(kind)
                plain, moved = probe.run(), probe.run_moved(self._shifts)
                if self._proves_fault(kind, plain, moved):
                    return False
                shown = shown or self._shows_order(plain, moved)
        ones, others = self._draws_at(differing(here, there))
        if has_stuck_bit(ones, others):  # at 0 it shows in no exact probe that is zero there
            return False
        if shown or is_out_of_range(self._product):
            return True
        # Rounding strikes now one element and now another.
        is_rare = int(differing(ones, others).sum(dim=0).max()) < _STRIKES_OF_A_FAULT
        return is_rare and is_narrow(here) and is_last_place(here, there) and self._probes_may_miss_order()

    def _draws_at(self, places: Tensor) -> tuple[Tensor, Tensor]:
        """Those elements for ordinary operands, in place and moved, with a row for each draw."""
        index = tuple(places.nonzero_static(size=min(int(places.count_nonzero()), _PLACES)).T)
        ones, others = [], []
        for _ in range(_DRAWS_OF_A_PLACE):
            probe = self._probe("ordinary")
            ones.append(bits(probe.run())[index])
            others.append(bits(probe.run_moved(self._shifts))[index])
        return torch.stack(ones).view(self._first.dtype), torch.stack(others).view(self._first.dtype)

    def _probes_may_miss_order(self) -> bool:
        """In a narrow result only sums that cancel show it."""
        if rounds_outside_the_probe(self._product):
            return True
        # A few terms cancel without rounding, in any order.
        residue = self._probe("cancelling").run().float()
        return int(residue.count_nonzero()) < residue.numel() * _LEAST_ROUNDED

    def _order_varies(self) -> bool:
        """Then sums that cancel change from run to run. A fault that comes and goes changes single terms too."""
        # A convolution's probe cancels only over channels, of which it may have one.
        kinds: list[ProbeKind] = ["cancelling", "ordinary"] if self._family.name == "convolution" else ["cancelling"]
        runs = next((runs for kind in kinds if (runs := self._runs_until_it_varies(kind))), None)
        # The longer that took, the rarer a fault would have to be, and the longer we must wait for it.
        return runs is not None and self._exact_probe_repeats(_LEAST_RUNS + _PATIENCE * runs)

    def _is_from_atomic_sums(self, pairs: list[tuple[Tensor, Tensor]]) -> bool:
        if not has_atomic_sums(self._product) or not all(is_slight(*pair) for pair in pairs):
            return False
        return self._exact_probe_repeats(_RUNS_TO_VARY)

    def _runs_until_it_varies(self, kind: ProbeKind) -> int | None:
        probe = self._probe(kind)
        reference = probe.run()
        return next((run for run in range(1, _RUNS_TO_VARY) if self._shows_order(reference, probe.run())), None)

    def _exact_probe_repeats(self, runs: int) -> bool:
        probe = self._probe(self._family.exact_probe)
        reference = probe.run()
        return not any(differ(reference, probe.run()) for _ in range(runs))

    def _proves_fault(self, kind: ProbeKind, one: Tensor, other: Tensor) -> bool:
        if kind == "cancelling" or not differ(one, other):
            return False
        return kind == self._family.exact_probe or is_gross(one, other)

    def _shows_order(self, one: Tensor, other: Tensor) -> bool:
        """Another order changes whole tiles. Only a ragged edge can be as small as one stuck element, seen twice."""
        is_ragged = any(size % 16 for size in one.shape[-2:])
        has_edge = one.numel() < 1024 if self._family.name == "convolution" else is_ragged
        return int(differing(one, other).count_nonzero()) > (0 if has_edge else 2)

    def _probe(self, kind: ProbeKind) -> Product:
        return probe_of(self._product.call, kind, self._product.device, self._chance.getrandbits(32))

    def _other_shifts(self) -> Shifts:
        return {axis: (2 * shift, units) for axis, (shift, units) in self._shifts.items()}

    def _wrong(self, results: list[Tensor], expected: Tensor, *, repeats: bool) -> WrongProduct:
        actual = next(result for result in results if differ(result, expected))
        wrong = differing(actual, expected)
        count = int(wrong.count_nonzero())
        names = self._family.dimensions(wrong.dim())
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
