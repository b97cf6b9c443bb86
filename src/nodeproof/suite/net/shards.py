"""One large product shared among the GPUs, as in tensor parallelism, for a stated number of steps."""

from nodeproof.checks.context import Context
from nodeproof.checks.ranks import Rendezvous, run_ranks
from nodeproof.checks.spec import FOLLOWS_SUPERBENCH, Check, Metric, Stage
from nodeproof.workloads.collectives.settings import ShardSettings


def run(context: Context, settings: ShardSettings, rendezvous: Rendezvous | None = None) -> None:
    from nodeproof.workloads.collectives.shards import measure

    run_ranks(context, settings.ranks, rendezvous or Rendezvous(), lambda own, rank: measure(own, rank, settings))


CHECK = Check(
    name="net.shards",
    summary="Mean time of a TF32 product of constant matrices that is split among the GPUs and then joined",
    run=run,
    settings=ShardSettings,
    metrics=(Metric("step_time", "ms", "lower", area="network", role="latency"),),
    scope="node",
    min_gpus=2,
    cpu_fallback=True,
    stage=Stage.TOGETHER,
    order=72,
    level=None,
    why_by_name=FOLLOWS_SUPERBENCH,
)
