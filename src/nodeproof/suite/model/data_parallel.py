"""Training on all GPUs together, with the gradients exchanged in every step."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from nodeproof.checks.context import Context
from nodeproof.checks.ranks import RankCount, Rendezvous, run_ranks
from nodeproof.checks.spec import Check, Stage
from nodeproof.workloads.models.settings import MEMORY, TIMES, TrainSettings


@dataclass(frozen=True)
class Settings(TrainSettings):
    # A count, never a time: ranks that stopped at different moments would wait for each other for ever.
    steps: Annotated[int, Meta(ge=1, le=1_000_000, description="Timed steps")] = 20
    ranks: RankCount = 0


def run(context: Context, settings: Settings, rendezvous: Rendezvous | None = None) -> None:
    from nodeproof.workloads.models.data_parallel import train

    run_ranks(context, settings.ranks, rendezvous or Rendezvous(), lambda own, rank: train(own, rank, settings))


CHECK = Check(
    name="model.data-parallel",
    summary="model.train on all GPUs together, with the gradients exchanged in every step; figures are for one GPU",
    run=run,
    settings=Settings,
    metrics=(*TIMES, MEMORY),
    scope="node",
    min_gpus=2,
    cpu_fallback=True,
    libraries=Settings.libraries,
    deadline=Settings.deadline,
    stage=Stage.TOGETHER,
    order=80,
    level=None,
    why_by_name="model.train and net.collectives test the same hardware",
)
