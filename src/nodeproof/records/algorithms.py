"""The kernels among which the vendor's library chooses for a matrix product."""

from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

# In BLAS's terms, which input is transposed. A linear layer's forward pass is TN, and its gradients are NN and NT.
Layout = Literal["TN", "NN", "NT"]
_Number = Annotated[int, Meta(ge=0, lt=2**16)]


@dataclass(frozen=True, kw_only=True, slots=True)
class Algorithm:
    """The numbers are those of cublasLt.h. Evidence files store these fields by name."""

    layout: Layout = "TN"
    fast_accumulate: bool = False  # of FP8
    id: _Number
    tile: _Number = 0
    stages: _Number = 0
    cluster: _Number = 0
    inner_shape: _Number = 0
    custom_option: Annotated[int, Meta(ge=0, lt=2**32)] = 0
    swizzle: _Number = 0
    split_k: Annotated[int, Meta(gt=-(2**16), lt=2**16)] = 1
    reduction: _Number = 0


@dataclass(frozen=True)
class Offer:
    """The library's answer for one product."""

    algorithms: list[Algorithm]
    refused: int  # combinations of options that it was asked about


@dataclass(kw_only=True, slots=True)
class AlgorithmCounts:
    """What became of each combination of options, in one precision."""

    right: int = 0
    wrong: int = 0
    library_bugs: int = 0  # wrong in the very same bits, whichever SMs ran it
    inexact: int = 0  # left out, since it rounds what the others do not
    refused: int = 0  # by the library
    not_reached: int = 0  # before the time was up, or a wrong answer was found
    tiles_not_reached: int = 0  # pairs of an ID and a tile that were reached with none of their options
