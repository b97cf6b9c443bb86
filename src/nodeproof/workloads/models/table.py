"""Every model by name. Reading the table imports none of their libraries."""

from dataclasses import dataclass
from typing import Literal

from nodeproof.errors import unknown_name

Family = Literal["vision", "lstm", "bert", "gpt2", "llama", "mixtral"]


@dataclass(frozen=True)
class Model:
    family: Family
    batch_size: int  # the first to try on a GPU
    # torchvision knows the shapes of its own models.
    hidden_size: int = 0
    layers: int = 0
    heads: int = 0
    key_value_heads: int = 0  # 0: as many as heads
    intermediate_size: int = 0  # 0: four times the hidden size

    @property
    def library(self) -> str | None:
        return {"vision": "torchvision", "lstm": None}.get(self.family, "transformers")


# torchvision's classifiers: a stem, and the endings that it takes.
_VISION = {
    "alexnet": "",
    "convnext_": "tiny small base large",
    "densenet": "121 161 169 201",
    "efficientnet_": "b0 b1 b2 b3 b4 b5 b6 b7 v2_s v2_m v2_l",
    "googlenet": "",
    "inception_v3": "",
    "maxvit_t": "",
    "mnasnet": "0_5 0_75 1_0 1_3",
    "mobilenet_": "v2 v3_small v3_large",
    "regnet_x_": "400mf 800mf 1_6gf 3_2gf 8gf 16gf 32gf",
    "regnet_y_": "400mf 800mf 1_6gf 3_2gf 8gf 16gf 32gf 128gf",
    "resnet": "18 34 50 101 152",
    "resnext": "50_32x4d 101_32x8d 101_64x4d",
    "shufflenet_v2_x": "0_5 1_0 1_5 2_0",
    "squeezenet1_": "0 1",
    "swin_": "t s b v2_t v2_s v2_b",
    "vgg": "11 13 16 19 11_bn 13_bn 16_bn 19_bn",
    "vit_": "b_16 b_32 l_16 l_32 h_14",
    "wide_resnet": "50_2 101_2",
}

MODELS: dict[str, Model] = {
    **{stem + ending: Model("vision", 256) for stem, endings in _VISION.items() for ending in endings.split(" ")},
    "lstm": Model("lstm", 64, 1024, 8),
    "bert-base": Model("bert", 64, 768, 12, 12),
    "bert-large": Model("bert", 32, 1024, 24, 16),
    "gpt2-small": Model("gpt2", 32, 768, 12, 12),
    "gpt2-medium": Model("gpt2", 16, 1024, 24, 16),
    "gpt2-large": Model("gpt2", 16, 1280, 36, 20),
    "gpt2-xl": Model("gpt2", 8, 1600, 48, 25),
    "llama2-7b": Model("llama", 8, 4096, 32, 32, 32, 11008),
    "llama2-13b": Model("llama", 8, 5120, 40, 40, 40, 13824),
    "llama2-70b": Model("llama", 4, 8192, 80, 64, 8, 28672),
    "mixtral-8x7b": Model("mixtral", 8, 4096, 32, 32, 8, 14336),
    "mixtral-8x22b": Model("mixtral", 4, 6144, 56, 48, 8, 16384),
}


def require_known(*names: str) -> None:
    """msgspec turns the ValueError into a complaint about the setting."""
    for name in names:
        if name not in MODELS:
            raise ValueError(unknown_name("model", name, MODELS))
