"""Small models and the in-process command line, for the BERT tests."""

import json
from pydoc_data.topics import topics

import torch
from typer.testing import CliRunner

from nodeproof.cli.app import build_app
from nodeproof.workloads.bert.packing import Lane
from nodeproof.workloads.bert.shape import Shape
from nodeproof.workloads.bert.weights import Weights

SMALL = Shape(layers=2, hidden=32, heads=2, feed_forward=64, vocabulary=203)


def random_weights(shape=SMALL, device="cpu"):
    """With biases and gains away from 0 and 1, where a mistake would not show."""
    weights, generator = Weights(shape, torch.device("cpu")), torch.Generator().manual_seed(1)
    weights.randomise(0)
    for tensor in weights.named(weights.values).values():
        if tensor.dim() == 1:
            tensor += 0.1 * torch.randn(tensor.shape, generator=generator)
    moved = Weights(shape, torch.device(device))
    moved.values.copy_(weights.values)
    return moved


def batches(source, packs):
    lanes = [Lane(source, index, packs) for index in range(packs)]
    while True:
        yield [example for lane in lanes for example in lane.pack()]


def english(folder):
    """Python's own language reference, which every interpreter has."""
    (text := folder / "text").mkdir()
    for number, topic in enumerate(topics.values()):
        (text / f"{number}.txt").write_text(topic, encoding="utf-8")
    return text


def error(actual, expected):
    return float((actual.double().cpu() - expected.double().cpu()).norm() / expected.double().norm().cpu())


def invoke(*arguments):
    """Without a new process, which would spend seconds on importing torch. Bad input raises InputError."""
    return CliRunner().invoke(build_app(arguments[0]), list(map(str, arguments)), catch_exceptions=False)


def train(*arguments, status=0):
    result = invoke("train", "bert", "--json", *arguments)
    assert result.exit_code == status, result.output
    return json.loads(result.stdout)
