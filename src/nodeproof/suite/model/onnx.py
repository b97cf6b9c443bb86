"""Forward passes in ONNX Runtime, on each provider, with every output compared to torch's."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

from msgspec import Meta

from nodeproof.checks.context import Context
from nodeproof.checks.spec import Check
from nodeproof.errors import CannotTest, unknown_name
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
    from nodeproof.workloads.models.export import OnnxInference, installed_providers, starts
    from nodeproof.workloads.models.suite import Suite, jobs, prepare

    installed = installed_providers()
    prepare(context, settings)
    providers = [_spelt(name, installed) for name in settings.providers] or [
        name for name in installed if starts(name) and (context.gpus or name == "CPU")
    ]
    if context.gpus and providers == ["CPU"] and not settings.providers:
        message = f"model.onnx ran on the CPU: ONNX Runtime has no provider that starts on GPU {context.gpu_index}."
        action = "Replace the package onnxruntime with an onnxruntime-gpu that suits this CUDA and cuDNN."
        context.observe("not-run", "no-gpu-provider", message, action)
    elif len(providers) > 1 and not settings.providers:
        providers.remove("CPU")  # it would say nothing of the GPU
    suite = Suite(context, settings)
    for job in jobs(context, settings, Device.cpu(), EXPORT_BATCH):
        for provider in dict.fromkeys(providers):
            build = partial(OnnxInference, provider=provider, optimization=settings.optimization)
            suite.run(job, build, job.dtype.itemsize, part=f"{job.label}/{provider}")


def _spelt(name: str, installed: list[str]) -> str:
    known = {provider.lower(): provider for provider in installed}
    if (short := name.lower().removesuffix("executionprovider")) not in known:
        raise CannotTest(unknown_name("provider", name, installed))
    return known[short]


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
