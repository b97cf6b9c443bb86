"""BERT in plain torch. The fused path shares the embeddings and the heads, and replaces `encode`."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from nodeproof.workloads.bert.packing import IGNORED
from nodeproof.workloads.bert.shape import PROJECTIONS, WORDS, layer_prefix
from nodeproof.workloads.bert.weights import Weights


class Batch(NamedTuple):
    tokens: Tensor
    segments: Tensor
    positions: Tensor
    picked: Tensor  # the rows that the heads read: masked tokens, then the first token of each sequence
    labels: Tensor
    random_next: Tensor
    starts: Tensor  # of each sequence, and the end of the last


def _linear(weights: Weights, name: str, x: Tensor) -> Tensor:
    return functional.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])


def _norm(weights: Weights, name: str, x: Tensor) -> Tensor:
    gain, shift = weights[f"{name}.LayerNorm.weight"], weights[f"{name}.LayerNorm.bias"]
    return functional.layer_norm(x, gain.shape, gain, shift, eps=1e-12)


def _gelu(weights: Weights, x: Tensor) -> Tensor:
    return functional.gelu(x, approximate="none" if weights.shape.exact_gelu else "tanh")


def embed(weights: Weights, batch: Batch, dropout: float) -> Tensor:
    x = functional.embedding(batch.tokens, weights[WORDS])
    x = x + functional.embedding(batch.positions, weights["bert.embeddings.position_embeddings.weight"])
    x = x + functional.embedding(batch.segments, weights["bert.embeddings.token_type_embeddings.weight"])
    return functional.dropout(_norm(weights, "bert.embeddings", x), dropout)


def encode(weights: Weights, x: Tensor, batch: Batch, dropout: float) -> Tensor:
    """The encoder's output at the picked rows."""
    shape = weights.shape
    lengths = [length for length in batch.starts.diff().tolist() if length]

    def add_norm(name: str, branch: Tensor, residual: Tensor) -> Tensor:
        return _norm(weights, name, residual + functional.dropout(_linear(weights, f"{name}.dense", branch), dropout))

    for layer in range(shape.layers):
        prefix = layer_prefix(layer)
        heads = [_linear(weights, prefix + name, x).view(1, len(x), shape.heads, -1) for name in PROJECTIONS]
        sequences = zip(*(part.transpose(1, 2).split(lengths, dim=2) for part in heads), strict=True)
        attended = [functional.scaled_dot_product_attention(q, k, v, dropout_p=dropout) for q, k, v in sequences]
        context = torch.cat(attended, dim=2).transpose(1, 2).reshape(x.shape)
        if layer == shape.layers - 1:
            x, context = x[batch.picked], context[batch.picked]
        x = add_norm(prefix + "attention.output", context, x)
        x = add_norm(prefix + "output", _gelu(weights, _linear(weights, prefix + "intermediate.dense", x)), x)
    return x


def word_scores(weights: Weights, encoded: Tensor, batch: Batch) -> Tensor:
    x = _linear(weights, "cls.predictions.transform.dense", encoded[: len(batch.labels)])
    x = _norm(weights, "cls.predictions.transform", _gelu(weights, x))
    spare = len(weights[WORDS]) - weights.shape.vocabulary
    return functional.linear(x, weights[WORDS], functional.pad(weights["cls.predictions.bias"], (0, spare), value=-1e4))


def summed_losses(weights: Weights, encoded: Tensor, batch: Batch) -> Tensor:
    """Cross-entropy summed over the masked tokens, and over the sentence pairs."""
    pooled = _linear(weights, "bert.pooler.dense", encoded[len(batch.labels) :]).tanh()
    tasks = [
        (word_scores(weights, encoded, batch), batch.labels),
        (_linear(weights, "cls.seq_relationship", pooled), batch.random_next),
    ]
    return torch.stack(
        [functional.cross_entropy(scores, labels, ignore_index=IGNORED, reduction="sum") for scores, labels in tasks]
    )
