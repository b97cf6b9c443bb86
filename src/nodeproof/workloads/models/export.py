"""A model as an ONNX file, and its steps in ONNX Runtime."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from nodeproof.checks.context import Context
from nodeproof.errors import CannotTest, unknown_name
from nodeproof.workloads.models.inference import InferenceModel
from nodeproof.workloads.models.networks import ModelSpec
from nodeproof.workloads.models.workload import Workload

INPUT = "input"
OUTPUT = "output"
CPU_PROVIDER = "CPU"
_SUFFIX = "ExecutionProvider"
_OPSET = 18
_LEVELS = ("ORT_DISABLE_ALL", "ORT_ENABLE_BASIC", "ORT_ENABLE_EXTENDED", "ORT_ENABLE_ALL")


@contextmanager
def exported(model: InferenceModel) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="nodeproof-") as folder:
        path = Path(folder) / "model.onnx"
        torch.onnx.export(
            model.network,
            (model.inputs,),
            path,
            input_names=[INPUT],
            output_names=[OUTPUT],
            opset_version=_OPSET,
            dynamo=True,
            verbose=False,
        )
        yield path


def choose_providers(context: Context, wanted: Sequence[str], installed: list[str]) -> list[str]:
    """Those that were asked for, or else those that start on the check's device."""
    if wanted:
        return list(dict.fromkeys(_spelt(name, installed) for name in wanted))
    providers = [name for name in installed if _starts(name) and (context.gpus or name == CPU_PROVIDER)]
    if context.gpus and providers == [CPU_PROVIDER]:
        message = f"model.onnx ran on the CPU: ONNX Runtime has no provider that starts on GPU {context.gpu_index}."
        action = "Replace the package onnxruntime with an onnxruntime-gpu that suits this CUDA and cuDNN."
        context.observe("not-run", "no-gpu-provider", message, action)
    elif len(providers) > 1:
        providers.remove(CPU_PROVIDER)  # it would say nothing of the GPU
    return providers


def _spelt(name: str, installed: list[str]) -> str:
    known = {provider.lower(): provider for provider in installed}
    short = name.lower().removesuffix(_SUFFIX.lower())
    if short not in known:
        raise CannotTest(unknown_name("provider", name, installed))
    return known[short]


def installed_providers() -> list[str]:
    """By their short names. Azure's is left out: it calls a remote service."""
    names = [name.removesuffix(_SUFFIX) for name in _runtime().get_available_providers()]
    return [name for name in names if name != "Azure"]


def _starts(provider: str) -> bool:
    """ONNX Runtime lists every provider that it was built with, whether or not its libraries are there."""
    from onnx import parser

    header = f'<ir_version: 8, opset_import: ["" : {_OPSET}]>'
    model = parser.parse_model(header + "probe (float[1] x) => (float[1] y) { y = Relu(x) }")
    try:
        _open_session(model.SerializeToString(), provider, optimization=0)
    except Exception:
        return False
    return True


class OnnxInference(Workload):
    """Inputs and outputs are in the host's memory, so a step includes both copies."""

    def __init__(self, spec: ModelSpec, provider: str, optimization: int) -> None:
        self.spec = spec
        self._model = InferenceModel(spec, spec.dtype, for_export=True)
        self.facts = self._model.facts
        self.on_host = provider == CPU_PROVIDER
        if spec.model.family == "vision":
            self._model.network.to(spec.dtype)  # ONNX wants batch norms of the same type as the rest
        # The GPU's providers may use TF32 for fp32, as they do for their users.
        self._rounding = "tf32" if spec.precision == "fp32" and provider != CPU_PROVIDER else spec.precision
        with exported(self._model) as path:
            self._session = _open_session(
                _quantized(path) if spec.precision == "int8" else path, provider, optimization
            )
        self._inputs = {INPUT: self._model.inputs.numpy()}
        self.output = self._run()

    def step(self) -> None:
        self.output.copy_(self._run())

    def fault(self) -> str | None:
        return self._model.fault(self.output, self._rounding)

    def _run(self) -> torch.Tensor:
        return torch.from_numpy(self._session.run([OUTPUT], self._inputs)[0])


def _runtime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # we contact no address that the user did not name
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def _open_session(model: Path | bytes, provider: str, optimization: int) -> Any:
    runtime = _runtime()
    options = runtime.SessionOptions()
    options.graph_optimization_level = getattr(runtime.GraphOptimizationLevel, _LEVELS[optimization])
    options.intra_op_num_threads = torch.get_num_threads()
    session = runtime.InferenceSession(model, options, providers=[provider + _SUFFIX])
    session.disable_fallback()
    if provider + _SUFFIX not in session.get_providers():
        raise CannotTest(f"ONNX Runtime could not start its {provider} provider, and fell back to the CPU")
    return session


def _quantized(path: Path) -> Path:
    import onnx
    from onnxruntime.quantization import QuantType, quantize_dynamic

    model = onnx.load(path)
    target = path.with_name("int8.onnx")
    del model.graph.value_info[:]  # the quantiser transposes weights, then trips over the exporter's old shapes
    quantize_dynamic(model, target, weight_type=QuantType.QUInt8, use_external_data_format=True)
    return target
