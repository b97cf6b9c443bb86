"""Clocks: what turns calls of an operation into seconds."""

import time
from collections.abc import Callable

Operation = Callable[[], object]
# Runs an operation so many times, and gives the seconds that they took together.
Clock = Callable[[Operation, int], float]


def wall_clock(operation: Operation, calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        operation()
    return time.perf_counter() - start
