"""Forward passes in ONNX Runtime, on each provider, with every output compared to torch's."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

from msgspec import Meta

from nodeproof.checks.context import Context
from nodeproof.checks.spec import Check
from nodeproof.workloads.models.settings import EXPORT_BATCH, PRECISIONS, TIMES, LoopSettings


@dataclass(frozen=True)
class Settings(LoopSettings):
    precisions: Annotated[tuple[Literal["fp32", "fp16", "int8"], ...], PRECISIONS] = ("fp32",)
    providers: Annotated[tuple[str, ...], Meta(description="Such as CUDA or CPU; by default those installed")] = ()
    optimization: Annotated[int, Meta(ge=0, le=3, description="ONNX Runtime's level of graph optimisation")] = 3

    def libraries(self) -> dict[str, str]:
        return {**super().libraries(), **dict.fromkeys(("onnx", "onnxscript", "onnxruntime"), "onnx")}


def run(context: Context, settings: Settings) -> None:
    from nodeproof.device.device import Device
    from nodeproof.workloads.models.bench import ModelBench
    from nodeproof.workloads.models.export import OnnxInference, choose_providers, installed_providers
    from nodeproof.workloads.models.setup import model_specs, prepare

    installed = installed_providers()
    prepare(context, settings)
    providers = choose_providers(context, settings.providers, installed)
    bench = ModelBench(context, settings)
    for spec in model_specs(context, settings, Device.cpu(), EXPORT_BATCH):
        for provider in providers:
            build = partial(OnnxInference, provider=provider, optimization=settings.optimization)
            bench.run(spec, build, spec.dtype.itemsize, part=f"{spec.label}/{provider}")


CHECK = Check(
    name="model.onnx",
    summary="Forward passes in ONNX Runtime on the providers installed, each output compared with torch's",
    run=run,
    settings=Settings,
    metrics=TIMES,
    scope="gpu",
    cpu_fallback=True,
    libraries=Settings.libraries,
    deadline=lambda settings: settings.deadline(preparation=900),  # TensorRT's provider builds an engine
    order=82,
    level=None,
    why_by_name="it needs ONNX Runtime",
    uses_host=True,
)
