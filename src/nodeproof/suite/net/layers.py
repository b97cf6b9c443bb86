"""Inference across GPUs: layers that each compute, communicate and activate."""

from nodeproof.checks.context import Context
from nodeproof.checks.ranks import Rendezvous, run_ranks
from nodeproof.checks.spec import FOLLOWS_SUPERBENCH, Check, Metric, Stage
from nodeproof.workloads.collectives.settings import LayerSettings


def run(context: Context, settings: LayerSettings, rendezvous: Rendezvous | None = None) -> None:
    from nodeproof.workloads.collectives.layers import measure

    run_ranks(context, settings.ranks, rendezvous or Rendezvous(), lambda own, rank: measure(own, rank, settings))


CHECK = Check(
    name="net.layers",
    summary="Mean time of a step of inference across GPUs, whose layers each compute, communicate and activate",
    run=run,
    settings=LayerSettings,
    metrics=(Metric("step_time", "ms", "lower", area="network", role="latency"),),
    scope="node",
    min_gpus=2,
    cpu_fallback=True,
    stage=Stage.TOGETHER,
    order=71,
    level=None,
    why_by_name=FOLLOWS_SUPERBENCH,
)
