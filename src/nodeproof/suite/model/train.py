"""Whole training steps of well-known models, with the loss watched."""

from nodeproof.checks.context import Context
from nodeproof.checks.spec import Check
from nodeproof.workloads.models.settings import MEMORY, TIMES, TrainSettings


def run(context: Context, settings: TrainSettings) -> None:
    from nodeproof.workloads.models.bench import ModelBench
    from nodeproof.workloads.models.setup import model_specs, prepare
    from nodeproof.workloads.models.training import Training, bytes_per_parameter

    prepare(context, settings)
    bench = ModelBench(context, settings)
    for spec in model_specs(context, settings, context.device):
        bench.run(spec, lambda sized: Training(sized, settings), bytes_per_parameter(spec, settings))


CHECK = Check(
    name="model.train",
    summary="Training steps of ResNet-50 or other models, whose loss must be finite and fall",
    run=run,
    settings=TrainSettings,
    metrics=(*TIMES, MEMORY),
    scope="gpu",
    cpu_fallback=True,
    libraries=TrainSettings.libraries,
    deadline=TrainSettings.deadline,
    order=80,
    level="standard",
    presets={"standard": {"seconds": 4, "deterministic": True}},
    uses_host=True,
)
