"""Forward passes in TensorRT, timed by its own trtexec, with the output compared to torch's."""

import math
import subprocess
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

from msgspec import Meta

from nodeproof.checks.context import Context
from nodeproof.checks.spec import Check, Metric
from nodeproof.errors import CannotTest
from nodeproof.workloads.models.settings import EXPORT_BATCH, PRECISIONS, ModelSettings
from nodeproof.workloads.models.trtexec import find_trtexec, read_output, read_times

if TYPE_CHECKING:
    from nodeproof.workloads.models.networks import ModelSpec

_FLAGS = {"fp32": ["--noTF32"], "tf32": [], "fp16": ["--fp16"], "int8": ["--int8"]}
_TIMES = ("gpu_time", "gpu_time_p99", "host_time", "host_time_p99")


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
    from nodeproof.workloads.models.suite import contained, jobs, prepare

    program, facts = find_trtexec(settings.trtexec), {}
    prepare(context, settings)
    for job in jobs(context, settings, Device.cpu(), EXPORT_BATCH):
        with contained(context, job.label):
            facts[job.label] = _measure(context, job, program)
            context.fact("workloads", facts)


def _measure(context: Context, job: "ModelSpec", program: str) -> dict[str, object]:
    import torch

    from nodeproof.workloads.models.export import INPUT, exported
    from nodeproof.workloads.models.inference import Subject

    context.step(f"{job.label}, exporting")
    subject, steps = Subject(job, torch.float32), job.settings.steps  # TensorRT lowers the precision itself
    length = [f"--iterations={steps}", "--duration=0"] if steps else [f"--duration={math.ceil(job.settings.seconds)}"]
    with exported(subject) as path:
        subject.inputs.numpy().tofile(path.with_name("input.bin"))
        files = [f"--onnx={path.name}", f"--loadInputs={INPUT}:input.bin", "--exportOutput=output.json"]
        context.step(f"{job.label}, building and timing the engine")
        command = [program, *files, *length, "--percentile=99", *_FLAGS[job.precision]]
        done = subprocess.run(command, cwd=path.parent, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
        times = read_times(done.stdout.decode(errors="replace"))
        if done.returncode:
            raise CannotTest(f"trtexec ended with status {done.returncode}")
        output = torch.tensor(read_output(path.with_name("output.json")))
    # Without calibration data trtexec makes up int8's scales, so that output means nothing.
    fault = None if job.precision == "int8" else subject.fault(output, job.precision)
    if fault:
        context.wrong_answer(fault)
    labels: dict[str, Any] = {"verified": job.precision != "int8" and not fault, "part": job.label}
    context.measure("throughput", [1000 * job.batch_size / times["gpu_time"]], **labels)
    for name in (name for name in _TIMES if name in times):
        context.measure(name, [times[name]], **labels)
    return {"batch_size": job.batch_size, "times_ms": times, **subject.facts}


CHECK = Check(
    name="model.tensorrt",
    summary="Forward passes in TensorRT through trtexec, with the output compared with torch's",
    run=run,
    settings=Settings,
    metrics=(
        Metric("throughput", "samples/s", area="workload", role="speed"),
        *(
            Metric(name, "ms", "lower", area="workload", role="reading" if name.endswith("p99") else "latency")
            for name in _TIMES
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
