"""One rank of model.data-parallel."""

import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from nodeproof.checks.context import Context
from nodeproof.checks.process_group import join
from nodeproof.checks.ranks import Rank
from nodeproof.errors import CannotTest
from nodeproof.workloads.models.bench import ModelBench
from nodeproof.workloads.models.networks import ModelSpec
from nodeproof.workloads.models.settings import TrainSettings
from nodeproof.workloads.models.setup import model_specs, prepare
from nodeproof.workloads.models.training import Training, bytes_per_parameter


class _SharedTraining(Training):
    def __init__(self, spec: ModelSpec, settings: TrainSettings) -> None:
        super().__init__(spec, settings)
        self.network = DistributedDataParallel(self.network)

    def fault(self) -> str | None:
        """Every rank judges the same loss, so all stop at the same step."""
        dist.all_reduce(self.output)
        self.output /= dist.get_world_size()
        return super().fault()


def train(context: Context, rank: Rank, settings: TrainSettings) -> None:
    prepare(context, settings)
    group = join(context, rank)
    own = group.context
    own.devices = [group.device]
    bench = ModelBench(own, settings)
    for spec in model_specs(own, settings, group.device):
        bench.run(spec, lambda sized: _SharedTraining(sized, settings), bytes_per_parameter(spec, settings))
        not_run = [seen for seen in own.observations if seen.kind == "not-run"]
        if not_run and group.size > 1:  # the other ranks may be waiting for this one
            raise CannotTest(not_run[0].message)
