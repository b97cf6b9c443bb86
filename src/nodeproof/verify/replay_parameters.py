"""Check that an evidence file describes an operation that we could have run, before any of it is run again."""

from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from nodeproof.errors import InputError
from nodeproof.numerics.exact import GemmProblem
from nodeproof.numerics.formats import FORMATS, product_budget
from nodeproof.numerics.units import KNOWN_UNITS, VOTED_UNITS
from nodeproof.records.evidence import Evidence


@dataclass(frozen=True)
class MemoryParameters:
    kind: Literal["address", "random"]
    inverted: bool
    bytes: Annotated[int, Meta(ge=16)]


@dataclass(frozen=True)
class UnitParameters:
    unit: str


def parameters_of(evidence: Evidence) -> GemmProblem | MemoryParameters | UnitParameters:
    if not evidence.wrong:
        raise InputError("it records no wrong value")
    if not 0 <= evidence.seed < 2 ** (63 if evidence.operation == "memory" else 32):
        raise InputError(f"the seed {evidence.seed} is out of range")
    try:
        if evidence.operation == "memory":
            return msgspec.convert(evidence.parameters, MemoryParameters, strict=False)
        if evidence.operation == "unit":
            unit = msgspec.convert(evidence.parameters, UnitParameters)
            if unit.unit not in KNOWN_UNITS + VOTED_UNITS:
                raise InputError(f"there is no unit {unit.unit!r}")
            return unit
        problem = msgspec.convert(evidence.parameters, GemmProblem, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"its parameters are not valid: {error}") from error
    if not all(0 <= wrong.position.get("row", -1) < problem.rows for wrong in evidence.wrong):
        raise InputError("a wrong value lies outside the product")
    # With inputs beyond the safe range, a healthy device would round, and be blamed for it.
    entry, ranges = FORMATS[problem.format], (problem.left_range, problem.right_range)
    exact = (
        problem.wide
        and 0 < ranges[0] * ranges[1] <= product_budget(entry, problem.depth)
        and max(ranges) < 2**entry.integer_bits
    )
    if not (exact if evidence.operation == "exact-gemm" else ranges == (0, 0) and not problem.scaled):
        raise InputError(f"its inputs do not suit the operation {evidence.operation}")
    return problem
