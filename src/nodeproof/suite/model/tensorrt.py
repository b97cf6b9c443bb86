"""Forward passes in TensorRT, timed by its own trtexec, with the output compared to torch's."""

from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from nodeproof.checks.context import Context
from nodeproof.checks.spec import Check, Metric
from nodeproof.workloads.models.settings import EXPORT_BATCH, PRECISIONS, ModelSettings
from nodeproof.workloads.models.trtexec import REPORTED_TIMES, find_trtexec


@dataclass(frozen=True)
class Settings(ModelSettings):
    precisions: Annotated[tuple[Literal["fp32", "tf32", "fp16", "int8"], ...], PRECISIONS] = ("fp16",)
    seconds: Annotated[float, Meta(gt=0, le=86400, description="How long to time one model in one precision")] = 3
    steps: Annotated[int, Meta(ge=0, le=1_000_000, description="Time so many steps; 0 goes by `seconds`")] = 0
    trtexec: Annotated[str, Meta(description="The program; by default on the PATH or in TensorRT's own folder")] = ""

    def libraries(self) -> dict[str, str]:
        return {**super().libraries(), "onnx": "onnx", "onnxscript": "onnx"}


def run(context: Context, settings: Settings) -> None:
    from nodeproof.device.device import Device
    from nodeproof.workloads.models.bench import contained
    from nodeproof.workloads.models.setup import model_specs, prepare
    from nodeproof.workloads.models.tensorrt import measure_engine

    program = find_trtexec(settings.trtexec)
    facts = {}
    prepare(context, settings)
    for spec in model_specs(context, settings, Device.cpu(), EXPORT_BATCH):
        with contained(context, spec.label):
            facts[spec.label] = measure_engine(context, spec, program)
            context.fact("workloads", facts)


CHECK = Check(
    name="model.tensorrt",
    summary="Forward passes in TensorRT through trtexec, with the output compared with torch's",
    run=run,
    settings=Settings,
    metrics=(
        Metric("throughput", "samples/s", area="workload", role="speed"),
        *(
            Metric(name, "ms", "lower", area="workload", role="reading" if name.endswith("p99") else "latency")
            for name in REPORTED_TIMES
        ),
    ),
    scope="gpu",
    libraries=Settings.libraries,
    deadline=lambda settings: settings.deadline(preparation=1200),  # building an engine takes minutes
    order=83,
    level=None,
    why_by_name="it needs TensorRT, and takes minutes",
    uses_host=True,
)
