"""Inference across GPUs: layers that each compute, communicate and activate."""

from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from nodeproof.checks.context import Context
from nodeproof.checks.network.ranks import Meeting, RankCount, run_ranks
from nodeproof.checks.spec import Check, Metric, Stage


@dataclass(frozen=True)
class Settings:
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


def run(context: Context, settings: Settings, meeting: Meeting | None = None) -> None:
    from nodeproof.checks.network.engine.layers import measure

    run_ranks(context, settings.ranks, meeting or Meeting(), lambda own, rank: measure(own, rank, settings))


CHECK = Check(
    name="net.layers",
    summary="Mean time of a step of inference across GPUs, whose layers each compute, communicate and activate",
    run=run,
    settings=Settings,
    metrics=(Metric("step_time", "ms", "lower"),),
    scope="node",
    min_gpus=2,
    cpu_fallback=True,
    stage=Stage.TOGETHER,
    order=71,
    level=None,
)
