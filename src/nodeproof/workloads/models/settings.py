"""The settings and metrics that the model checks have in common."""

from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from nodeproof.checks.spec import Metric
from nodeproof.workloads.models.table import MODELS, require_known

Precision = Literal["fp64", "fp32", "tf32", "bf16", "fp16"]
PRECISIONS = Meta(min_length=1, description="Each model runs in each of these")
MOST_STEPS = 1_000_000
EXPORT_BATCH = 32  # the usual one on a GPU, for a model that leaves torch
TIMES = (
    Metric("throughput", "samples/s", area="workload", role="speed"),
    Metric("step_time", "ms", "lower", area="workload", role="latency"),
    Metric("step_time_p90", "ms", "lower", area="workload", role="reading"),
    Metric("step_time_p99", "ms", "lower", area="workload", role="reading"),
)
MEMORY = Metric("memory", "GiB", "lower", area="workload", role="reading")


def _size(most: int, description: str) -> Meta:
    return Meta(ge=0, le=most, description=description)


@dataclass(frozen=True)
class ModelSettings:
    """Which models, in which shapes."""

    models: Annotated[tuple[str, ...], Meta(min_length=1, description="Names from the table of models")] = ("resnet50",)
    precisions: Annotated[tuple[str, ...], PRECISIONS] = ("bf16",)
    seconds: Annotated[float, Meta(gt=0, le=86400, description="The longest to time one model in one precision")] = 10
    steps: Annotated[int, _size(MOST_STEPS, "Time exactly so many steps; 0 stops when the figure is steady")] = 0
    batch_size: Annotated[int, _size(1 << 20, "0 takes the model's usual one, halved until it fits")] = 0
    image_size: Annotated[int, Meta(ge=32, le=4096, description="Side of an image")] = 224
    sequence_length: Annotated[int, Meta(ge=1, le=1 << 20, description="Tokens in a sample")] = 512
    classes: Annotated[int, _size(1 << 20, "Outputs of the classifier; 0 is 1,000 for images, else 100")] = 0
    head: Annotated[
        Literal["sequence", "tokens"],
        Meta(description="A transformer gives a class for the sequence, or its vocabulary for every token"),
    ] = "sequence"
    layers: Annotated[int, _size(1024, "Of an LSTM or a transformer; 0 keeps the model's own")] = 0
    hidden_size: Annotated[int, _size(1 << 16, "Likewise")] = 0
    heads: Annotated[int, _size(1024, "Likewise")] = 0
    key_value_heads: Annotated[int, _size(1024, "Likewise")] = 0
    intermediate_size: Annotated[int, _size(1 << 18, "Likewise")] = 0
    input_size: Annotated[int, Meta(ge=1, le=1 << 16, description="Features in one step of an LSTM's input")] = 256
    bidirectional: Annotated[bool, Meta(description="Whether an LSTM reads in both directions")] = False

    def __post_init__(self) -> None:
        require_known(*self.models)
        if self.classes == 1:
            raise ValueError("classes: a classifier needs at least 2")

    def libraries(self) -> dict[str, str]:
        return {library: "models" for name in self.models if (library := MODELS[name].library)}

    def deadline(self, preparation: float = 180) -> float:
        """A step of a large model can take seconds."""
        return len(self.models) * len(self.precisions) * (preparation + (5 * self.steps or 1.1 * self.seconds))


@dataclass(frozen=True)
class LoopSettings(ModelSettings):
    warmup_steps: Annotated[int, Meta(ge=1, le=100_000, description="Untimed steps before the first timed one")] = 3


@dataclass(frozen=True)
class TorchSettings(LoopSettings):
    precisions: Annotated[tuple[Precision, ...], PRECISIONS] = ("bf16",)
    duration: Annotated[float, Meta(ge=0, description="Run for so many seconds, in place of steps and seconds")] = 0
    time_limit: Annotated[float, Meta(ge=0, description="Stop after so many seconds even if steps remain")] = 0
    deterministic: Annotated[bool, Meta(description="First take a fingerprint of three steps, to compare GPUs")] = False
    memory_gib: Annotated[float, Meta(ge=0, le=1 << 20, description="Use no more memory than this; 0 sets no cap")] = 0
    channels_last: Annotated[bool, Meta(description="Lay images out as tensor cores prefer")] = True
    autotune: Annotated[bool, Meta(description="Let cuDNN time its algorithms first, which can take a minute")] = False
    copy_inputs: Annotated[bool, Meta(description="Count a copy of the batch from the host in every step")] = False
    pin_inputs: Annotated[bool, Meta(description="Make that copy from pinned memory, not from ordinary pages")] = True

    def deadline(self, preparation: float = 180) -> float:
        return super().deadline(preparation + self.duration)


@dataclass(frozen=True)
class TrainSettings(TorchSettings):
    optimizer: Annotated[
        Literal["auto", "sgd", "adam", "adamw"], Meta(description="auto is AdamW for language models, else SGD")
    ] = "auto"
    mixed: Annotated[bool, Meta(description="In 16 bits, keep fp32 weights and autocast; false casts them too")] = True
