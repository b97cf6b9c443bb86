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
    if not _inputs_suit(problem, evidence.operation):
        raise InputError(f"its inputs do not suit the operation {evidence.operation}")
    return problem


def _inputs_suit(problem: GemmProblem, operation: str) -> bool:
    left, right = problem.left_range, problem.right_range
    if operation != "exact-gemm":
        return left == right == 0 and not problem.scaled
    # With inputs beyond the safe range, a healthy device would round, and be blamed for it.
    format = FORMATS[problem.format]
    sums_are_exact = 0 < left * right <= product_budget(format, problem.depth)
    return problem.wide and sums_are_exact and max(left, right) < 2**format.integer_bits
