"""Correct results whose elements are not all alike, and ways to spoil a small part of one, for tolerances.py.

Each case draws from torch's global generator, and gives a result, its FP64 reference and the length of its sums.
"""

import copy

import torch
from torch import nn
from torch.nn import functional

BITS = {"fp32": 23, "tf32": 10, "fp16": 10, "bf16": 7}
STORED = {"fp32": torch.float32, "tf32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64)


def one_of(*choices):
    return choices[torch.randint(len(choices), ())]


def rounded(x, precision):
    if precision != "tf32":
        return x.to(STORED[precision]).float()
    return ((x.float().view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)


def cut(x, precision):
    return (x.float().view(torch.int32) & -(1 << 23 - BITS[precision])).view(torch.float32)


def flush(x, precision):
    return rounded(x, precision) * (x.abs() >= torch.finfo(STORED[precision]).tiny)


def multiplied(a, b, precision, then=lambda x: x, narrow=rounded):
    result = then(narrow(a, precision) @ narrow(b, precision))
    result = result if precision == "tf32" else narrow(result, precision)
    return result.to(STORED[precision]), then(a @ b), b.shape[-2]


def factors():
    terms = one_of(2, 4, 16, 64, 1024)
    return normal(one_of(1, 4, 64, 128), terms), normal(terms, one_of(64, 128))


def truncated(precision):
    return multiplied(*factors(), precision, narrow=cut)


def flushed(precision):
    a, b = factors()
    if precision == "fp16":  # inputs of ordinary size, and subnormal results
        return multiplied(a, b, precision, lambda x: x * 1e-4, flush)
    return multiplied(a * 1e-36, b, precision, narrow=flush)


def scaled(precision):
    a, b = factors()
    return multiplied(a * normal(len(a), 1).mul(1.5).exp(), b * normal(b.shape[1]).exp() / 64, precision)


def sparse(precision):
    a, b = normal(64, 256), normal(256, 64)
    density = one_of(0.02, 0.1, 0.5)
    return multiplied(a * (torch.rand(a.shape) < density), b * (torch.rand(b.shape) < density), precision)


def gated(precision):
    a, b = factors()
    gate = functional.silu(torch.randn(len(a), b.shape[1]))
    return multiplied(a, b, precision, lambda x: x * gate)


def masked(precision):
    mask, fill = torch.ones(64, 64).triu(1).bool(), one_of(0, -3e4, -torch.inf)
    return multiplied(normal(2, 64, 64), normal(2, 64, 64), precision, lambda x: x.masked_fill(mask, fill))


def relu(precision):
    shift = one_of(0, 8, 16)
    return multiplied(normal(64, 64), normal(64, 64), precision, lambda x: (x - shift).relu())


def cancelled_row(precision):
    a, b = normal(64, 256), normal(256, 64)
    a[5] = 1
    return multiplied(a, b - b.mean(0), precision)


def repeated_rows(precision):
    return multiplied(normal(1, 256).expand(32, 256), normal(256, 128), precision, one_of(torch.relu, torch.clone))


def layer(precision):
    build, shape, terms = one_of(
        (lambda: nn.Sequential(nn.Linear(256, 64), nn.GELU()), (32, 256), 256),
        (lambda: nn.Sequential(nn.Conv2d(8, 16, 3, padding=1), nn.ReLU()), (2, 8, 12, 12), 72),
        (lambda: nn.Sequential(nn.Linear(64, 128), nn.GLU()), (32, 64), 64),
        (lambda: nn.Sequential(nn.Linear(64, 64), nn.Softmax(-1)), (32, 64), 64),
        (lambda: nn.LayerNorm(128), (32, 128), 128),
        (lambda: nn.TransformerEncoderLayer(64, 4, 128, dropout=0), (16, 2, 64), 128),
    )
    module, x = build().requires_grad_(False), normal(*shape)
    return copy.deepcopy(module).to(STORED[precision])(x.to(STORED[precision])), module.double()(x), terms


def attention_gradient(precision):
    *inputs, upstream = normal(4, 1, one_of(2, 16), 32, 32).to(STORED[precision])
    which = one_of(0, 1, 2)

    def gradient(dtype):
        leaves = [each.detach().to(dtype).requires_grad_() for each in inputs]
        loss = (functional.scaled_dot_product_attention(*leaves, is_causal=True) * upstream).sum()
        return torch.autograd.grad(loss, leaves)[which]

    return gradient(STORED[precision]), gradient(torch.float64), 32 * 32  # a sum of sums


CORRECT = (truncated, flushed, scaled, sparse, gated, masked, relu, cancelled_row, repeated_rows, layer)
CORRECT += (attention_gradient,)
PARTS = {
    "row": (1, 5),
    "column": (1, slice(None), 5),
    "batch entry": (1,),
    "block": (1, slice(3, 13), slice(10, 20)),
}


def spoilt(part, precision):
    """A product in which one part is far smaller than the rest, and wholly wrong."""
    terms = one_of(16, 256, 4096)
    draw = one_of(normal, normal, lambda *shape: normal(*shape).abs())
    weights = torch.ones(3, 32, 32)
    weights[PARTS[part]] = one_of(1e-2, 1e-3) if precision == "fp16" else one_of(1e-2, 1e-3, 1e-6, 1e-9)
    actual, expected, _ = multiplied(draw(3, 32, terms), draw(terms, 32), precision, lambda x: x * weights)
    right = actual[PARTS[part]]
    actual[PARTS[part]] = one_of(right * 0, -right, right * 2, torch.randn_like(right) * right.abs().mean())
    return actual, expected, terms


def split_product(bits, pieces, narrow_by_cutting):
    """An FP32 product made of products of narrower pieces, as 3xTF32 and bf16x3 are."""

    def split(x):
        for _ in range(pieces):
            half = 0 if narrow_by_cutting else 1 << 22 - bits
            piece = ((x.view(torch.int32) + half) & -(1 << 23 - bits)).view(torch.float32)
            x = x - piece
            yield piece

    def matmul(a, b):
        return sum(x @ y for i, x in enumerate(split(a)) for j, y in enumerate(split(b)) if i + j < pieces)

    return matmul
