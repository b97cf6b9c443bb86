"""Collectives through torch.distributed: NCCL on GPUs, Gloo on CPUs."""

from typing import get_args

from nodeproof.checks.context import Context
from nodeproof.checks.ranks import Rendezvous, run_ranks
from nodeproof.checks.spec import Check, Metric, Stage
from nodeproof.support.files import GIB
from nodeproof.workloads.collectives.settings import COLLECTIVES, CollectiveSettings, Mixed


def run(context: Context, settings: CollectiveSettings, rendezvous: Rendezvous | None = None) -> None:
    """With a `rendezvous`, this node's ranks join those of other nodes. The first node reports the figures."""
    from nodeproof.workloads.collectives.operations import measure

    run_ranks(context, settings.ranks, rendezvous or Rendezvous(), lambda own, rank: measure(own, rank, settings))


CHECK = Check(
    name="net.collectives",
    summary="All-reduce and the other collectives between GPUs, verified exactly",
    run=run,
    settings=CollectiveSettings,
    metrics=(
        *(
            metric
            for name in COLLECTIVES
            for metric in (
                Metric(f"{name}_time", "us", "lower", area="collective", role="latency"),
                Metric(f"{name}_algbw", "GB/s", area="collective", role="speed"),
                Metric(
                    f"{name}_busbw",
                    "GB/s",
                    area="collective",
                    role="speed",
                    reference="nvlink-all-reduce" if name == "all_reduce" else None,
                ),
            )
        ),
        Metric("overlap_time", "us", "lower", area="collective", role="latency"),
        Metric("overlap_hidden", "share", area="collective", role="share"),
        Metric("matmul_all_reduce", "TFLOP/s", area="collective", role="speed"),
        Metric("matmul_all_gather", "TFLOP/s", area="collective", role="speed"),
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
