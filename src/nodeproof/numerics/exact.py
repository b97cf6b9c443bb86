"""GEMM problems whose answers the CPU knows without doing the GEMM.

Each row of an input is a window onto one random vector. A matrix times a vector is then a correlation, which an FFT
gives in a millisecond, so the CPU keeps up with a GPU that is a thousand times faster. The GPU gets ordinary dense
matrices, and does all of the work.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from nodeproof.numerics.correlate import correlate
from nodeproof.numerics.formats import FORMATS, FormatName, safe_ranges

Side = Annotated[int, Meta(ge=32, le=32768, multiple_of=16)]


@dataclass(frozen=True, kw_only=True)
class GemmProblem:
    """With a seed, all that is needed to make the same GEMM again. Evidence files store these fields by name."""

    format: FormatName
    rows: Side  # M
    columns: Side  # N
    depth: Side  # K
    # The largest magnitudes of integer inputs. 0 asks for normally distributed inputs with full mantissas.
    left_range: Annotated[int, Meta(ge=0, lt=2**53)] = 0
    right_range: Annotated[int, Meta(ge=0, lt=2**53)] = 0
    scaled: bool = False  # rows, columns and terms get random powers of two
    wide: bool = True  # the output has the accumulate type, so that no bit is rounded away

    @property
    def tera_operations(self) -> float:
        return 2e-12 * self.rows * self.columns * self.depth


def exact_square_problem(name: FormatName, side: int, *, scaled: bool = False) -> GemmProblem:
    """With the largest integer inputs whose product is still exact."""
    left, right = safe_ranges(FORMATS[name], side)
    return GemmProblem(
        format=name, rows=side, columns=side, depth=side, left_range=left, right_range=right, scaled=scaled
    )


@dataclass(frozen=True)
class Operand:
    """A matrix whose element (i, k) is values[offsets[i] + k] * 2**(row_exponents[i] + term_exponents[k])."""

    values: NDArray[Any]
    offsets: NDArray[np.int64]
    row_exponents: NDArray[np.int16]
    term_exponents: NDArray[np.int16]

    @property
    def k(self) -> int:
        return len(self.term_exponents)

    def row(self, index: int) -> NDArray[Any]:
        return self.values[self.offsets[index] :][: self.k]

    def times(self, vector: NDArray[Any]) -> NDArray[Any]:
        """Each row's dot product with a vector, exponents aside."""
        return correlate(self.values, vector)[self.offsets]

    def combine(self, weights: NDArray[Any]) -> NDArray[Any]:
        """The weighted sum of the rows, exponents aside."""
        placed = np.zeros(len(self.values) - self.k + 1, self.values.dtype)
        placed[self.offsets] = weights
        return correlate(self.values, placed)


@dataclass(frozen=True)
class Factors:
    """The product is left times the transpose of right."""

    problem: GemmProblem
    seed: int
    left: Operand
    right: Operand
    weights: NDArray[np.int64]  # one for each column: odd, distinct and below 2**31
    row_numbers: NDArray[np.int64]  # in the whole problem

    @cached_property
    def checksums(self) -> NDArray[np.int64]:
        """For integer inputs, each row of the product times the weights, modulo 2**64.

        One wrong element always changes its row's checksum, since the weights are odd. Two that cancel or change
        places do too, since the weights differ. Any other pattern slips through about once in a billion.
        """
        return self.left.times(self.right.combine(self.weights))

    def exact_row(self, row: int) -> NDArray[Any]:
        """One row of a product of integer inputs, in the accumulator's type."""
        whole = self.right.times(self.left.row(row))
        exponents = self.left.row_exponents[row] + self.right.row_exponents
        scaled: NDArray[Any] = np.ldexp(whole.astype(np.float64), exponents)
        return scaled.astype(FORMATS[self.problem.format].accumulator)

    def only_rows(self, rows: list[int]) -> "Factors":
        left = replace(self.left, offsets=self.left.offsets[rows], row_exponents=self.left.row_exponents[rows])
        return replace(self, left=left, row_numbers=self.row_numbers[rows])


def draw_factors(problem: GemmProblem, seed: int) -> Factors:
    # NumPy keeps this generator's streams fixed for good, so saved evidence replays under any later version.
    random = np.random.RandomState(seed)
    lowest, highest = FORMATS[problem.format].exponents if problem.scaled else (0, 0)
    reach = min(-lowest, highest) // 2
    terms = random.randint(-reach, reach + 1, problem.depth).astype(np.int16)

    def operand(rows: int, largest: int, term_exponents: NDArray[np.int16]) -> Operand:
        length = 2 * rows + problem.depth - 1
        values = random.randint(-largest, largest + 1, length, np.int64) if largest else random.standard_normal(length)
        exponents = random.randint(lowest // 2, highest // 2 + 1, rows).astype(np.int16)
        return Operand(values, random.permutation(2 * rows)[:rows], exponents, term_exponents)

    # The two inputs' powers of two for a term cancel: the multipliers see them, and the sum does not.
    left = operand(problem.rows, problem.left_range, terms)
    right = operand(problem.columns, problem.right_range, -terms)
    # Random high bits over a permutation of the column numbers make the weights distinct by construction.
    weights = (
        random.randint(0, 1 << 15, problem.columns, np.int64) << 16
        | random.permutation(1 << 15)[: problem.columns] << 1
        | 1
    )
    return Factors(problem, seed, left, right, weights, np.arange(problem.rows))
