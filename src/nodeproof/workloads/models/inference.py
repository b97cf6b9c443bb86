"""A forward pass, and the test of its output against one that was computed another way."""

import copy

import torch
from torch import Tensor, nn

from nodeproof.errors import CannotTest
from nodeproof.workloads.models.networks import ModelSpec, build_network, count_parameters, draw_inputs
from nodeproof.workloads.models.reference import exact_and_rough, routes_of
from nodeproof.workloads.models.settings import TorchSettings
from nodeproof.workloads.models.workload import Feed, Workload

_SAMPLES = 4  # a batch repeats so many, so that the host can afford a reference for all of it
_HOST_PARAMETERS = 500e6  # beyond it, a GPU's host would take minutes
# How many bits can be trusted after a layer. In fp32, long sums and fast convolutions cost the rest.
_MANTISSA_BITS = {"fp64": 14, "fp32": 14, "tf32": 10, "fp16": 10, "bf16": 7, "int8": 5}
_WIDE = {"fp32": torch.float32, "fp64": torch.float64}
_MARGIN = 6
_LOOSEST = 0.7  # an output of zeros is wrong by 1


class InferenceModel:
    """A network that is ready for inference, a batch for it, and the test of an output."""

    def __init__(self, spec: ModelSpec, dtype: torch.dtype, *, for_export: bool = False) -> None:
        """`for_export` says that another runtime than torch gives the outputs."""
        self.spec = spec
        self._for_export = for_export
        self._has_experts = spec.model.family == "mixtral"
        self._samples = draw_inputs(spec, _SAMPLES, dtype)
        self.network = build_network(spec, dtype, calibration=self._samples).requires_grad_(False)
        self._rows = torch.arange(spec.batch_size) % _SAMPLES
        self.inputs = self._samples[self._rows]
        self.facts: dict[str, object] = {"parameters": count_parameters(self.network)}
        self._is_large = self._has_experts or count_parameters(self.network) > _HOST_PARAMETERS
        self._expected: Tensor | None = None
        self._first: Tensor | None = None
        self._tolerance = self._worst = 0.0

    def fault(self, output: Tensor, precision: str) -> str | None:
        """Each sample's distance from the reference, relative to the reference's length."""
        if output.numel() % self.spec.batch_size:
            raise CannotTest(f"its output has {output.numel():,} values, which is no whole batch")
        output = output.reshape(self.spec.batch_size, -1).float()
        floor = _MARGIN * 2.0 ** -_MANTISSA_BITS[precision]
        if self._expected is None:
            self._expected, roughness = self._reference(_MANTISSA_BITS[precision])
            self._expected = self._expected.to(output.device)
            self._tolerance = min(max(_MARGIN * roughness, floor), _LOOSEST)
        errors = _relative_errors(output, self._expected)
        if (error := errors.max().item()) > self._tolerance:
            if error < torch.inf:
                self._require_verifiable(precision)
            return self._describe(errors, self._tolerance)
        self._worst = max(self._worst, error)
        self.facts |= {"error": float(f"{self._worst:.3g}"), "tolerance": float(f"{self._tolerance:.3g}")}
        return self._drift(output, floor) if self._is_large else None

    def _require_verifiable(self, precision: str) -> None:
        """Raise where a healthy device may miss the reference too."""
        if self._tolerance == _LOOSEST:
            raise CannotTest(f"its output cannot be verified: with random weights, {precision} rounds too much away")
        if self._has_experts and self._for_export:
            raise CannotTest("its output cannot be verified: it differs from torch's, which may choose other experts")

    def _drift(self, output: Tensor, allowed: float) -> str | None:
        """A deep network's tolerance is wide, so its later outputs are also held to its first, which was verified."""
        if self._first is None:
            self._first = output.clone()
        errors = _relative_errors(output, self._first)
        return self._describe(errors, allowed) if errors.max() > allowed else None

    def _describe(self, errors: Tensor, allowed: float) -> str:
        error = errors.max().item()
        wrong = f"is off by {error:.2%}, where {allowed:.2%} is allowed" if error < torch.inf else "is not finite"
        return f"gave a wrong output for {self.spec.label}: sample {int(errors.argmax())} {wrong}"

    def _reference(self, bits: int) -> tuple[Tensor, float]:
        """Each sample's right output, and how far it moves when every layer is rounded to `bits`."""
        on_gpu = self.spec.device.is_gpu
        moves = on_gpu and not self._is_large
        network = copy.deepcopy(self.network).cpu() if moves else self.network
        device = torch.device("cpu") if moves else self.spec.device.torch
        # The kernels that are timed must not give their own reference. A CPU runs tf32 as fp32.
        in_fp32 = self.spec.precision == "fp32" or (self.spec.precision == "tf32" and not on_gpu)
        wide = "fp64" if in_fp32 and not moves and not self._for_export else "fp32"
        self.facts["reference"] = f"torch on the {'GPU' if on_gpu and not moves else 'CPU'} in {wide}"
        # Which experts a token gets depends on the kernels, and so on the size of the batch.
        inputs = (self.inputs if self._has_experts else self._samples).to(device)
        routes = routes_of(network, inputs) if self._has_experts else []
        outputs = exact_and_rough(network, inputs, _WIDE[wide], bits, routes)
        exact, rough = (output.reshape(len(inputs), -1) for output in outputs)
        return exact if self._has_experts else exact[self._rows], _relative_errors(rough, exact).max().item()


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
    return errors.nan_to_num(torch.inf, torch.inf)
