"""The settings of the input pipeline check."""

from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from nodeproof.workloads.models.settings import Precision
from nodeproof.workloads.models.table import MODELS, require_known


@dataclass(frozen=True)
class PipelineSettings:
    seconds: Annotated[float, Meta(gt=0, le=86400, description="Time for all measurements together")] = 6
    folder: Annotated[str, Meta(description="Your own images, at any depth; by default generated JPEGs")] = ""
    loader: Annotated[Literal["torch", "dali"], Meta(description="PyTorch's DataLoader or NVIDIA DALI")] = "torch"
    workers: Annotated[int, Meta(ge=0, le=512, description="0 takes this GPU's share of the CPUs, up to 16")] = 0
    model: Annotated[str, Meta(description="An image model from the table of models")] = "resnet50"
    precision: Annotated[Precision, Meta(description="In which it trains on a GPU; a CPU takes fp32")] = "bf16"
    batch_size: Annotated[int, Meta(ge=0, le=65536, description="0 takes 128, halved until it fits")] = 0
    image_size: Annotated[int, Meta(ge=32, le=4096, description="Side of the crop")] = 224
    scan_seconds: Annotated[float, Meta(gt=0, le=86400, description="The longest to look for corrupt files")] = 20

    def __post_init__(self) -> None:
        require_known(self.model)
        if MODELS[self.model].family != "vision":
            raise ValueError(f"{self.model} does not take images")

    @property
    def is_users_own(self) -> bool:
        """Whether the pipeline stands for a real job, so that its troubles are worth a warning."""
        return bool(self.folder or self.workers)

    def libraries(self) -> dict[str, str]:
        return {"torchvision": "models", **({"nvidia.dali": "dali"} if self.loader == "dali" else {})}
