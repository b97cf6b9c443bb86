"""Probes that tell whether a kernel's order of summing depends on the place, or changes from run to run."""

import random
from typing import Literal

import torch
from torch import Tensor

from nodeproof.verify.products.differences import (
    differ,
    differing,
    has_stuck_bit,
    is_beyond_any_order,
    is_last_place,
    is_narrow,
)
from nodeproof.verify.products.layouts import bits
from nodeproof.verify.products.probes import ProbeKind, probe_of, with_half_of_its_input
from nodeproof.verify.products.product import Product, Shifts
from nodeproof.verify.products.quirks import out_of_range, rounds_outside_the_probe

RUNS_TO_VARY = 200  # a kernel with atomic sums has shown two orders long before this
LEAST_RUNS = 32  # of an exact probe, before a kernel is excused
_DRAWS = 6  # of each probe
_PATIENCE = 16
_DRAWS_OF_A_PLACE = 40
_PLACES = 1024  # a healthy bit of one of them stays the same in all those draws less than once in 10 million
_STRIKES_OF_A_FAULT = 5  # rounding shows in a narrow result in about one draw of 1,000
_SHARE_OF_WRONG_SCORES = 0.5  # of the draws. Weights that are only rounded in another way change fewer
_LEAST_ROUNDED = 0.1  # the share of a probe's sums that must round, for it to show an order


class OrderProbes:
    def __init__(self, product: Product, shifts: Shifts, chance: random.Random) -> None:
        self._product = product
        self._shifts = shifts
        self._chance = chance
        self._family = product.operator.family

    def explain_move(self, here: Tensor, there: Tensor) -> Literal["equal", "ordered", "fault"]:
        """An order that depends on the place changes other results too, but only by rounding, and no single term."""
        shown: set[ProbeKind] = set()
        for _ in range(_DRAWS):
            for kind in (self._family.exact_probe, "ordinary", "cancelling"):
                probe = self._probe(kind)
                plain, moved = probe.run(), probe.run_moved(self._shifts)
                if self._proves_fault(kind, plain, moved):
                    return "fault"
                if self._shows_order(plain, moved):
                    shown.add(kind)
            if self._family.name == "convolution" and self._moving_changes_a_single_term():
                return "fault"
        there = torch.where(out_of_range(self._product, here, there), bits(here), bits(there)).view(here.dtype)
        if not differ(here, there):
            return "equal"
        return "ordered" if self._is_rounding(here, there, shown) else "fault"

    def varies(self) -> bool:
        """Then sums that cancel change from run to run. A fault that comes and goes changes single terms too."""
        # A convolution's probe cancels only over channels, of which it may have one.
        kinds: list[ProbeKind] = ["cancelling", "ordinary"] if self._family.name == "convolution" else ["cancelling"]
        runs = next((runs for kind in kinds if (runs := self._runs_until_it_varies(kind))), None)
        # The longer that took, the rarer a fault would have to be, and the longer we must wait for it.
        return runs is not None and self.exact_probe_repeats(LEAST_RUNS + _PATIENCE * runs)

    def exact_probe_repeats(self, runs: int) -> bool:
        probe = self._probe(self._family.exact_probe)
        reference = probe.run()
        return not any(differ(reference, probe.run()) for _ in range(runs))

    def _is_rounding(self, here: Tensor, there: Tensor, shown: set[ProbeKind]) -> bool:
        ones, others = self._draws_at(differing(here, there))
        if has_stuck_bit(ones, others):  # at 0 it shows in no exact probe that is zero there
            return False
        strikes = differing(ones, others)
        if self._family.name == "attention" and is_narrow(here) and shown == {"ordinary"}:
            # The values are summed alike, so only the scores differ, which no exact probe reaches.
            return float(strikes.float().mean()) < _SHARE_OF_WRONG_SCORES
        if shown:
            return True
        # Rounding strikes now one element and now another.
        is_rare = int(strikes.sum(dim=0).max()) < _STRIKES_OF_A_FAULT
        return is_rare and is_narrow(here) and is_last_place(here, there) and self._probes_may_miss_order()

    def _moving_changes_a_single_term(self) -> bool:
        """Of a convolution. That proves nothing under Winograd's or Fourier's transforms, which mix terms."""
        probe = self._probe("one-term")
        plain, moved = probe.run(), probe.run_moved(self._shifts)
        if not differ(plain, moved):
            return False
        halved = with_half_of_its_input(probe, self._chance.getrandbits(32))
        pairs = ((plain, halved.run()), (moved, halved.run_moved(self._shifts)))
        return not any((differing(whole, part) & (part != 0)).any() for whole, part in pairs)

    def _draws_at(self, places: Tensor) -> tuple[Tensor, Tensor]:
        """Those elements for ordinary operands, in place and moved, with a row for each draw."""
        index = tuple(places.nonzero_static(size=min(int(places.count_nonzero()), _PLACES)).T)
        ones, others = [], []
        for _ in range(_DRAWS_OF_A_PLACE):
            probe = self._probe("ordinary")
            plain = probe.run()
            ones.append(bits(plain)[index])
            others.append(bits(probe.run_moved(self._shifts))[index])
        return torch.stack(ones).view(plain.dtype), torch.stack(others).view(plain.dtype)

    def _probes_may_miss_order(self) -> bool:
        """In a narrow result only sums that cancel show it."""
        if rounds_outside_the_probe(self._product):
            return True
        # A few terms cancel without rounding, in any order.
        residue = self._probe("cancelling").run().float()
        return int(residue.count_nonzero()) < residue.numel() * _LEAST_ROUNDED

    def _runs_until_it_varies(self, kind: ProbeKind) -> int | None:
        probe = self._probe(kind)
        reference = probe.run()
        return next((run for run in range(1, RUNS_TO_VARY) if self._shows_order(reference, probe.run())), None)

    def _proves_fault(self, kind: ProbeKind, one: Tensor, other: Tensor) -> bool:
        if kind == "cancelling" or not differ(one, other):
            return False
        return kind == self._family.exact_probe or is_beyond_any_order(one, other)

    def _shows_order(self, one: Tensor, other: Tensor) -> bool:
        """Another order changes whole tiles. Only a ragged edge can be as small as one stuck element, seen twice."""
        is_ragged = any(size % 16 for size in one.shape[-2:])
        has_edge = one.numel() < 1024 if self._family.name == "convolution" else is_ragged
        return int(differing(one, other).count_nonzero()) > (0 if has_edge else 2)

    def _probe(self, kind: ProbeKind) -> Product:
        return probe_of(self._product.call, kind, self._product.device, self._chance.getrandbits(32))
