"""Small kernels that keep a GPU busy while all-reduces run beside them, for a stated number of steps."""

from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from nodeproof.checks.context import Context
from nodeproof.checks.network.ranks import Meeting, RankCount, run_ranks
from nodeproof.checks.spec import Check, Metric, Stage

Kernel = Literal["mul", "matmul"]


@dataclass(frozen=True)
class Settings:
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


def run(context: Context, settings: Settings, meeting: Meeting | None = None) -> None:
    from nodeproof.checks.network.engine.overlap import measure

    run_ranks(context, settings.ranks, meeting or Meeting(), lambda own, rank: measure(own, rank, settings))


CHECK = Check(
    name="net.overlap",
    summary="Mean time of a step in which many small kernels run beside all-reduces",
    run=run,
    settings=Settings,
    metrics=(Metric("step_time", "ms", "lower"),),
    scope="node",
    min_gpus=2,
    cpu_fallback=True,
    stage=Stage.TOGETHER,
    order=73,
    level=None,
)
