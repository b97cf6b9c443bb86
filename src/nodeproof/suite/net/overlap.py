"""Small kernels that keep a GPU busy while all-reduces run beside them, for a stated number of steps."""

from nodeproof.checks.context import Context
from nodeproof.checks.ranks import Rendezvous, run_ranks
from nodeproof.checks.spec import FOLLOWS_SUPERBENCH, Check, Metric, Stage
from nodeproof.workloads.collectives.settings import OverlapSettings


def run(context: Context, settings: OverlapSettings, rendezvous: Rendezvous | None = None) -> None:
    from nodeproof.workloads.collectives.overlap import measure

    run_ranks(context, settings.ranks, rendezvous or Rendezvous(), lambda own, rank: measure(own, rank, settings))


CHECK = Check(
    name="net.overlap",
    summary="Mean time of a step in which many small kernels run beside all-reduces",
    run=run,
    settings=OverlapSettings,
    metrics=(Metric("step_time", "ms", "lower", area="network", role="latency"),),
    scope="node",
    min_gpus=2,
    cpu_fallback=True,
    stage=Stage.TOGETHER,
    order=73,
    level=None,
    why_by_name=FOLLOWS_SUPERBENCH,
)
