"""The sizes of BERT, and what follows from them. Nothing here imports torch."""

import math
from dataclasses import dataclass
from typing import Literal

Size = Literal["tiny", "base", "large"]
Precision = Literal["fp32", "bf16", "fp8"]
MAX_LENGTH = 512
# A batch is made of packs.
PACK_TOKENS = 1024
PACK_SEQUENCES = 4  # at MLPerf's mean length

WORDS = "bert.embeddings.word_embeddings.weight"
# Query, key and value come first and together, so that the fused path can treat them as one matrix.
PROJECTIONS = ("attention.self.query", "attention.self.key", "attention.self.value")


def round_up(count: float, multiple: int) -> int:
    return math.ceil(count / multiple) * multiple


def layer_prefix(layer: int) -> str:
    return f"bert.encoder.layer.{layer}."


@dataclass(frozen=True, kw_only=True)
class Shape:
    layers: int
    hidden: int
    heads: int
    feed_forward: int
    vocabulary: int = 30_522
    exact_gelu: bool = False  # MLPerf uses the tanh form; Hugging Face's checkpoints use the exact one

    def tensors(self) -> dict[str, tuple[int, ...]]:
        """Every trained tensor, under the name that transformers gives it."""
        hidden = self.hidden
        tensors: dict[str, tuple[int, ...]] = {
            WORDS: (self.vocabulary, hidden),
            "bert.embeddings.position_embeddings.weight": (MAX_LENGTH, hidden),
            "bert.embeddings.token_type_embeddings.weight": (2, hidden),
            "cls.predictions.bias": (self.vocabulary,),
        }

        def add(name: str, *weight: int) -> None:
            tensors[f"{name}.weight"] = weight
            tensors[f"{name}.bias"] = weight[:1]

        add("bert.embeddings.LayerNorm", hidden)
        for prefix in map(layer_prefix, range(self.layers)):
            for name in (*PROJECTIONS, "attention.output.dense"):
                add(prefix + name, hidden, hidden)
            add(prefix + "attention.output.LayerNorm", hidden)
            add(prefix + "intermediate.dense", self.feed_forward, hidden)
            add(prefix + "output.dense", hidden, self.feed_forward)
            add(prefix + "output.LayerNorm", hidden)
        add("bert.pooler.dense", hidden, hidden)
        add("cls.predictions.transform.dense", hidden, hidden)
        add("cls.predictions.transform.LayerNorm", hidden)
        add("cls.seq_relationship", 2, hidden)
        return tensors

    @property
    def parameters(self) -> int:
        return sum(map(math.prod, self.tensors().values()))

    @property
    def fusable(self) -> bool:
        """The kernels work in tiles of 128, and normalise a row within one warp."""
        tiled = self.hidden % 128 == self.feed_forward % 128 == 0
        return tiled and self.hidden <= 1024 and self.hidden // self.heads in (32, 64, 128)

    def operations(self, masked: float, sequences: float, tokens: float, squared_lengths: float) -> float:
        """Floating-point operations in the products of a training step. Padding and recomputation do not count."""
        hidden = self.hidden
        projections = 3 * hidden * hidden
        rest = hidden * hidden + 2 * hidden * self.feed_forward
        # The last layer finishes only the rows that a loss reads.
        encoder = self.layers * tokens * projections + ((self.layers - 1) * tokens + masked + sequences) * rest
        attention = self.layers * 2 * squared_lengths * hidden
        heads = masked * hidden * (hidden + self.vocabulary) + sequences * hidden * hidden
        return 6 * (encoder + attention + heads)


SIZES: dict[Size, Shape] = {
    "tiny": Shape(layers=2, hidden=128, heads=2, feed_forward=512),
    "base": Shape(layers=12, hidden=768, heads=12, feed_forward=3072),
    "large": Shape(layers=24, hidden=1024, heads=16, feed_forward=4096),
}
