"""Fleet tables with no noise, on which a threshold shows exactly."""

import numpy as np

from nodeproof.judge.fleet.blocks import blocks_of
from nodeproof.records.table import Column, FleetTable, Node


def columns_of(area, *, gpus=1, metrics=1, **fields):
    """All of GPU 0's come first."""
    return [
        Column(check=area, metric=f"m{metric}", area=area, gpu=gpu, **fields)
        for gpu in range(gpus)
        for metric in range(metrics)
    ]


def block_of(area, **shape):
    (block,) = blocks_of(columns_of(area, **shape))
    return block


def flat_table(nodes, columns, *, value=100, gpus=1):
    named = [Node(name=f"n{number}", gpu_model="Z9000", cpu_model="CPU", gpus=gpus) for number in range(nodes)]
    return FleetTable(nodes=named, columns=columns, values=np.full((nodes, len(columns)), value, np.float32))


def zeros(nodes, block):
    return np.zeros((nodes, len(block.columns)), np.float32)


def summary_of(findings):
    return [(finding.code, finding.severity, finding.gpu) for finding in findings]
