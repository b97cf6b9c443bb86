"""The known-answer test of one CPU core."""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from nodeproof.checks.injection import FaultInjector
from nodeproof.checks.outputs import hexadecimal
from nodeproof.numerics.units import LANES, known_digests
from nodeproof.records.evidence import Evidence, WrongValue

_STEPS = 16
# The CRC-32 of each unit's lanes for seed 0. IEEE arithmetic fixes them on every machine, so a core is held to an
# answer that no core of this machine produced. The tests derive them again with Python's own integers and fractions.
KNOWN_ANSWERS = {"integer": 0x769F03CA, "fp32": 0x236571C7, "fp64": 0x248A52D9}


@contextmanager
def pinned_to(core: int) -> Iterator[None]:
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {core})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def check_unit(unit: str, core: int, injector: FaultInjector) -> Evidence | None:
    """The calling thread must be pinned to `core`."""
    lanes = np.zeros(LANES, "<u4")
    injector.wrap(lambda: np.copyto(lanes, known_digests(unit, 0, _STEPS)), lambda: lanes)()
    if (found := zlib.crc32(lanes.tobytes())) == KNOWN_ANSWERS[unit]:
        return None
    wrong = WrongValue(
        position={"core": core}, expected_bits=hexadecimal(KNOWN_ANSWERS[unit], 4), actual_bits=hexadecimal(found, 4)
    )
    return Evidence(operation="unit", seed=0, parameters={"unit": unit}, wrong=[wrong])
