"""A forward pass, and the answer that the host's CPU gives for it in fp32."""

import copy

import torch
from torch import Tensor, nn

from nodeproof.errors import CannotTest
from nodeproof.numerics.tf32 import tf32
from nodeproof.workloads.models.networks import ModelSpec, build_network, count_parameters, draw_inputs
from nodeproof.workloads.models.settings import TorchSettings
from nodeproof.workloads.models.workload import Feed, Workload

_SAMPLES = 4  # a batch repeats so many, so that the host can afford a reference for all of it
_HOST_PARAMETERS = 500e6
# How many bits can be trusted after a layer. In fp32, long sums and fast convolutions cost the rest.
_MANTISSA_BITS = {"fp64": 14, "fp32": 14, "tf32": 10, "fp16": 10, "bf16": 7, "int8": 5}
_MARGIN = 6
_LOOSEST = 0.7  # an output of zeros is wrong by 1


class InferenceModel:
    """A network that is ready for inference, a batch for it, and the test of an output."""

    def __init__(self, spec: ModelSpec, dtype: torch.dtype) -> None:
        self.spec = spec
        self._samples = draw_inputs(spec, _SAMPLES, dtype)
        self.network = build_network(spec, dtype, calibration=self._samples).requires_grad_(False)
        self._rows = torch.arange(spec.batch_size) % _SAMPLES
        self.inputs = self._samples[self._rows]
        self.facts: dict[str, object] = {"parameters": count_parameters(self.network)}
        self._expected: Tensor | None = None
        self._tolerance = self._worst = 0.0

    def fault(self, output: Tensor, precision: str) -> str | None:
        """Each sample's distance from the reference, relative to the reference's length."""
        if output.numel() % self.spec.batch_size:
            raise CannotTest(f"its output has {output.numel():,} values, which is no whole batch")
        output = output.reshape(self.spec.batch_size, -1).float()
        if self._expected is None:
            self._expected, self._tolerance = self._reference(output, _MANTISSA_BITS[precision])
        errors = _relative_errors(output, self._expected).nan_to_num(torch.inf, torch.inf)
        if (error := errors.max().item()) <= self._tolerance:
            self._worst = max(self._worst, error)
            self.facts |= {"error": float(f"{self._worst:.3g}"), "tolerance": float(f"{self._tolerance:.3g}")}
            return None
        if self._tolerance == _LOOSEST and error < torch.inf:
            raise CannotTest(f"its output cannot be verified: with random weights, {precision} rounds too much away")
        wrong = (
            f"is off by {error:.2%}, where {self._tolerance:.2%} is allowed" if error < torch.inf else "is not finite"
        )
        return f"gave a wrong output for {self.spec.label}: sample {int(errors.argmax())} {wrong}"

    def _reference(self, first_output: Tensor, bits: int) -> tuple[Tensor, float]:
        """How far rounding carries depends on the network, so the tolerance is measured by rounding on purpose."""
        floor = _MARGIN * 2.0**-bits
        # In Mixtral one rounding can send a token to another expert, so no two kinds of device agree.
        if self.spec.model.family == "mixtral" or count_parameters(self.network) > _HOST_PARAMETERS:
            self.facts["reference"] = "its own first output"
            return first_output.clone(), floor
        self.facts["reference"] = "torch on the CPU in fp32"
        network = copy.deepcopy(self.network).to("cpu", torch.float32)
        inputs = self._samples.float() if self._samples.is_floating_point() else self._samples
        with tf32(False):
            exact = network(inputs).reshape(_SAMPLES, -1)
            for module in network.modules():
                module.register_forward_hook(lambda _, __, output: _rounded(output, bits))
            rough = network(inputs).reshape(_SAMPLES, -1)
        tolerance = min(max(_MARGIN * _relative_errors(rough, exact).max().item(), floor), _LOOSEST)
        return exact.to(first_output.device)[self._rows], tolerance


class Inference(Workload):
    def __init__(self, spec: ModelSpec, settings: TorchSettings) -> None:
        self.spec = spec
        self._model = InferenceModel(spec, spec.dtype)
        self._network: nn.Module = self._model.network
        self._feed = Feed(spec, settings, self._network, self._model.inputs)
        self.output = self._network(self._feed()).contiguous()
        self.facts = self._model.facts

    def prepare(self) -> None:
        self._feed.renew()

    def step(self) -> None:
        self.output.copy_(self._network(self._feed()))

    def fault(self) -> str | None:
        return self._model.fault(self.output, self.spec.precision)


def _relative_errors(actual: Tensor, expected: Tensor) -> Tensor:
    scale = expected.abs().amax(dim=1, keepdim=True)  # some untrained networks' outputs are too small to square
    errors: Tensor = ((actual - expected) / scale).norm(dim=1) / (expected / scale).norm(dim=1)
    return errors


def _rounded(output: object, bits: int) -> object:
    if not isinstance(output, Tensor) or output.dtype != torch.float32:
        return output
    step = 1 << (23 - bits)
    return ((output.view(torch.int32) + step // 2) & -step).view(torch.float32)
