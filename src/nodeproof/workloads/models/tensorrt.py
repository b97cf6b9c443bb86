"""Export a model, let trtexec build and time an engine for it, and compare the output with torch's."""

import math
from pathlib import Path
from typing import Any

import torch

from nodeproof.checks.context import Context
from nodeproof.errors import CannotTest
from nodeproof.support.programs import run_program
from nodeproof.workloads.models.export import INPUT, exported
from nodeproof.workloads.models.inference import InferenceModel
from nodeproof.workloads.models.networks import ModelSpec
from nodeproof.workloads.models.trtexec import REPORTED_TIMES, read_output, read_times

_PRECISION_FLAGS = {"fp32": ["--noTF32"], "tf32": [], "fp16": ["--fp16"], "int8": ["--int8"]}
_INPUT_FILE = "input.bin"
_OUTPUT_FILE = "output.json"


def measure_engine(context: Context, spec: ModelSpec, program: str) -> dict[str, object]:
    """Send the measurements, and give the further figures that belong among the facts."""
    context.step(f"{spec.label}, exporting")
    model = InferenceModel(spec, torch.float32, for_export=True)  # TensorRT lowers the precision itself
    with exported(model) as path:
        model.inputs.numpy().tofile(path.with_name(_INPUT_FILE))
        context.step(f"{spec.label}, building and timing the engine")
        times = _run_trtexec(program, spec, path)
        output = torch.tensor(read_output(path.with_name(_OUTPUT_FILE)))
    # Without calibration data trtexec makes up int8's scales, so that output means nothing.
    verifiable = spec.precision != "int8"
    fault = model.fault(output, spec.precision) if verifiable else None
    if fault:
        context.wrong_answer(fault)
    labels: dict[str, Any] = {"verified": verifiable and not fault, "part": spec.label}
    context.measure("throughput", [1000 * spec.batch_size / times["gpu_time"]], **labels)
    for name in REPORTED_TIMES:
        if name in times:
            context.measure(name, [times[name]], **labels)
    return {"batch_size": spec.batch_size, "times_ms": times, **model.facts}


def _run_trtexec(program: str, spec: ModelSpec, onnx_file: Path) -> dict[str, float]:
    files = [f"--onnx={onnx_file.name}", f"--loadInputs={INPUT}:{_INPUT_FILE}", f"--exportOutput={_OUTPUT_FILE}"]
    if spec.settings.steps:
        length = [f"--iterations={spec.settings.steps}", "--duration=0"]
    else:
        length = [f"--duration={math.ceil(spec.settings.seconds)}"]
    command = [program, *files, *length, "--percentile=99", *_PRECISION_FLAGS[spec.precision]]
    result = run_program(command, folder=onnx_file.parent, merge_output=True)
    if result.status is None:
        raise CannotTest(result.failure)
    times = read_times(result.stdout)  # first, since it names the error that made a build fail
    if result.failure:
        raise CannotTest(result.failure)
    return times
