"""Check one product, and keep the checks that are under way on a GPU."""

import random
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from nodeproof.guard.alarms import Turn
from nodeproof.guard.budget import Budget
from nodeproof.guard.room import bytes_needed, room_on
from nodeproof.guard.shapes import Shapes
from nodeproof.guard.stopwatch import Stopwatch
from nodeproof.guard.tap import is_in_backward
from nodeproof.records.calls import OperatorCall
from nodeproof.records.guarded import Coverage
from nodeproof.verify.products.confirm import Cause, WrongProduct, examine
from nodeproof.verify.products.product import IN_PLACE, Product
from nodeproof.verify.products.twin import Twin, twin_of

NO_ROOM = "too little memory"
_DOUBTS = {
    "operands-changed": "its operands changed while it ran",
    "algorithm-changed": "the library then computed it in another way",
}


@dataclass(frozen=True)
class Started:
    """A product whose operands are noted, and which is about to run."""

    product: Product
    turn: Turn
    fingerprint: list[Tensor]
    stopwatch: Stopwatch


@dataclass(frozen=True)
class _UnderWay:
    twin: Twin
    call: OperatorCall
    turn: Turn
    stopwatch: Stopwatch
    bytes: int


@dataclass
class Checks:
    budget: Budget
    coverage: Coverage
    shapes: Shapes
    memory_limit: int
    on_fault: Callable[[WrongProduct, Turn], None]
    on_doubt: Callable[[str, Product, Turn], None]

    def __post_init__(self) -> None:
        self.chance = random.Random()  # of our own: the job's random state stays as it is
        self.waited = 0.0  # seconds for which the job's host was held up
        self._under_way: deque[_UnderWay] = deque()

    def start(self, product: Product, turn: Turn, stopwatch: Stopwatch) -> Started:
        return Started(product, turn, product.fingerprint(), stopwatch)

    def finish(self, started: Started, result: Tensor, *, may_go_on: bool) -> None:
        """Compute it again. With `may_go_on`, the job need not wait for the answer, if the copies can be kept."""
        product, stopwatch = started.product, started.stopwatch
        call = product.call
        with stopwatch:
            needed = bytes_needed(call, result)
            room = room_on(product.device, needed, self.memory_limit)
        while self._under_way and self._bytes_kept() + needed > room.to_keep:
            self._settle_oldest()
        if needed > room.now:
            self.coverage.not_covered[NO_ROOM] += 1
            self.budget.charge(stopwatch.host_seconds)
            return
        with stopwatch:
            is_probe = started.turn.index is None
            can_move = is_probe or self.shapes.reach(call, product.device) == "moved"
            shifts = product.draw_shifts(self.chance) if can_move else IN_PLACE
            twin = twin_of(product, result, shifts, started.fingerprint)
        self._under_way.append(_UnderWay(twin, call, started.turn, stopwatch, needed))
        if needed > room.to_keep or not may_go_on:
            self.settle_all()
        else:
            self.settle_finished()

    def settle_finished(self) -> None:
        while self._under_way and self._under_way[0].stopwatch.has_stopped():
            oldest = self._under_way[0]
            # Each thread has its own choice of cuDNN's kernels, so a forward product waits for the step's end.
            if is_in_backward() and not oldest.turn.in_backward and oldest.twin.unequal.item():
                return
            self._settle_oldest()

    def settle_all(self) -> None:
        while self._under_way:
            self._settle_oldest()

    def abandon(self) -> None:
        self._under_way.clear()

    def _bytes_kept(self) -> int:
        return sum(check.bytes for check in self._under_way)

    def _settle_oldest(self) -> None:
        check = self._under_way.popleft()
        self.waited += check.stopwatch.wait()
        self.budget.charge_check(check.stopwatch.seconds())
        outcome = self._examine(check) if check.twin.unequal.item() else "equal"
        product = check.twin.moved
        if isinstance(outcome, WrongProduct):
            self._count(check, is_moved=bool(check.twin.shifts))
            self.on_fault(outcome, check.turn)
        elif outcome in ("unrepeatable", "varied-once"):
            if outcome == "unrepeatable":
                self.shapes.limit(check.call, product.device, "not-covered")
            self.coverage.not_covered["its kernel does not repeat exactly"] += 1
        elif outcome == "ordered":
            self.shapes.limit(check.call, product.device, "in-place")
            self._count(check, is_moved=False)
        elif outcome == "equal":
            self._count(check, is_moved=bool(check.twin.shifts))
        else:
            self.on_doubt(_DOUBTS.get(outcome, outcome), product, check.turn)

    def _examine(self, check: _UnderWay) -> Cause | WrongProduct | str:
        begun = time.perf_counter()
        try:
            return examine(check.twin, self.chance)
        except torch.OutOfMemoryError:
            return "there was too little memory to repeat it"
        finally:
            self.budget.borrow(time.perf_counter() - begun)

    def _count(self, check: _UnderWay, *, is_moved: bool) -> None:
        if check.turn.index is None:
            self.coverage.probes += 1
            return
        family = check.twin.moved.operator.family.name
        # Attention or a convolution in the backward pass is a checkpointed forward one.
        is_backward = check.turn.in_backward and family not in ("attention", "convolution")
        self.coverage.checked[f"{family} {'backward' if is_backward else 'forward'}"] += 1
        self.coverage.in_place += not is_moved
