"""The settings of the checks that run on several ranks. None of this imports torch."""

from dataclasses import dataclass
from typing import Annotated, Literal, get_args

from msgspec import Meta

from nodeproof.checks.ranks import RankCount
from nodeproof.support.files import MIB

Collective = Literal["all_reduce", "all_gather", "reduce_scatter", "broadcast", "reduce", "all_to_all"]
Mixed = Literal["overlap", "sharded_matmul"]
COLLECTIVES: tuple[Collective, ...] = get_args(Collective)


@dataclass(frozen=True)
class CollectiveSettings:
    seconds: Annotated[float, Meta(gt=0, le=3600, description="Time for all operations and sizes together")] = 0.5
    operations: Annotated[tuple[Collective | Mixed, ...], Meta(min_length=1, description="What to run")] = (
        "all_reduce",
    )
    min_bytes: Annotated[int, Meta(ge=4, description="The smallest message")] = 1024
    max_bytes: Annotated[int, Meta(ge=4, description="The largest message, if memory allows")] = 256 * MIB
    factor: Annotated[int, Meta(ge=2, description="From one size to the next")] = 512
    matrix: Annotated[int, Meta(ge=16, le=32768, description="Side of the matrices; at most 512 on a CPU")] = 4096
    ranks: RankCount = 0

    def sizes(self, most: int) -> list[int]:
        """The largest is always among them, since it is the one that shows bandwidth."""
        largest = min(self.max_bytes, most)
        return [*(size for step in range(64) if (size := self.min_bytes * self.factor**step) < largest), largest]


def bus_factor(collective: Collective, ranks: int) -> float:
    """Bus bandwidth over algorithm bandwidth, as nccl-tests defines it."""
    if collective in ("broadcast", "reduce"):
        return 1.0
    return (2 if collective == "all_reduce" else 1) * (ranks - 1) / ranks


@dataclass(frozen=True)
class LayerSettings:
    warm_up: Annotated[int, Meta(ge=0, description="Untimed steps")] = 20
    steps: Annotated[int, Meta(ge=1, le=1_000_000, description="Timed steps, each verified")] = 1000
    batch_size: Annotated[int, Meta(ge=1, le=1 << 20, description="Rows of the input")] = 64
    input_size: Annotated[int, Meta(ge=4, le=1 << 18, multiple_of=4, description="Its columns")] = 1024
    hidden_size: Annotated[int, Meta(ge=4, le=1 << 18, multiple_of=4, description="Columns of the weights")] = 1024
    layers: Annotated[int, Meta(ge=1, le=10_000, description="In one step")] = 1
    computation: Annotated[
        Literal["matmul", "addmm", "mul", "mlp"],
        Meta(description="First in a layer; mlp is a product there and one back"),
    ] = "matmul"
    communication: Annotated[Literal["all_reduce", "all_gather", "all_to_all"], Meta(description="Second")] = (
        "all_reduce"
    )
    activation: Annotated[Literal["relu", "sigmoid", "tanh", "none"], Meta(description="Last")] = "relu"
    precision: Annotated[Literal["float64", "float32", "float16", "bfloat16"], Meta(description="Of all")] = "float32"
    graph: Annotated[bool, Meta(description="Replay each step as a CUDA graph")] = False
    ranks: RankCount = 0


Kernel = Literal["mul", "matmul"]


@dataclass(frozen=True)
class OverlapSettings:
    kernels: Annotated[tuple[Kernel, ...], Meta(min_length=1, description="Squaring, or a product in TF32")] = (
        "mul",
        "matmul",
    )
    rows: Annotated[int, Meta(ge=1, le=1 << 20, description="Of each left matrix")] = 1024
    depth: Annotated[int, Meta(ge=1, le=1 << 20, description="Its columns")] = 1024
    columns: Annotated[int, Meta(ge=1, le=1 << 20, description="Of the right matrix")] = 1024
    message: Annotated[int, Meta(ge=1, description="Floats in each all-reduce")] = 1 << 22
    ratio: Annotated[int, Meta(ge=1, le=10_000, description="Kernels for each all-reduce")] = 16
    rounds: Annotated[int, Meta(ge=1, le=10_000, description="All-reduces in a step")] = 32
    warm_up: Annotated[int, Meta(ge=0, description="Untimed steps")] = 3
    steps: Annotated[int, Meta(ge=1, description="Timed steps, each verified")] = 20
    ranks: RankCount = 0


Join = Literal["all_reduce", "all_gather"]


@dataclass(frozen=True)
class ShardSettings:
    rows: Annotated[int, Meta(ge=1, le=1 << 22, description="Of the product; all_gather shares them out")] = 8192
    depth: Annotated[int, Meta(ge=1, le=1 << 22, description="Terms in each sum; all_reduce shares them out")] = 8192
    columns: Annotated[int, Meta(ge=1, le=1 << 22, description="Of the product")] = 8192
    joins: Annotated[tuple[Join, ...], Meta(min_length=1, description="How the shards are put together")] = (
        "all_reduce",
        "all_gather",
    )
    warm_up: Annotated[int, Meta(ge=0, description="Untimed steps")] = 3
    steps: Annotated[int, Meta(ge=1, description="Timed steps, each verified")] = 20
    ranks: RankCount = 0
