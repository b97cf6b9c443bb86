"""One large product shared among the GPUs, as in tensor parallelism, for a stated number of steps."""

from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from nodeproof.checks.context import Context
from nodeproof.checks.network.ranks import Meeting, RankCount, run_ranks
from nodeproof.checks.spec import Check, Metric, Stage

Join = Literal["all_reduce", "all_gather"]


@dataclass(frozen=True)
class Settings:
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


def run(context: Context, settings: Settings, meeting: Meeting | None = None) -> None:
    from nodeproof.checks.network.engine.shards import measure

    run_ranks(context, settings.ranks, meeting or Meeting(), lambda own, rank: measure(own, rank, settings))


CHECK = Check(
    name="net.shards",
    summary="Mean time of a TF32 product of constant matrices that is split among the GPUs and then joined",
    run=run,
    settings=Settings,
    metrics=(Metric("step_time", "ms", "lower"),),
    scope="node",
    min_gpus=2,
    cpu_fallback=True,
    stage=Stage.TOGETHER,
    order=72,
    level=None,
)
