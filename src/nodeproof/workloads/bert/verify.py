"""Evidence that a device trains BERT correctly."""

import hashlib
from dataclasses import replace

import torch

from nodeproof.checks.injection import FaultInjector
from nodeproof.device.device import Device
from nodeproof.workloads.bert import model
from nodeproof.workloads.bert.examples import Example, synthetic
from nodeproof.workloads.bert.fused import FusedEncoder
from nodeproof.workloads.bert.packing import Lane, Slots, lay_out
from nodeproof.workloads.bert.recipe import Recipe
from nodeproof.workloads.bert.shape import PACK_TOKENS, SIZES, Precision
from nodeproof.workloads.bert.trainer import Trainer
from nodeproof.workloads.bert.weights import Weights

# For the error of any one matrix's gradient, relative to its norm. fp32 leaves room for TF32.
TOLERANCES: dict[Precision, float] = {"fp32": 0.02, "bf16": 0.1, "fp8": 0.5}
_SMALL = replace(SIZES["tiny"], vocabulary=1000)


def synthetic_batch(vocabulary_size: int, packs: int) -> list[Example]:
    lane = Lane(synthetic(vocabulary_size, seed=0), 0, 1)
    return [example for _ in range(packs) for example in lane.pack()]


def gradient_error(device: Device, precision: Precision) -> tuple[float, str]:
    """The encoder's worst matrix, when a small model's gradient is compared with the plain path's on the CPU.

    The seed is fixed, so the error of a healthy device is always the same.
    """
    expected, actual = Weights(_SMALL, Device.cpu().torch), Weights(_SMALL, device.torch)
    expected.randomise(0)
    actual.values.copy_(expected.values)
    batch = synthetic_batch(_SMALL.vocabulary, 1)
    recipe = Recipe(dropout=0)
    Trainer(expected, recipe, "fp32", PACK_TOKENS).find_gradients([batch])
    Trainer(actual, recipe, precision, PACK_TOKENS, graph=False).find_gradients([batch])
    found = actual.named(actual.gradients.cpu())
    return max(
        (float(((found[name] - right).norm() / right.norm()).nan_to_num(torch.inf)), name)
        for name, right in expected.named(expected.gradients).items()
        if right.dim() == 2 and ".encoder." in name
    )


def forward_digests(
    weights: Weights, examples: list[Example], tokens: int, fused: bool, injector: FaultInjector
) -> set[str]:
    """Of two forward passes without dropout, which a healthy device repeats bit for bit.

    They run in bf16 rather than FP8, whose scales change from pass to pass.
    """
    slots = Slots(tokens).holding(examples)
    batch = model.Batch(*torch.from_numpy(lay_out(examples, slots)).to(weights.values.device).split(slots.parts))
    encoder = FusedEncoder(weights, fp8=False) if fused else None
    output = weights.values.new_zeros(len(batch.picked), weights.shape.hidden)

    @torch.no_grad()
    def forward() -> None:
        x = model.embed(weights, batch, 0.0)
        output.copy_(encoder(x.bfloat16(), batch, 0.0)[0] if encoder else model.encode(weights, x, batch, 0.0))

    operation = injector.wrap(forward, lambda: output)
    digests = set()
    for _ in range(2):
        operation()
        digests.add(hashlib.sha256(output.cpu().numpy().tobytes()).hexdigest()[:16])
    return digests
