"""Build a model with random weights from its library's own configuration, and draw inputs for it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from nodeproof.device.device import Device
from nodeproof.errors import CannotTest
from nodeproof.workloads.models.settings import ModelSettings
from nodeproof.workloads.models.table import MODELS, Model

_DTYPES = {"fp64": torch.float64, "bf16": torch.bfloat16, "fp16": torch.float16}
_SHAPE = ("layers", "hidden_size", "heads", "key_value_heads", "intermediate_size")
_SMALLEST_VOCABULARY = 30522


@dataclass(frozen=True)
class ModelSpec:
    """One model, in one precision, at one batch size, on one device."""

    name: str
    precision: str
    batch_size: int
    settings: ModelSettings
    device: Device

    @property
    def label(self) -> str:
        return f"{self.name}/{self.precision}"

    @property
    def dtype(self) -> torch.dtype:
        return _DTYPES.get(self.precision, torch.float32)

    @property
    def model(self) -> Model:
        """The table's entry, with the user's changes to its shape."""
        return replace(MODELS[self.name], **{key: size for key in _SHAPE if (size := getattr(self.settings, key))})

    @property
    def classes(self) -> int:
        return self.settings.classes or (1000 if self.model.family == "vision" else 100)

    @property
    def labels_each_token(self) -> bool:
        return self.settings.head == "tokens" and self.model.library == "transformers"


def build_network(spec: ModelSpec, dtype: torch.dtype, calibration: Tensor | None = None) -> nn.Module:
    """Weights are drawn on the device from a fixed seed, so GPUs of one model all get the same.

    With `calibration` inputs the network is ready for inference: untrained batch norms scale nothing, and a deep
    network's activations would overflow 16 bits.
    """
    torch.manual_seed(0)
    with spec.device.torch:
        if spec.model.family != "vision":
            with _default_dtype(dtype):  # a large model would not fit in fp32 first
                kind = _Recurrent if spec.model.family == "lstm" else _Transformer
                return kind(spec).train(calibration is None)
        network = _classifier(spec)
    if calibration is not None:
        _calibrate(network, calibration.to(spec.device.torch, torch.float32))
    network.to(dtype)
    if dtype.itemsize == 2:
        for norm in _batch_norms(network):
            norm.float()  # as cuDNN requires
    return network


def draw_inputs(spec: ModelSpec, count: int, dtype: torch.dtype) -> Tensor:
    """On the host, and the same on every machine."""
    settings = spec.settings
    generator = torch.Generator().manual_seed(0)
    if spec.model.library == "transformers":
        shape: tuple[int, ...] = (count, settings.sequence_length)
        return torch.randint(_SMALLEST_VOCABULARY, shape, generator=generator, dtype=torch.int32)
    side = settings.image_size
    shape = (3, side, side) if spec.model.family == "vision" else (settings.sequence_length, settings.input_size)
    return torch.empty(count, *shape).uniform_(-2, 2, generator=generator).to(dtype)


def count_parameters(network: nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters())


def _classifier(spec: ModelSpec) -> nn.Module:
    import torchvision

    options: dict[str, Any] = {"num_classes": spec.classes}
    if spec.name in ("googlenet", "inception_v3"):
        options |= {"aux_logits": False, "init_weights": False}  # their own draw overflows fp16
    elif spec.name.startswith("vit_"):
        options["image_size"] = spec.settings.image_size
    network: nn.Module = torchvision.models.get_model(spec.name, **options)
    if spec.name.startswith("vit_"):  # its head starts at zero, and a zero output would prove nothing
        nn.init.normal_(network.get_parameter("heads.head.weight"), std=0.02)
    return network


class _Recurrent(nn.Module):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        model = spec.model
        both = spec.settings.bidirectional
        self.body = nn.LSTM(
            spec.settings.input_size, model.hidden_size, model.layers, batch_first=True, bidirectional=both
        )
        self.head = nn.Linear(model.hidden_size * (1 + both), spec.classes)

    def forward(self, inputs: Tensor) -> Any:
        return self.head(self.body(inputs)[0][:, -1])


class _Transformer(nn.Module):
    def __init__(self, spec: ModelSpec) -> None:
        from transformers import AutoConfig, AutoModel

        super().__init__()
        config = AutoConfig.for_model(spec.model.family, use_cache=False, **_configuration(spec))
        self.body = AutoModel.from_config(config)
        self.head = nn.Linear(config.hidden_size, config.vocab_size if spec.labels_each_token else spec.classes)
        self.labels_each_token = spec.labels_each_token
        self.pools = spec.model.family == "bert"

    def forward(self, tokens: Tensor) -> Any:
        output = self.body(input_ids=tokens)
        if self.labels_each_token:
            return self.head(output.last_hidden_state).flatten(0, 1)
        return self.head(output.pooler_output if self.pools else output.last_hidden_state[:, -1])


def _configuration(spec: ModelSpec) -> dict[str, Any]:
    model = spec.model
    positions = max(spec.settings.sequence_length, 512)
    inner = model.intermediate_size or 4 * model.hidden_size
    shared = min(model.key_value_heads or model.heads, model.heads)
    if model.hidden_size % model.heads or model.heads % shared:
        raise CannotTest(
            f"hidden_size ({model.hidden_size}) must be a multiple of heads ({model.heads}), "
            f"and heads of key_value_heads ({shared})"
        )
    if model.family == "gpt2":
        shape = {"n_embd": model.hidden_size, "n_layer": model.layers, "n_head": model.heads, "n_inner": inner}
        return {**shape, "n_positions": max(positions, 1024)}
    shape = {
        "hidden_size": model.hidden_size,
        "num_hidden_layers": model.layers,
        "num_attention_heads": model.heads,
        "intermediate_size": inner,
        "max_position_embeddings": positions,
    }
    return shape if model.family == "bert" else {**shape, "num_key_value_heads": shared}


def _batch_norms(network: nn.Module) -> list[nn.BatchNorm2d]:
    return [module for module in network.modules() if isinstance(module, nn.BatchNorm2d)]


def _calibrate(network: nn.Module, inputs: Tensor) -> None:
    network.eval()
    if norms := _batch_norms(network):
        for norm in norms:
            norm.train().momentum = 1.0
            # With no bias, every layer magnifies rounding: ResNet-152 would be off by 46% in bf16, not by 1%.
            nn.init.ones_(norm.bias)
        with torch.no_grad():
            network(inputs)
        network.eval()


@contextmanager
def _default_dtype(dtype: torch.dtype) -> Iterator[None]:
    earlier = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(earlier)
