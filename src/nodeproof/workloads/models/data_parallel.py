"""One rank of model.data-parallel."""

from dataclasses import replace
from typing import Any

import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from nodeproof.checks.context import Context
from nodeproof.checks.process_group import join
from nodeproof.checks.ranks import Rank
from nodeproof.errors import CannotTest
from nodeproof.workloads.models.networks import ModelSpec
from nodeproof.workloads.models.settings import TrainSettings
from nodeproof.workloads.models.suite import Suite, jobs, prepare
from nodeproof.workloads.models.training import Training, bytes_per_parameter


class _SharedTraining(Training):
    def __init__(self, job: ModelSpec, settings: TrainSettings) -> None:
        super().__init__(job, settings)
        self.network = DistributedDataParallel(self.network)

    def fault(self) -> str | None:
        """Every rank judges the same loss, so all stop at the same step."""
        dist.all_reduce(self.output)
        self.output /= dist.get_world_size()
        return super().fault()


def train(context: Context, rank: Rank, settings: TrainSettings) -> None:
    prepare(context, settings)
    group, obstacles = join(context, rank), []

    def emit(kind: str, content: Any) -> None:
        if kind == "finding" and content.untested and group.size > 1:
            obstacles.append(content)
        group.context.emit(kind, content)

    own = replace(context, emit=emit)
    own.devices = [group.device]
    suite = Suite(own, settings)
    for job in jobs(own, settings, group.device):
        suite.run(job, lambda sized: _SharedTraining(sized, settings), bytes_per_parameter(job, settings))
        if obstacles:  # the other ranks may be waiting for this one
            raise CannotTest(obstacles[0].message)
