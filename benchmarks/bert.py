"""BERT pre-training speed on one device, beside padded transformers on the same sequences in the same run.

Usage: python benchmarks/bert.py [--size large] [--precisions fp8 bf16] [--steps 40]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time

import torch

from nodeproof.workloads.bert.examples import BLOCK, synthetic
from nodeproof.workloads.bert.shape import MAX_LENGTH, SIZES


def ours(size, precision, steps):
    """The real command, in a process of its own."""
    with tempfile.TemporaryDirectory() as out:
        flags = ["--size", size, "--precision", precision, "--steps", str(steps), "--ranks", "1", "--out", out]
        command = [sys.executable, "-m", "nodeproof", "train", "bert", *flags, "--eval-sequences", "512", "--json"]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def padded(examples):
    tokens, segments, present = (torch.zeros(len(examples), MAX_LENGTH, dtype=torch.long) for _ in range(3))
    labels = torch.full_like(tokens, -100)
    for row, example in enumerate(examples):
        length = len(example.tokens)
        tokens[row, :length], segments[row, :length] = torch.tensor(example.tokens), torch.tensor(example.segments)
        present[row, :length] = 1
        labels[row, example.masked.tolist()] = torch.tensor(example.labels).long()
    return {
        "input_ids": tokens,
        "token_type_ids": segments,
        "attention_mask": present,
        "labels": labels,
        "next_sentence_label": torch.tensor([int(example.random_next) for example in examples]),
    }


def baseline(size, batch, steps=12, warm_up=3):
    """Sequences a second of BertForPreTraining with bf16 autocast and fused AdamW, on batches that are in place."""
    from transformers import BertConfig, BertForPreTraining

    shape, device = SIZES[size], torch.device("cuda" if torch.cuda.is_available() else "cpu")
    config = BertConfig(
        num_hidden_layers=shape.layers,
        hidden_size=shape.hidden,
        num_attention_heads=shape.heads,
        intermediate_size=shape.feed_forward,
    )
    with device:
        model = BertForPreTraining(config).train()
    optimiser = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    source = synthetic(shape.vocabulary, 0)
    examples = [example for number in range((warm_up + steps) * batch // BLOCK + 1) for example in source(number)]
    batches = [padded(examples[step * batch :][:batch]) for step in range(warm_up + steps)]
    batches = [{name: tensor.to(device) for name, tensor in inputs.items()} for inputs in batches]

    def run(some):
        start = time.perf_counter()
        for inputs in some:
            with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
                loss = model(**inputs).loss
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()
        assert loss.isfinite().item()  # which also waits for the device
        return time.perf_counter() - start

    run(batches[:warm_up])
    return steps * batch / run(batches[warm_up:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES, default="large")
    parser.add_argument("--precisions", nargs="+", default=["fp8", "bf16"])
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--baseline-batch", type=int, default=48)
    options = parser.parse_args()
    rates = {}
    for precision in options.precisions:
        outcome = ours(options.size, precision, options.steps)
        rates[precision] = outcome["sequences_per_second"]
        shown = ("device", "batch", "tflops_per_rank", "share_of_peak", "startup_seconds", "first_loss", "last_loss")
        print(f"{precision}: {rates[precision]} sequences/s", {name: outcome[name] for name in shown}, flush=True)
    reference = baseline(options.size, options.baseline_batch)
    print(f"transformers, padded, batch {options.baseline_batch}: {reference:.1f} sequences/s")
    print(", ".join(f"{precision} is {rate / reference:.2f} times that" for precision, rate in rates.items()))


if __name__ == "__main__":
    main()
