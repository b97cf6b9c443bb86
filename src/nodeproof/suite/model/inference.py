"""Forward passes of well-known models in torch, with every output compared to a reference."""

from nodeproof.checks.context import Context
from nodeproof.checks.spec import Check
from nodeproof.workloads.models.settings import MEMORY, TIMES, TorchSettings


def run(context: Context, settings: TorchSettings) -> None:
    from nodeproof.workloads.models.bench import ModelBench
    from nodeproof.workloads.models.inference import Inference
    from nodeproof.workloads.models.setup import model_specs, prepare

    prepare(context, settings)
    bench = ModelBench(context, settings)
    for spec in model_specs(context, settings, context.device):
        bench.run(spec, lambda sized: Inference(sized, settings), spec.dtype.itemsize)


CHECK = Check(
    name="model.inference",
    summary="Forward passes of ResNet-50 or other models in torch, each output compared with a reference",
    run=run,
    settings=TorchSettings,
    metrics=(*TIMES, MEMORY),
    scope="gpu",
    cpu_fallback=True,
    libraries=TorchSettings.libraries,
    deadline=TorchSettings.deadline,
    order=81,
    level=None,
    why_by_name="model.train tests the same hardware",
    uses_host=True,
)
