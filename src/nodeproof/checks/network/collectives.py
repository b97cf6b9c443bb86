"""Collectives through torch.distributed: NCCL on GPUs, Gloo on CPUs."""

from dataclasses import dataclass
from typing import Annotated, Literal, get_args

from msgspec import Meta

from nodeproof.checks.context import Context
from nodeproof.checks.network.ranks import Meeting, RankCount, run_ranks
from nodeproof.checks.spec import Check, Metric, Stage
from nodeproof.files import GIB, MIB

Collective = Literal["all_reduce", "all_gather", "reduce_scatter", "broadcast", "reduce", "all_to_all"]
Mixed = Literal["overlap", "sharded_matmul"]
COLLECTIVES: tuple[Collective, ...] = get_args(Collective)


@dataclass(frozen=True)
class Settings:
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


def run(context: Context, settings: Settings, meeting: Meeting | None = None) -> None:
    """With a `meeting`, this node's ranks join those of other nodes. The first node reports the figures."""
    from nodeproof.checks.network.engine.operations import measure

    run_ranks(context, settings.ranks, meeting or Meeting(), lambda own, rank: measure(own, rank, settings))


CHECK = Check(
    name="net.collectives",
    summary="All-reduce and the other collectives between GPUs, verified exactly",
    run=run,
    settings=Settings,
    metrics=(
        *(
            metric
            for name in COLLECTIVES
            for metric in (
                Metric(f"{name}_time", "us", "lower"),
                Metric(f"{name}_algbw", "GB/s"),
                Metric(f"{name}_busbw", "GB/s"),
            )
        ),
        Metric("overlap_time", "us", "lower"),
        Metric("overlap_hidden", "share"),
        Metric("matmul_all_reduce", "TFLOP/s"),
        Metric("matmul_all_gather", "TFLOP/s"),
    ),
    scope="node",
    min_gpus=2,
    cpu_fallback=True,
    stage=Stage.TOGETHER,
    order=60,
    presets={
        "standard": {"seconds": 12, "operations": (*COLLECTIVES, *get_args(Mixed)), "max_bytes": GIB, "factor": 8}
    },
)
