"""A short run of BERT pre-training: whole steps with dropout and LAMB, on packed synthetic sequences."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from nodeproof.checks.context import Context
from nodeproof.checks.spec import Check, Metric
from nodeproof.errors import CannotTest, InputError
from nodeproof.workloads.bert.shape import Precision, Size


@dataclass(frozen=True)
class Settings:
    seconds: Annotated[float, Meta(gt=0, le=600, description="Time for the timed steps")] = 8
    size: Annotated[Size | None, Meta(description="By default large, or base on a small or old GPU")] = None
    precision: Annotated[Precision | None, Meta(description="By default the fastest that the GPU has")] = None


def run(context: Context, settings: Settings) -> None:
    import torch

    from nodeproof.workloads.bert.measure import measure_training

    torch.set_num_threads(1)  # every GPU's process computes a small reference on the CPU at the same moment
    try:
        measure_training(context, settings.size, settings.precision, settings.seconds)
    except InputError as error:
        raise CannotTest(str(error)) from error
    except torch.OutOfMemoryError as error:
        raise CannotTest("BERT does not fit in the GPU's free memory; choose a smaller size") from error


CHECK = Check(
    name="model.bert",
    summary="BERT pre-training steps, with gradients compared with the CPU's and a loss that must fall",
    run=run,
    settings=Settings,
    metrics=(
        Metric("throughput", "sequences/s", area="workload", role="speed"),
        Metric("compute", "TFLOP/s", area="workload", role="speed"),
    ),
    scope="gpu",
    cpu_fallback=True,
    order=75,
    level="standard",
    uses_host=True,
)
